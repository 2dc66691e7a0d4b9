//! The system's unwinder.

use super::{MAX_DEPTH, mix};
use crate::sys::arena;
use crate::sys::registers::Position;
use crate::sys::stack::Bounds;

pub struct Unwinder {
    addresses: &'static mut [u64; MAX_DEPTH],
    depth: usize,
}

impl Unwinder {
    pub fn new() -> Option<Self> {
        Some(Self { addresses: arena::array()?, depth: 0 })
    }

    pub fn unwind(&mut self, from: Position, _bounds: &Bounds) -> u64 {
        self.depth = 0;
        let visit = |frame: &backtrace::Frame| {
            if frame.sp().addr() as u64 > from.sp && !frame.ip().is_null() {
                self.addresses[self.depth] = frame.ip().addr() as u64;
                self.depth += 1;
            }
            !self.is_cut()
        };
        #[allow(unsafe_code)]
        // SAFETY: on Linux this is `_Unwind_Backtrace`, which threads may call at once. `trace` would
        // take a lock that the program may hold while it allocates.
        unsafe {
            backtrace::trace_unsynchronized(visit)
        };
        self.stack().fold(1, mix)
    }

    pub fn stack(&self) -> impl Iterator<Item = u64> {
        self.addresses[..self.depth].iter().copied()
    }

    pub fn is_cut(&self) -> bool {
        self.depth == MAX_DEPTH
    }
}
