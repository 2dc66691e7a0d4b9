//! Loads into the cache what the walk is about to read.
//!
//! One claim has to wait for several cache misses in a row, and in a large heap that is most of the
//! walk's time. Here each stage is done for a batch of elements, whose misses overlap.

use std::hint::black_box;

use heapsight_format::BlockId;

use super::walk::Walk;

/// So many elements of a container are looked up together.
pub const BATCH: u64 = 32;
/// The tables of a smaller heap stay in the cache. Unoptimised code is too slow to wait for memory.
const CACHED_BLOCKS: usize = if cfg!(debug_assertions) { usize::MAX } else { 100_000 };
const LARGEST_ELEMENT: u64 = 256;

#[derive(Default)]
pub struct Lookahead {
    /// How many blocks the walk has looked into since the last batch.
    pub opened: u64,
    words: Vec<u64>,
    targets: Vec<(BlockId, u64)>,
}

impl Walk<'_> {
    /// Prepares for the pointers among these bytes.
    pub fn warm(&mut self, start: u64, length: u64) {
        if self.heap.len() < CACHED_BLOCKS || length > BATCH * LARGEST_ELEMENT {
            return;
        }
        self.take_words(start, length);
        self.warm_targets();
        // Blocks of text or numbers are never read, and the last batch tells whether these are such.
        if std::mem::take(&mut self.lookahead.opened) >= BATCH / 4 {
            for index in 0..self.lookahead.targets.len() {
                let (block, start) = self.lookahead.targets[index];
                self.take_words(start, self.heap.size(block).min(LARGEST_ELEMENT / 2));
            }
            self.warm_targets();
        }
    }

    #[inline]
    fn take_words(&mut self, start: u64, length: u64) {
        let (words, _) = self.memory.bytes(start, length).unwrap_or_default().as_chunks();
        self.lookahead.words.extend(words.iter().map(|&word| u64::from_le_bytes(word)));
    }

    fn warm_targets(&mut self) {
        let Lookahead { words, targets, .. } = &mut self.lookahead;
        words.retain(|&word| self.heap.spans(word));
        words.iter().for_each(|&word| _ = black_box(self.heap.warm(word)));
        targets.clear();
        targets.extend(words.drain(..).filter_map(|word| Some((self.heap.id_at(word)?, word))));
        for &(id, _) in targets.iter() {
            black_box(self.heap.block(id));
            black_box((self.block_types[id.index()], self.links.warm(id)));
            black_box(self.graph.lengths.get(id));
        }
    }
}
