//! Tasks that never end, and tasks that have.

use std::hint::black_box;
use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::task::{JoinSet, yield_now};

use crate::serve;

fn runtime() -> Runtime {
    Builder::new_current_thread().build().unwrap()
}

async fn connection(is_pooled: bool, wake: Arc<Notify>) {
    let buffer = vec![1u8; 4000];
    if is_pooled {
        wake.notified().await;
    } else {
        wake.notified().await; // The peer has gone, and there is no timeout.
    }
    black_box(buffer);
}

/// A pool of idle connections, and ever more that wait for a peer.
pub fn stuck() {
    let (runtime, wake) = (runtime(), Arc::new(Notify::new()));
    (0..1500).for_each(|_| _ = runtime.spawn(connection(true, wake.clone())));
    (0..100).for_each(|_| runtime.block_on(yield_now()));
    serve(250, |_| {
        runtime.spawn(connection(false, wake.clone()));
        runtime.block_on(yield_now());
    });
}

async fn render() -> Vec<u8> {
    vec![1; 4000]
}

async fn listen() -> Vec<u8> {
    let buffer = vec![1; 4000];
    std::future::pending::<()>().await;
    buffer
}

#[derive(Default)]
struct Server {
    listeners: JoinSet<Vec<u8>>,
    renders: JoinSet<Vec<u8>>,
}

/// Nothing ever joins the renders.
pub fn finished() {
    let (runtime, mut server) = (runtime(), Server::default());
    (0..1500).for_each(|_| _ = server.listeners.spawn_on(listen(), runtime.handle()));
    (0..100).for_each(|_| runtime.block_on(yield_now()));
    serve(250, |_| {
        server.renders.spawn_on(render(), runtime.handle());
        runtime.block_on(yield_now());
    });
    black_box(&server);
}
