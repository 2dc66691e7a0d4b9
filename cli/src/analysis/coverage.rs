//! How much of the heap does the graph explain?

use heapsight_format::Blocks;
use serde::Serialize;

use crate::heap::{Holding, Reach};

/// Live bytes by the best way that leads to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Coverage {
    /// With a path of field names from a variable or a task.
    pub named_bytes: u64,
    /// Behind a scanned pointer, whichever way one goes.
    pub guessed_bytes: u64,
    /// Reached by no root.
    pub unreached_bytes: u64,
}

pub fn coverage(blocks: &Blocks, holding: &Holding) -> Coverage {
    let mut coverage = Coverage::default();
    for (reach, size) in holding.reach.iter().zip(&blocks.sizes) {
        match reach {
            Reach::Task | Reach::Named => coverage.named_bytes += size,
            Reach::Guessed => coverage.guessed_bytes += size,
            Reach::Unreached => coverage.unreached_bytes += size,
            Reach::Unnamed => {}
        }
    }
    coverage
}
