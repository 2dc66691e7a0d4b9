//! Takes a snapshot from a task while `main` is parked under tokio, with its data in its future.

use std::hint::black_box;
use std::time::Duration;

use tokio::runtime::Builder;

heapsight::install!();

fn main() {
    let mut builder = match std::env::args().nth(1).as_deref() {
        Some("current") => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.enable_time().build().unwrap().block_on(serve());
}

async fn serve() {
    let sessions = vec![1u64; black_box(100_000)];
    black_box(&sessions);
    tokio::time::sleep(Duration::from_millis(1)).await;
    let snapshot = || {
        std::thread::sleep(Duration::from_millis(500));
        heapsight::snapshot("parked").unwrap()
    };
    tokio::task::spawn_blocking(snapshot).await.unwrap();
    black_box(&sessions);
}
