//! Allocates nothing of its own.

fn main() {}
