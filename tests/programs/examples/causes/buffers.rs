//! Memory that holds no data, or none of Rust's.

use std::collections::VecDeque;
use std::hint::black_box;

use bytes::Bytes;

use crate::serve;

struct Connection {
    outbox: Vec<u8>,
    dictionary: Vec<u8>,
}

/// Each connection once sent a large reply, and its buffer never shrank.
pub fn capacity() {
    let connect = |_| Connection { outbox: Vec::new(), dictionary: vec![1; 80_000] };
    let mut connections: Vec<_> = (0..100).map(connect).collect();
    serve(250, |id| {
        let Connection { outbox, dictionary } = &mut connections[id as usize % 100];
        outbox.clear();
        outbox.extend_from_slice(&dictionary[..if id < 100 { 1 << 16 } else { 100 }]);
    });
    black_box(&connections);
}

#[derive(Default)]
struct Gateway {
    tokens: VecDeque<Bytes>,
    uploads: VecDeque<Bytes>,
}

/// Both keep the last hundred, but a token is 32 bytes of the packet that it came in.
pub fn views() {
    let mut gateway = Gateway::default();
    let receive = || Bytes::from(vec![1; 1 << 16]);
    serve(200, |_| {
        gateway.tokens.push_front(receive().slice(64..96));
        gateway.uploads.push_front(receive().slice(64..));
        gateway.tokens.truncate(100);
        gateway.uploads.truncate(100);
    });
    black_box(&gateway);
}

struct Index {
    titles: Vec<String>,
    keywords: Vec<String>,
}

/// Keywords were allocated between the documents of an import, and the titles side by side.
pub fn fragmentation() {
    let titles = (0..5000).map(|_| "t".repeat(40)).collect();
    let mut index = Index { titles, keywords: Vec::with_capacity(5000) };
    let mut documents = Vec::new();
    for _ in 0..5000 {
        documents.push(black_box(vec![1u8; 4000]));
        index.keywords.push("k".repeat(40));
    }
    drop(documents);
    serve(100, |id| _ = black_box(index.titles[id as usize].len()));
    black_box(&index);
}

/// Scratch space is mapped straight from the kernel, as a C library would, and never unmapped.
pub fn outside() {
    let tiles: Vec<_> = (0..200).map(|_| vec![1u8; 1 << 16]).collect();
    serve(50, |_| {
        let mut scratch = memmap2::MmapMut::map_anon(1 << 16).unwrap();
        scratch.fill(1);
        std::mem::forget(scratch);
    });
    black_box(&tiles);
}
