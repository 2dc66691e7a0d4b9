//! Memory straight from the kernel, so that none of it is in the program's heap.

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::{io, slice};

use super::signals::KeptErrno;

pub const PAGE: u64 = 4096;

pub(super) fn map(bytes: usize, sharing: libc::c_int) -> io::Result<NonNull<u8>> {
    let _errno = KeptErrno::new();
    let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    let start = unsafe {
        libc::mmap(ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
    };
    NonNull::new(start.cast())
        .filter(|_| start != libc::MAP_FAILED)
        .ok_or_else(io::Error::last_os_error)
}

/// Zeroed words that cost memory only page by page, as they are written.
pub fn sparse_words<const N: usize>() -> Option<&'static [AtomicU64; N]> {
    let _errno = KeptErrno::new();
    let start = map(N * 8, libc::MAP_PRIVATE).ok()?;
    // SAFETY: the mapping is ours, aligned, zeroed and never unmapped.
    unsafe {
        libc::madvise(start.as_ptr().cast(), N * 8, libc::MADV_NOHUGEPAGE);
        Some(start.cast().as_ref())
    }
}

/// Zeroed words that stay shared with the processes that are cloned from this one.
pub struct SharedWords {
    start: NonNull<AtomicU64>,
    length: usize,
}

// SAFETY: it owns a slice of atomics.
unsafe impl Send for SharedWords {}

impl SharedWords {
    pub fn new(length: usize) -> io::Result<Self> {
        Ok(Self { start: map(length * 8, libc::MAP_SHARED)?.cast(), length })
    }
}

impl std::ops::Deref for SharedWords {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping has this length and lasts until `drop`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it is left.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.length * 8) };
    }
}
