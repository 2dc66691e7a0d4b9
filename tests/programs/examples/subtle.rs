//! Growth whose holder or cause is easy to get wrong, beside a larger catalogue that never changes.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::{Arc, Barrier, Mutex, mpsc};

heapsight::install!();

static NAMES: Mutex<Vec<&str>> = Mutex::new(Vec::new());

fn main() {
    let catalogue: HashMap<u64, Vec<u8>> = (0..6000).map(|id| (id, vec![1; 1000])).collect();
    match std::env::args().nth(1).expect("a scenario").as_str() {
        "watchers" => watchers(),
        "interner" => interner(),
        "threads" => threads(),
        "transcript" => transcript(),
        "flushed" => batches(|_| false),
        "half-flushed" => batches(|id| id % 3 == 0),
        other => panic!("no scenario {other}"),
    }
    black_box(catalogue);
}

fn rounds(count: u64, mut work: impl FnMut(u64)) {
    for round in 0..count {
        work(round);
        std::thread::sleep(std::time::Duration::from_millis(50));
        heapsight::snapshot(&format!("round-{round}")).unwrap();
    }
}

fn watchers() {
    let mut watchers = Vec::new();
    rounds(5, |_| watchers.extend((0..150).map(|_| Arc::downgrade(&Arc::new([1u8; 4096])))));
}

fn interner() {
    rounds(5, |_| NAMES.lock().unwrap().extend((0..500).map(|_| &*"n".repeat(1000).leak())));
}

fn threads() {
    let mut senders = Vec::new();
    rounds(5, |_| {
        for _ in 0..10 {
            let ((sender, requests), started) = (mpsc::channel(), Arc::new(Barrier::new(2)));
            senders.push(sender);
            let signal = started.clone();
            std::thread::spawn(move || session(&requests, &signal));
            started.wait();
        }
    });
}

fn session(requests: &mpsc::Receiver<u8>, started: &Barrier) {
    let mut scratch = vec![1u8; 1 << 16];
    started.wait();
    requests.iter().for_each(|byte| scratch[0] = byte);
}

fn transcript() {
    let mut text = String::new();
    rounds(5, |_| (0..6000).for_each(|_| text.push_str(&"x".repeat(100))));
}

/// Every fourth round flushes the map, and the run ends on the way up.
fn batches(is_forgotten: fn(u64) -> bool) {
    let mut pending = HashMap::new();
    rounds(11, |round| {
        if round % 4 == 0 {
            pending.retain(|&id, _| is_forgotten(id));
        }
        pending.extend((round * 1000..(round + 1) * 1000).map(|id| (id, vec![1u8; 1000])));
    });
}
