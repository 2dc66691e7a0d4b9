//! A log shipper whose uploads are slower than its input. Its cache is larger, and innocent:
//!
//! ```text
//! HEAPSIGHT_INTERVAL=500ms cargo run --example pipeline
//! cargo run --bin heapsight -- suspects
//! ```

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

heapsight::install!();

const HOSTS: u32 = 20_000;

struct Batch {
    lines: String,
}

fn main() {
    let hosts: HashMap<_, _> = (0..HOSTS).map(|id| (id, format!("{id:1000}"))).collect();
    let (sender, batches) = mpsc::channel();
    thread::spawn(|| upload(batches));
    for id in 0..2500 {
        sender.send(Batch { lines: hosts[&id].repeat(8) }).expect("the uploader runs");
        if id % 100 == 0 {
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn upload(batches: Receiver<Batch>) {
    loop {
        let sent_bytes: usize = batches.iter().take(25).map(|batch| batch.lines.len()).sum();
        if sent_bytes == 0 {
            return;
        }
        thread::sleep(Duration::from_millis(110));
    }
}
