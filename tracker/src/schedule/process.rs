//! One process's run, and the ways in which threads get at its scheduler.

use std::mem::take;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use heapsight_format::Measurement;
use once_cell::race::OnceBox;

use super::complaint::Complaints;
use super::executable::Executable;
use super::launcher::{LaunchError, Launcher};
use super::scheduler::Scheduler;
use crate::mode;
use crate::record::{self, heap, threads, time};
use crate::settings::Settings;
use crate::snapshot::{Folder, Job, Order};
use crate::sys::fatal::Omen;
use crate::sys::signals::{Uncancelled, Undisturbed};
use crate::sys::{Mutex, MutexGuard, stderr, timer};

/// Below this many allocations a second, the allocator cannot be relied on to watch the clock.
const SLOW_RATE: u64 = 10_000;
const LONGEST_NAP_MS: u64 = 1000;
const SIGNAL_PATIENCE_MS: u64 = 5000;

pub struct Process {
    pub settings: &'static Settings,
    folder: &'static Folder,
    complaints: &'static Complaints,
    pid: u32,
    /// Held only with signals blocked, and never waited for inside the allocator.
    scheduler: Mutex<Scheduler>,
    /// Set during automatic work. Every free that waits for a peak asks, and must not pay system calls.
    is_busy: AtomicBool,
    /// Held for the whole of a snapshot that a thread asks for, so that those come one at a time.
    requests: Mutex<()>,
    /// Until then `tick` has nothing to do.
    due_ms: AtomicU64,
    has_timer: AtomicBool,
    has_settled: AtomicBool,
    /// The run of the child, in a process that has forked.
    successor: OnceBox<Process>,
}

static FIRST: OnceBox<Process> = OnceBox::new();
static FORKS: AtomicUsize = AtomicUsize::new(0);

impl Process {
    pub fn current(settings: &'static Settings, executable: &Executable) -> &'static Self {
        let made = |cell: &'static OnceBox<Self>| {
            cell.get().unwrap_or_else(|| {
                mode::private(|| cell.get_or_init(|| Box::new(Self::new(settings, executable))))
            })
        };
        (0..FORKS.load(Relaxed)).fold(made(&FIRST), |process, _| made(&process.successor))
    }

    /// After `fork`. The parent's locks may be held, and its copies and its timer are not the child's.
    pub fn abandon() {
        FORKS.fetch_add(1, Relaxed);
    }

    fn new(settings: &'static Settings, executable: &Executable) -> Self {
        let run = &*Box::leak(Box::new(executable.run_from_now()));
        let (folder, complaints) = (
            &*Box::leak(Box::new(Folder::new(&settings.dir, run, executable.user))),
            &*Box::leak(Box::default()),
        );
        Self {
            settings,
            folder,
            complaints,
            pid: run.pid,
            scheduler: Mutex::new(Scheduler::new(Launcher::new(settings, folder, complaints, run))),
            is_busy: AtomicBool::new(false),
            requests: Mutex::new(()),
            due_ms: AtomicU64::new(if settings.automatic { 0 } else { u64::MAX }),
            has_timer: AtomicBool::new(false),
            has_settled: AtomicBool::new(false),
            successor: OnceBox::new(),
        }
    }

    /// Called by the program's threads, from inside the allocator, as are the next three. `timer` is
    /// what a thread would run to call `keep_time`.
    pub fn tick(&self, timer: fn()) {
        self.complaints.voice();
        // A new thread may be the last to allocate for a long time.
        let due_ms = self.due_ms.load(Relaxed);
        let is_due =
            time::elapsed_ms() >= due_ms || due_ms != u64::MAX && threads::has_had_several();
        if self.has_timer.load(Relaxed) || !is_due {
            return;
        }
        let is_first = self.needs_timer() && self.is_own() && !self.has_timer.swap(true, Relaxed);
        if is_first && !mode::untracked(|| timer::spawn(timer)) {
            self.has_timer.store(false, Relaxed);
        }
        self.do_what_is_due();
    }

    pub fn heap_is_falling(&self, by_bytes: u64) {
        self.unless_busy(|undisturbed, scheduler| scheduler.heap_is_falling(undisturbed, by_bytes));
    }

    pub fn heap_grew(&self) {
        if let Some(child) =
            self.unless_busy(|undisturbed, scheduler| scheduler.heap_grew(undisturbed)).flatten()
        {
            let _uncancelled = Uncancelled::new();
            child.wait();
        }
    }

    pub fn block_was_refused(&self) {
        self.unless_busy(|undisturbed, scheduler| scheduler.block_was_refused(undisturbed));
    }

    /// The life of the timer thread.
    pub fn keep_time(&self) {
        // A process ends with its last thread.
        let is_alone =
            || threads::seats().all(|seat| seat.occupant().is_none()) && timer::is_the_last();
        while self.due_ms.load(Relaxed) != u64::MAX && !timer::is_dismissed() && !is_alone() {
            let wait_ms = self.due_ms.load(Relaxed).saturating_sub(time::elapsed_ms());
            std::thread::sleep(Duration::from_millis(wait_ms.clamp(4, LONGEST_NAP_MS)));
            self.do_what_is_due();
        }
        self.has_timer.store(false, Relaxed);
    }

    /// A second thread makes glibc's `malloc` up to twice as slow. So a program that has only one, and
    /// allocates often enough to watch the clock, is left that way.
    fn needs_timer(&self) -> bool {
        let slow = threads::totals().total_blocks < SLOW_RATE * (time::elapsed_ms() / 1000);
        let is_wanted = self.settings.interval_was_set || self.settings.interval.is_some() && slow;
        // Programs fork in order to call `unshare`, or `exec`.
        let has_just_forked = FORKS.load(Relaxed) > 0 && !self.has_settled.load(Relaxed);
        threads::has_had_several() || is_wanted && !has_just_forked
    }

    fn do_what_is_due(&self) {
        self.unless_busy(|undisturbed, scheduler| {
            self.due_ms.store(scheduler.do_what_is_due(undisturbed), Relaxed)
        });
    }

    /// Does automatic work, unless another thread is at it.
    fn unless_busy<T>(&self, work: impl FnOnce(&Undisturbed, &mut Scheduler) -> T) -> Option<T> {
        if self.is_busy.load(Relaxed) {
            return None;
        }
        let undisturbed = Undisturbed::new();
        let mut scheduler = self.scheduler.try_lock().ok()?;
        if !scheduler.launcher.automatic || record::has_failed() || !self.is_own() {
            heap::want_peak_above(u64::MAX);
            heap::alert_above(u64::MAX);
            self.due_ms.store(u64::MAX, Relaxed);
            return None;
        }
        self.is_busy.store(true, Relaxed);
        scheduler.launcher.follow_up(&undisturbed);
        // std allocates for a long path.
        let result = mode::untracked(|| work(&undisturbed, &mut scheduler));
        self.has_settled.store(scheduler.is_settled(), Relaxed);
        self.is_busy.store(false, Relaxed);
        Some(result)
    }

    /// False in a process that was cloned behind libc's back, and so has its parent's run.
    fn is_own(&self) -> bool {
        std::process::id() == self.pid
    }

    pub fn folder(&self) -> &'static Folder {
        self.folder.of_this_user()
    }

    /// Takes a snapshot and waits for its reply. Signals reach the program while it waits. It allocates.
    pub fn request(&self, order: Order) -> Result<Vec<u8>, String> {
        let _turn = lock(&self.requests);
        self.launch_and_wait(order, || {}).map_err(|error| error.to_string())?.outcome()
    }

    fn launch_and_wait(&self, order: Order, once_cloned: impl Fn()) -> Result<Job, LaunchError> {
        let _uncancelled = Uncancelled::new();
        let attempt = |counters_only| {
            let job = self.with(|undisturbed, scheduler| {
                scheduler.launcher.launch_for_caller(undisturbed, order, counters_only)
            })?;
            once_cloned();
            job.child.wait();
            self.with(|_, scheduler| scheduler.launcher.finish(&job));
            Ok(job)
        };
        attempt(false).and_then(|job| if job.gave_up_on_graph() { attempt(true) } else { Ok(job) })
    }

    /// Keeps a measurement for every later snapshot, in place of any with its name.
    pub fn record(&self, measurement: Measurement) {
        self.with(|_, scheduler| {
            let measurements = &mut scheduler.launcher.measurements;
            match measurements.binary_search_by(|other| other.name.cmp(&measurement.name)) {
                Ok(index) => measurements[index] = measurement,
                Err(index) => measurements.insert(index, measurement),
            }
        });
    }

    #[cfg(feature = "tracing")]
    pub fn folder_and_last_number(&self) -> (&'static Folder, u32) {
        (self.folder(), self.with(|_, scheduler| scheduler.launcher.last_number))
    }

    fn with<T>(&self, work: impl FnOnce(&Undisturbed, &mut Scheduler) -> T) -> T {
        let undisturbed = Undisturbed::new();
        work(&undisturbed, &mut lock(&self.scheduler))
    }

    pub fn exit(&self) {
        let is_wanted = |_: &_, Scheduler { launcher, .. }: &mut Scheduler| {
            take(&mut launcher.automatic) || !launcher.measurements.is_empty()
        };
        if self.is_own() && self.with(is_wanted) {
            self.end(Order::Exit, || {});
        }
    }

    /// Runs in a signal handler.
    pub fn signalled(&self, omen: Omen) {
        // Automatic work may be waiting for a `malloc` that this signal has interrupted.
        let end_automatic_work = |_| {
            let _undisturbed = Undisturbed::new();
            let Ok(mut scheduler) = self.scheduler.try_lock() else {
                std::thread::sleep(Duration::from_millis(1));
                return None;
            };
            Some(take(&mut scheduler.launcher.automatic))
        };
        if self.is_own() && (0..SIGNAL_PATIENCE_MS).find_map(end_automatic_work) == Some(true) {
            let others = || threads::seats().filter_map(|seat| seat.occupant());
            self.end(Order::Signal, || others().for_each(|thread| omen.halt(thread.tid)));
        }
    }

    /// Takes the last snapshot, and waits for all: whoever started the program may read them at once.
    fn end(&self, order: Order, once_cloned: impl Fn()) {
        let job = self.launch_and_wait(order, once_cloned);
        self.with(|_, scheduler| {
            scheduler.launcher.jobs.wait_for_all();
            scheduler.launcher.reap();
        });
        mode::private(|| {
            match job.map_err(|error| error.to_string()).and_then(|job| job.outcome()) {
                Ok(farewell) => {
                    self.with(|_, scheduler| scheduler.close());
                    if self.settings.automatic && !self.settings.quiet {
                        stderr::write(&farewell);
                    }
                }
                Err(cause) => self.complaints.failure.note(cause),
            }
        });
        self.complaints.voice();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
