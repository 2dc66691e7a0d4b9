//! Holds other threads back while the exit waits for its snapshots. Untracked they would be gone by
//! then, and one that finds its channel closed could panic, or go on with work that was called off.
//!
//! They are let go afterwards, since later exit hooks may wait for them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::snapshot;
use crate::sys::signals::Uncancelled;
use crate::sys::thread;

const NAP: Duration = Duration::from_millis(100);

/// The pid, which tells a child of `fork` that it is not meant, and the tid of the thread that exits.
static EXITING: AtomicU64 = AtomicU64::new(0);

pub fn during(work: impl FnOnce()) {
    EXITING.store(u64::from(std::process::id()) << 32 | u64::from(thread::tid()), Relaxed);
    work();
    EXITING.store(0, Relaxed);
}

/// Called from inside the allocator, but outside the inner one and the tracker's locks.
pub fn observe() {
    let is_meant =
        |who| who != 0 && who >> 32 == u64::from(std::process::id()) && who as u32 != thread::tid();
    if is_meant(EXITING.load(Relaxed)) {
        let _uncancelled = Uncancelled::new();
        while EXITING.load(Relaxed) != 0 {
            std::thread::sleep(NAP);
            if snapshot::may_wait_for_program() {
                EXITING.store(0, Relaxed);
            }
        }
        // Usually the process is gone before this one is over.
        std::thread::sleep(NAP);
    }
}
