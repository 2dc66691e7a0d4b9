//! When snapshots are taken: the start of tracking, the clock, the peak, the memory limit and the end.

mod beacon;
mod complaint;
mod curfew;
mod ebb;
mod executable;
mod jobs;
mod launcher;
mod pace;
mod process;
mod reading;
mod scheduler;
mod timeline;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

pub use process::Process;

use self::executable::Executable;
use crate::record::{block_table, heap, scopes, threads, time};
use crate::settings::{Choices, Settings};
use crate::sys::fatal::{self, Hook};
use crate::sys::{self, spare, stderr};
use crate::{mode, unwind};

struct Setup {
    settings: Settings,
    executable: Executable,
}

/// Why this build cannot track. Under ThreadSanitizer a snapshot can hang the program.
pub const REFUSAL: Option<&str> = if cfg!(outdated) {
    Some("on this target it takes Rust 1.93 or later")
} else if cfg!(all(thread_sanitized, not(portable))) {
    Some("ThreadSanitizer is built in")
} else {
    None
};

static SETUP: OnceBox<Setup> = OnceBox::new();

/// Called at each thread's first allocation. Returns whether tracking is on.
pub fn start(choices: &Choices, wraps_system: bool) -> bool {
    SETUP.get().unwrap_or_else(|| mode::private(|| set_up(choices, wraps_system))).settings.on
}

/// The first allocation usually comes before `main`. Where threads race for it, none waits for another:
/// all do what recording needs, and one does the rest.
fn set_up(choices: &Choices, wraps_system: bool) -> &'static Setup {
    static CLAIMED: AtomicBool = AtomicBool::new(false);

    let executable = Executable::current(choices.in_test);
    let (mut settings, complaints) =
        Settings::read(sys::process::variable, choices, executable.build.is_test);
    let refusal = REFUSAL.filter(|_| std::mem::take(&mut settings.on));
    if settings.on {
        time::start();
        unwind::prepare();
        if wraps_system && sys::process::malloc_is_roomy() {
            block_table::expect_roomy_blocks();
        }
    }
    let setup = SETUP.get_or_init(|| Box::new(Setup { settings, executable }));
    stderr::remember();
    if let Some(cause) = refusal
        && !CLAIMED.swap(true, Relaxed)
    {
        stderr::say(format_args!("nothing is tracked: {cause}"));
    }
    if setup.settings.on && !CLAIMED.swap(true, Relaxed) {
        complaints.iter().for_each(|complaint| stderr::say(format_args!("{complaint}")));
        sys::process::in_forked_child(on_fork);
        sys::process::at_exit(on_exit);
        if !sys::process::is_in_executable() {
            sys::process::pin_library();
        }
        spare::prepare();
        current();
        catch_signals();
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
    curfew::observe();
    time::refresh();
    if let Some(process) = current() {
        process.tick(run_timer);
    }
}

/// Called before the free that takes the heap well below a peak that was wanted, or that waits.
#[cold]
pub fn heap_is_falling(by_bytes: u64) {
    if let Some(process) = current() {
        process.heap_is_falling(by_bytes);
    }
}

#[cold]
pub fn heap_grew() {
    if let Some(process) = current() {
        process.heap_grew();
    }
}

#[cold]
pub fn block_was_refused() {
    if let Some(process) = current() {
        process.block_was_refused();
    }
}

/// A library's program has signals that are none of its business.
fn catch_signals() {
    if SETUP.get().is_some_and(|setup| setup.settings.automatic) && sys::process::is_in_executable()
    {
        fatal::catch(&ON_SIGNAL);
    }
}

static ON_SIGNAL: Hook = |omen| {
    if let Some(process) = current() {
        process.signalled(omen);
    }
};

fn current() -> Option<&'static Process> {
    let setup = SETUP.get()?;
    Some(Process::current(&setup.settings, &setup.executable))
}

fn run_timer() {
    mode::stay_untracked();
    current().into_iter().for_each(Process::keep_time);
}

extern "C" fn on_exit() {
    if let Some(process) = current() {
        curfew::during(|| process.exit());
    }
    fatal::stand_aside_if_dying();
}

/// The child has a run of its own, which starts when it first needs one: most children only `exec`.
extern "C" fn on_fork() {
    if threads::has_had_several() {
        scopes::forget_other_threads();
    }
    threads::forget_all_but_this_one();
    heap::want_peak_above(u64::MAX);
    heap::alert_above(u64::MAX);
    Process::abandon();
    catch_signals();
}
