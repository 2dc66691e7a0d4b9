//! Allocates nothing of its own.

heapsight::install!();

fn main() {}
