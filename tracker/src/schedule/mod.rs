//! When snapshots are taken: the start of tracking, the clock, the peak and the exit.

mod complaint;
mod executable;
mod jobs;
mod pace;
mod process;
mod timeline;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

pub use process::Process;

use self::executable::Executable;
use crate::record::{block_table, heap, scopes, threads, time};
use crate::settings::Settings;
use crate::sys::{self, stderr};
use crate::{mode, unwind};

/// How the tracker came to be the global allocator.
pub struct Installation {
    pub wraps_system: bool,
    pub in_test: bool,
}

struct Setup {
    settings: Settings,
    executable: Executable,
}

static SETUP: OnceBox<Setup> = OnceBox::new();

/// Called at each thread's first allocation. Returns whether tracking is on.
pub fn start(installation: Installation) -> bool {
    SETUP.get().unwrap_or_else(|| mode::private(|| set_up(installation))).settings.on
}

/// The first allocation usually comes before `main`. Where threads race for it, none waits for another:
/// all do what recording needs, and one does the rest.
fn set_up(installation: Installation) -> &'static Setup {
    static CLAIMED: AtomicBool = AtomicBool::new(false);

    let executable = Executable::current(installation.in_test);
    let (settings, complaints) = Settings::read(sys::process::variable, executable.build.is_test);
    if settings.on {
        time::start();
        unwind::prepare();
        if installation.wraps_system && sys::process::malloc_is_roomy() {
            block_table::expect_roomy_blocks();
        }
    }
    let setup = SETUP.get_or_init(|| Box::new(Setup { settings, executable }));
    stderr::remember();
    if setup.settings.on && !CLAIMED.swap(true, Relaxed) {
        complaints.iter().for_each(|complaint| stderr::say(format_args!("{complaint}")));
        sys::process::in_forked_child(on_fork);
        sys::process::at_exit(on_exit);
        current();
    }
    setup
}

/// None unless heapsight is the global allocator.
pub fn installed() -> Option<&'static Process> {
    if SETUP.get().is_none() {
        drop(std::hint::black_box(Box::new(0u8)));
    }
    current()
}

/// Called by the allocator when it sees that the clock has moved.
pub fn tick() {
    time::refresh();
    if let Some(process) = current() {
        process.tick();
    }
}

/// Called before the free that takes the heap well below a peak that was wanted.
#[cold]
pub fn peak_is_ending() {
    if let Some(process) = current() {
        process.peak_is_ending();
    }
}

fn current() -> Option<&'static Process> {
    let setup = SETUP.get()?;
    Some(Process::current(&setup.settings, &setup.executable))
}

extern "C" fn on_exit() {
    if let Some(process) = current() {
        mode::untracked(|| process.end());
    }
}

/// The child has a run of its own, which starts when it first needs one: most children only `exec`.
extern "C" fn on_fork() {
    scopes::forget_other_threads();
    threads::forget_all_but_this_one();
    heap::want_peak_above(u64::MAX);
    Process::abandon();
}
