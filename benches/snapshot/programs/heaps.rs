//! Builds a heap of some shape and number of blocks, and then takes snapshots when it is told to.

mod obey;

use std::any::Any;
use std::collections::{HashMap, LinkedList};
use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

heapsight::install!();

type Heap = Box<dyn Any + Send + Sync>;

static HEAP: OnceLock<Heap> = OnceLock::new();

struct Tree(#[expect(dead_code)] [Option<Box<Tree>>; 2]);

struct Commit(#[expect(dead_code)] [Option<Arc<Commit>>; 2]);

struct Record {
    _name: String,
    _marks: Vec<u32>,
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [shape, blocks] = &arguments[..] else { panic!("usage: heaps SHAPE BLOCKS") };
    let (blocks, random) = (blocks.parse().unwrap(), &mut Rng::with_seed(1));
    HEAP.get_or_init(|| match shape.as_str() {
        "tree" => Box::new(tree(blocks)),
        "list" => Box::new(LinkedList::from_iter(0..blocks)),
        "map" => map(blocks),
        "shared" => shared(blocks, random),
        "churned" => churned(blocks, random),
        "pages" => Box::new(Vec::from_iter((0..blocks).map(|_| vec![1_u8; 1 << 10]))),
        _ => panic!("no such shape"),
    });
    obey::obey(if shape == "pages" { pause } else { obey::snapshot });
}

fn tree(blocks: usize) -> Option<Box<Tree>> {
    let below = blocks.checked_sub(1)?;
    Some(Box::new(Tree([tree(below / 2), tree(below - below / 2)])))
}

/// The walk meets its blocks in no order.
fn map(blocks: usize) -> Heap {
    let entries = (0..blocks / 2).map(|key| (format!("user-{key}"), vec![key; 1 + key % 3]));
    Box::new(HashMap::<_, _>::from_iter(entries))
}

/// Each block is in a table, and points at two earlier ones: three pointers a block.
fn shared(blocks: usize, random: &mut Rng) -> Heap {
    let mut commits: Vec<Arc<Commit>> = Vec::with_capacity(blocks);
    for count in 0..blocks {
        let parents = [count.wrapping_sub(1), random.usize(..=count)];
        commits.push(Arc::new(Commit(parents.map(|index| commits.get(index).cloned()))));
    }
    Box::new(commits)
}

/// As in a cache that has run for long, neighbours differ in size, age and owner.
fn churned(blocks: usize, random: &mut Rng) -> Heap {
    let record = |random: &mut Rng| {
        let (name, marks) = ("x".repeat(random.usize(1..64)), vec![0; random.usize(1..16)]);
        Box::new(Record { _name: name, _marks: marks })
    };
    let mut records = Vec::from_iter((0..blocks / 3).map(|_| record(random)));
    for _ in 0..records.len() {
        let index = random.usize(..records.len());
        records[index] = record(random);
    }
    Box::new(records)
}

/// The longest that a thread which keeps mapping memory stands still during a snapshot, in seconds.
fn pause() -> String {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let busy = scope.spawn(|| {
            let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
            while !is_over.load(Relaxed) {
                // This needs the lock that the clone holds throughout. A mere write may not wait at all.
                drop(black_box(Vec::<u8>::with_capacity(33 << 20)));
                let now = Instant::now();
                (last, longest) = (now, longest.max(now - last));
            }
            longest
        });
        thread::sleep(Duration::from_millis(20));
        obey::snapshot();
        is_over.store(true, Relaxed);
        busy.join().unwrap().as_secs_f64().to_string()
    })
}
