//! The system's unwinder.

use super::MAX_DEPTH;
use crate::hash::mix;
use crate::sys::arena;
use crate::sys::registers::Position;
use crate::sys::signals::KeptErrno;
use crate::sys::stack::Bounds;

/// The unwinders of FreeBSD and NetBSD call `dl_iterate_phdr`, which is not known to nest there, and std
/// allocates inside it to print a panic. That of 32-bit Windows takes the lock of dbghelp.
pub const CAN_UNWIND: bool = !cfg!(any(
    target_os = "freebsd",
    target_os = "netbsd",
    all(windows, target_pointer_width = "32")
));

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
            self.depth < MAX_DEPTH
        };
        if CAN_UNWIND {
            let _errno = KeptErrno::new();
            #[allow(unsafe_code)]
            // SAFETY: this is `_Unwind_Backtrace` or `RtlVirtualUnwind`, which threads may call at once.
            // `trace` would take a lock that a snapshot holds for long.
            unsafe {
                backtrace::trace_unsynchronized(visit)
            };
        }
        self.stack().fold(1, mix)
    }

    pub fn guess(
        &self,
        _: Position,
        _: &Bounds,
        _: u64,
        _: impl Fn(u64) -> Option<u32>,
    ) -> Option<u32> {
        None
    }

    pub fn teach(&self, _: Position, _: &Bounds, _: u64, _: u32) -> Option<u64> {
        None
    }

    pub fn stack(&self) -> impl Iterator<Item = u64> {
        self.addresses[..self.depth].iter().copied()
    }

    pub fn is_cut(&self) -> bool {
        self.depth == MAX_DEPTH || !CAN_UNWIND
    }
}
