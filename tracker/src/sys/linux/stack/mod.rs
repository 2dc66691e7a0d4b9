//! Reads the current thread's stack. Unwind rules can be wrong, so no address is trusted.

mod offsets;
mod trail;

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::{mem, ptr};

pub use offsets::Offsets;
pub use trail::Trail;

use super::pages::SMALLEST_PAGE;
use super::process;
use super::registers::{Position, stack_word};
use super::signals::KeptErrno;

pub trait Stack {
    fn word(&self, address: u64) -> Option<u64>;

    /// How many of the first `length` words of the trail are known to be still in place.
    fn unchanged(&self, trail: &Trail, length: usize) -> usize;
}

/// The stack that libc gave a thread.
#[derive(Clone, Default)]
pub struct Bounds(Range<u64>);

impl Bounds {
    /// Calls `malloc`. Empty when libc does not know.
    pub fn of_this_thread() -> Self {
        let (mut low, mut size) = (ptr::null_mut(), 0);
        // SAFETY: the attributes are only used and destroyed once libc has filled them in.
        unsafe {
            let mut attributes = mem::zeroed();
            if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
                libc::pthread_attr_getstack(&attributes, &mut low, &mut size);
                libc::pthread_attr_destroy(&mut attributes);
            }
        }
        // With no limit on the main thread's stack, libc counts in all that lies below it, into which
        // the heap may grow, and with it the stacks of coroutines.
        let top = (low.addr() + size) as u64;
        Self(top.saturating_sub(Self::untold_size().unwrap_or(size as u64).min(1 << 30))..top)
    }

    /// musl tells only how far the main thread's stack has grown.
    fn untold_size() -> Option<u64> {
        let is_untold = cfg!(target_env = "musl") && process::tid() == std::process::id();
        is_untold.then(|| process::soft_limit(libc::RLIMIT_STACK.into()).unwrap_or(u64::MAX))
    }

    pub fn range(&self) -> Range<u64> {
        self.0.clone()
    }

    /// The part that the callers of the current function use. None on a coroutine's or a signal's stack.
    #[inline(always)]
    pub fn in_use(&self) -> Option<Own<'_>> {
        let low = Position::here().sp;
        let on_it = self.0.start <= low && low + 8 <= self.0.end;
        on_it.then(|| Own { low, span: self.0.end - 8 - low, frames: PhantomData })
    }
}

pub struct Own<'a> {
    low: u64,
    span: u64,
    frames: PhantomData<*const &'a ()>,
}

impl Own<'_> {
    /// An invented stack.
    #[cfg(test)]
    pub fn of(words: &[u64]) -> Own<'_> {
        let low = words.as_ptr().expose_provenance() as u64;
        Own { low, span: (size_of_val(words) - 8) as u64, frames: PhantomData }
    }

    #[inline(always)]
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.low) <= self.span
    }
}

impl Stack for Own<'_> {
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        if self.holds(address) {
            // SAFETY: a stack is mapped from the stack pointer to its top.
            Some(unsafe { stack_word(address, 0) })
        } else {
            None
        }
    }

    #[inline(always)]
    fn unchanged(&self, trail: &Trail, length: usize) -> usize {
        self.count_unchanged(trail, length)
    }
}

/// A stack of unknown extent. The kernel is asked about each page before it is read.
#[derive(Default)]
pub struct Foreign {
    readable_page: Cell<Option<u64>>,
}

impl Stack for Foreign {
    fn word(&self, address: u64) -> Option<u64> {
        let page = Some(address / SMALLEST_PAGE);
        if address < SMALLEST_PAGE
            || !address.is_multiple_of(8)
            || page != self.readable_page.get() && !is_readable(address)
        {
            return None;
        }
        self.readable_page.set(page);
        // SAFETY: the word is aligned, so it lies in the page that was found readable.
        Some(unsafe { stack_word(address, 0) })
    }

    fn unchanged(&self, trail: &Trail, length: usize) -> usize {
        let is_there = |&&(address, word): &&(u64, u64)| self.word(address) == Some(word);
        trail.words()[..length].iter().take_while(is_there).count()
    }
}

/// `rt_sigprocmask` copies the set in before it checks `how`, and no sandbox forbids it.
pub(super) fn is_readable(address: u64) -> bool {
    let _errno = KeptErrno::new();
    // SAFETY: with an invalid `how`, the call changes nothing.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, address, 0usize, 8usize) };
    std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}
