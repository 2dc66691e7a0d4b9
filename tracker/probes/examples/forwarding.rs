//! Wraps an allocator that notes each call, packs small blocks 8 bytes apart, and itself allocates once.

use std::alloc::{self, GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

heapsight::install!(Spy = Spy::new());

const POOL_WORDS: usize = 4096;
const REFUSED: usize = 123_456_789;

/// The size in the last `alloc`, `alloc_zeroed`, `realloc` and `dealloc`.
static SEEN: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];
static ALLOCATES_NEXT: AtomicBool = AtomicBool::new(false);

struct Spy {
    pool: UnsafeCell<[u64; POOL_WORDS]>,
    used: AtomicUsize,
}

// SAFETY: each word of the pool is handed out once.
unsafe impl Sync for Spy {}

impl Spy {
    const fn new() -> Self {
        Self { pool: UnsafeCell::new([0; POOL_WORDS]), used: AtomicUsize::new(0) }
    }
}

// SAFETY: blocks are the system's, apart from single words, which this program never reallocates.
unsafe impl GlobalAlloc for Spy {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if ALLOCATES_NEXT.swap(false, Relaxed) {
            Box::leak(black_box(Box::new([0u8; 77])));
        }
        SEEN[0].store(layout.size(), Relaxed);
        if layout == Layout::new::<u64>() {
            let index = self.used.fetch_add(1, Relaxed);
            assert!(index < POOL_WORDS);
            return self.pool.get().cast::<u64>().wrapping_add(index).cast();
        }
        // SAFETY: the contract is the caller's own.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        SEEN[1].store(layout.size(), Relaxed);
        // SAFETY: the contract is the caller's own.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        SEEN[2].store(size, Relaxed);
        if size == REFUSED {
            std::ptr::null_mut()
        } else {
            // SAFETY: the contract is the caller's own.
            unsafe { System.realloc(block, layout, size) }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        SEEN[3].store(layout.size(), Relaxed);
        if layout != Layout::new::<u64>() {
            // SAFETY: the contract is the caller's own.
            unsafe { System.dealloc(block, layout) }
        }
    }
}

fn main() {
    let untouched = black_box(vec![0u8; 5 << 30]);
    let mut grown = black_box(Vec::<u8>::with_capacity(1001));
    grown.reserve_exact(2002);
    drop(black_box(Box::new([0u8; 3003])));
    assert_eq!(SEEN.each_ref().map(|size| size.load(Relaxed)), [3003, 5 << 30, 2002, 3003]);

    let before = heapsight::stats();
    assert!(grown.try_reserve_exact(REFUSED).is_err());
    assert_eq!(heapsight::stats(), before);

    ALLOCATES_NEXT.store(true, Relaxed);
    let mut packed: Vec<_> = (0..1000u64).map(Box::new).collect();
    packed.retain(|word| **word % 3 != 0);
    every_alignment();
    heapsight::snapshot("held").unwrap();
    black_box((untouched, grown, packed));
}

fn every_alignment() {
    for align in (0..=21).map(|bits| 1 << bits) {
        let layout = |size| Layout::from_size_align(size, align).unwrap();
        let before = heapsight::stats();
        // SAFETY: each block is used within its size, and given back with its layout.
        unsafe {
            let block = black_box(alloc::alloc(layout(100)));
            block.write_bytes(7, 100);
            let block = black_box(alloc::realloc(block, layout(100), 100_000));
            let block = black_box(alloc::realloc(block, layout(100_000), 50));
            assert!(
                block.addr().is_multiple_of(align)
                    && std::slice::from_raw_parts(block, 50) == [7; 50]
            );
            assert_eq!(heapsight::stats().live_bytes - before.live_bytes, 50);
            alloc::dealloc(block, layout(50));
        }
        assert_eq!(heapsight::stats().total_bytes - before.total_bytes, 100_150);
    }
}
