//! Finds the block at an address.

use heapsight_format::BlockId;

/// Blocks that start further apart than this are in different runs.
const RUN_GAP: u64 = 1 << 20;

/// The live blocks, in runs of near neighbours. Each run has a table over its addresses, so that a
/// look-up searches among a few blocks.
pub struct Heap<'a> {
    addresses: &'a [u64],
    sizes: &'a [u64],
    runs: Vec<Run>,
    start: u64,
    end: u64,
}

struct Run {
    start: u64,
    /// Each cell of the table stands for `1 << shift` addresses.
    shift: u32,
    /// The first block that starts in each cell or after it, and then the end of the run.
    firsts: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub id: BlockId,
    pub start: u64,
    pub size: u64,
}

impl<'a> Heap<'a> {
    pub fn new(addresses: &'a [u64], sizes: &'a [u64]) -> Self {
        let mut runs = Vec::new();
        let mut first = 0;
        for starts in addresses.chunk_by(|a, b| b - a <= RUN_GAP) {
            runs.push(Run::new(starts, first));
            first += starts.len() as u32;
        }
        let start = addresses.first().copied().unwrap_or(0);
        let end = addresses.last().zip(sizes.last()).map_or(0, |(start, size)| start + size);
        Self { addresses, sizes, runs, start, end }
    }

    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    #[inline]
    pub fn block(&self, id: BlockId) -> Block {
        Block { id, start: self.addresses[id.index()], size: self.sizes[id.index()] }
    }

    /// The block that starts at an address.
    #[inline]
    pub fn at(&self, address: u64) -> Option<Block> {
        self.around(address).filter(|block| block.start == address)
    }

    /// The block that has an address among its bytes.
    #[inline]
    pub fn around(&self, address: u64) -> Option<Block> {
        let [first, end] = self.cell(address)?.map(|index| index as usize);
        let after = first + self.addresses[first..end].partition_point(|&start| start <= address);
        let block = self.block(BlockId::new(after - 1));
        (address - block.start < block.size).then_some(block)
    }

    /// A block that is at most a few from the one at an address. No branch waits for the table.
    #[inline]
    pub fn near(&self, address: u64) -> Option<BlockId> {
        self.cell(address).map(|[first, end]| BlockId(first.midpoint(end).min(end - 1)))
    }

    /// The range of the blocks that start in an address's cell.
    #[inline]
    fn cell(&self, address: u64) -> Option<[u32; 2]> {
        if address < self.start || address >= self.end {
            return None;
        }
        let run = &self.runs[self.runs.partition_point(|run| run.start <= address) - 1];
        let cell = (((address - run.start) >> run.shift) as usize).min(run.firsts.len() - 2);
        Some([run.firsts[cell], run.firsts[cell + 1]])
    }
}

impl Run {
    fn new(starts: &[u64], first: u32) -> Self {
        let (start, span) = (starts[0], starts[starts.len() - 1] - starts[0]);
        let shift = (span / starts.len() as u64 + 1).ilog2() + 2;
        let mut firsts = Vec::with_capacity((span >> shift) as usize + 2);
        for (block, address) in (first..).zip(starts) {
            firsts.resize(((address - start) >> shift) as usize + 1, block);
        }
        firsts.push(first + starts.len() as u32);
        Self { start, shift, firsts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_search() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, 2, 500] {
            let (mut addresses, mut sizes, mut next) = (Vec::new(), Vec::new(), 4096);
            for _ in 0..count {
                let [size, gap] = [(); 2].map(|()| 1 << random.u32(..23)).map(|n| random.u64(..n));
                addresses.push(next);
                sizes.push(size + 1);
                next += size + 1 + gap;
            }
            let heap = Heap::new(&addresses, &sizes);
            let edges = addresses.iter().zip(&sizes);
            let edges = edges.flat_map(|(&at, size)| [at - 1, at, at + size - 1, at + size]);
            for address in edges.chain([0, u64::MAX]) {
                let has = |&id: &usize| address.wrapping_sub(addresses[id]) < sizes[id];
                assert_eq!(
                    heap.around(address).map(|block| block.id.index()),
                    (0..count).find(has)
                );
            }
        }
    }
}
