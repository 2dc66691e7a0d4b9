//! A small program that the tests link in many ways, with its debug info in many places.

use std::hint::black_box;

heapsight::install!();

#[derive(Clone)]
struct Row(#[allow(dead_code)] [u64; 4]);

#[inline(always)]
fn load() -> Vec<Row> {
    vec![Row([7; 4]); black_box(1000)]
}

fn main() {
    let rows = load();
    heapsight::snapshot("loaded").unwrap();
    black_box(&rows);
}
