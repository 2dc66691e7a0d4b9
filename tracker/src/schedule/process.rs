//! One process's run: it decides on each snapshot, launches it and hears how it went.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use heapsight_format::{Measurement, Run};
use once_cell::race::OnceBox;

use super::complaint::Complaint;
use super::executable::Executable;
use super::jobs::Jobs;
use super::pace::Pace;
use super::timeline::{self, Timeline};
use crate::frozen::{Brief, Job, Order};
use crate::mode::{self, Mode};
use crate::record::{self, heap, threads, time};
use crate::settings::Settings;
use crate::sys::child::Child;
use crate::sys::signals::Undisturbed;
use crate::sys::{stderr, thread};

/// Below this many allocations a second, the allocator cannot be relied on to watch the clock.
const SLOW_RATE: u64 = 10_000;
const LONGEST_NAP_MS: u64 = 1000;
const REAP_EVERY_MS: u64 = 20;

pub struct Process {
    pub settings: &'static Settings,
    run: Run,
    /// Held only with signals blocked, and never waited for inside the allocator.
    state: Mutex<State>,
    /// Held for the whole of a snapshot that a thread waits for, so that those come one at a time.
    requests: Mutex<()>,
    /// Until then `tick` has nothing to do.
    due_ms: AtomicU64,
    has_timer: AtomicBool,
    complaint: Complaint,
    /// The run of the child, in a process that has forked.
    successor: OnceBox<Process>,
}

struct State {
    timeline: Timeline,
    pace: Pace,
    jobs: Jobs,
    /// The copy that a thread is waiting for.
    requested: Option<Child>,
    last_number: u32,
    measurements: Vec<Measurement>,
    automatic: bool,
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
        let now_ms = time::elapsed_ms();
        let (pace, automatic) =
            (Pace::new(settings.interval, now_ms), settings.on && settings.automatic);
        let state = State {
            timeline: Timeline::new(),
            pace,
            jobs: Jobs::new(),
            requested: None,
            last_number: 0,
            measurements: Vec::new(),
            automatic,
        };
        state.watch_for_peak();
        Self {
            settings,
            run: executable.run_from_now(),
            state: Mutex::new(state),
            requests: Mutex::new(()),
            due_ms: AtomicU64::new(if automatic { 0 } else { u64::MAX }),
            has_timer: AtomicBool::new(false),
            complaint: Complaint::default(),
            successor: OnceBox::new(),
        }
    }

    /// Called by the program's threads, from inside the allocator.
    pub fn tick(&'static self) {
        self.complaint.voice();
        if self.has_timer.load(Relaxed) || time::elapsed_ms() < self.due_ms.load(Relaxed) {
            return;
        }
        if self.needs_timer() && !self.has_timer.swap(true, Relaxed) {
            thread::spawn_unseen(run_timer);
        }
        self.do_what_is_due();
    }

    /// A second thread makes glibc's `malloc` up to twice as slow, and `unshare` impossible. So a program
    /// that has only one, and allocates often enough to watch the clock, is left that way.
    fn needs_timer(&self) -> bool {
        let seconds = time::elapsed_ms() / 1000;
        let slow = threads::totals().total_blocks < SLOW_RATE * seconds;
        self.settings.interval.is_some()
            && (self.settings.interval_was_set || threads::has_had_several() || slow)
    }

    fn do_what_is_due(&self) {
        self.unless_busy(|undisturbed, state| {
            let now_ms = time::elapsed_ms();
            if now_ms >= state.pace.interval_due_ms && state.jobs.at_work().next().is_none() {
                self.launch_in_background(undisturbed, state, Order::Interval);
                state.pace.restart_interval(time::elapsed_ms());
            } else if now_ms >= state.timeline.due_ms {
                state.timeline.push(timeline::sample_now());
            }
            let next_ms = state.timeline.due_ms.min(state.pace.interval_due_ms);
            let due_ms = if state.jobs.is_empty() { next_ms } else { now_ms + REAP_EVERY_MS };
            self.due_ms.store(due_ms, Relaxed);
        });
    }

    pub fn peak_is_ending(&self) {
        self.unless_busy(|undisturbed, state| {
            self.launch_in_background(undisturbed, state, Order::Peak)
        });
    }

    /// Does automatic work, unless another thread is at it.
    fn unless_busy(&self, work: impl FnOnce(&Undisturbed, &mut State)) {
        let undisturbed = Undisturbed::new();
        let Ok(mut state) = self.state.try_lock() else { return };
        if state.automatic && self.is_alive() {
            self.reap(&mut state);
            work(&undisturbed, &mut state);
        } else {
            heap::want_peak_above(u64::MAX);
            self.due_ms.store(u64::MAX, Relaxed);
        }
    }

    /// False also in a process that was cloned behind libc's back, and so has its parent's run.
    fn is_alive(&self) -> bool {
        !record::has_failed() && std::process::id() == self.run.pid
    }

    fn launch_in_background(&self, undisturbed: &Undisturbed, state: &mut State, order: Order) {
        let live_bytes = state.make_way(order);
        if state.jobs.has_room() {
            let start = Instant::now();
            match self.launch(undisturbed, state, order) {
                Ok(job) => state.jobs.push(job, (order == Order::Peak).then_some(live_bytes)),
                Err(error) => self.complaint.note(format_args!("{LAUNCH_FAILED}{}", error.kind())),
            }
            state.pace.charge(start.elapsed());
            state.pace.note_captured(live_bytes);
        }
        state.watch_for_peak();
    }

    fn launch(
        &self,
        undisturbed: &Undisturbed,
        state: &mut State,
        order: Order,
    ) -> io::Result<Job> {
        let now = timeline::sample_now();
        let brief = Brief {
            order,
            number: state.last_number + 1,
            run: &self.run,
            dir: &self.settings.dir,
            max_disk: self.settings.max_disk,
            contents: self.settings.contents,
            timeline: state.timeline.samples(),
            measurements: &state.measurements,
            now,
            predecessor: state.jobs.at_work().next_back().map(|job| job.child).or(state.requested),
        };
        let job = Job::launch(undisturbed, &brief)?;
        state.last_number += u32::from(order != Order::Census);
        state.timeline.push(now);
        Ok(job)
    }

    fn reap(&self, state: &mut State) {
        state
            .jobs
            .reap(|job| job.failure().into_iter().for_each(|cause| self.complaint.note(cause)));
    }

    /// Takes a snapshot and waits for its reply. Signals reach the program while it waits.
    pub fn request(&self, order: Order) -> Result<Vec<u8>, String> {
        let _turn = lock(&self.requests);
        self.launch_and_wait(order)
    }

    fn launch_and_wait(&self, order: Order) -> Result<Vec<u8>, String> {
        let job = self.with_state(|undisturbed, state| {
            let live_bytes = state.make_way(order);
            let job = self.launch(undisturbed, state, order)?;
            if order != Order::Census {
                state.requested = Some(job.child);
                state.pace.note_captured(live_bytes);
                state.watch_for_peak();
            }
            Ok(job)
        });
        let job = job.map_err(|error: io::Error| format!("{LAUNCH_FAILED}{}", error.kind()))?;
        job.child.wait();
        self.with_state(|_, state| {
            state.requested.take_if(|child| *child == job.child);
            job.child.reap();
            self.reap(state);
        });
        job.outcome()
    }

    /// Keeps a measurement for every later snapshot, in place of any with its name.
    pub fn record(&self, measurement: Measurement) {
        self.with_state(|_, State { measurements, .. }| {
            match measurements.binary_search_by(|other| other.name.cmp(&measurement.name)) {
                Ok(index) => measurements[index] = measurement,
                Err(index) => measurements.insert(index, measurement),
            }
        });
    }

    fn with_state<T>(&self, work: impl FnOnce(&Undisturbed, &mut State) -> T) -> T {
        let undisturbed = Undisturbed::new();
        work(&undisturbed, &mut lock(&self.state))
    }

    /// Takes the last snapshot, and waits for all: whoever started the program may read them at once.
    pub fn end(&self) {
        let is_wanted = |_: &_, state: &mut State| {
            std::mem::take(&mut state.automatic) || !state.measurements.is_empty()
        };
        if !self.is_alive() || !self.with_state(is_wanted) {
            return;
        }
        let farewell = self.launch_and_wait(Order::Exit);
        self.with_state(|_, state| {
            state.jobs.wait_for_all();
            self.reap(state);
        });
        match farewell {
            Ok(lines) if self.settings.automatic && !self.settings.quiet => stderr::write(&lines),
            Ok(_) => {}
            Err(cause) => self.complaint.note(cause),
        }
        self.complaint.voice();
    }
}

impl State {
    /// Returns the size of the heap.
    fn make_way(&mut self, order: Order) -> u64 {
        let live_bytes = threads::totals().live_bytes;
        if order != Order::Census && self.jobs.supersede_peak(live_bytes) {
            self.last_number -= 1;
        }
        live_bytes
    }

    fn watch_for_peak(&self) {
        heap::want_peak_above(if self.automatic {
            self.pace.wanted_peak(time::elapsed_ms())
        } else {
            u64::MAX
        });
    }
}

fn run_timer() {
    mode::set(Mode::Untracked);
    let Some(process) = super::current() else { return };
    while process.due_ms.load(Relaxed) != u64::MAX {
        let wait_ms = process.due_ms.load(Relaxed).saturating_sub(time::elapsed_ms());
        std::thread::sleep(Duration::from_millis(wait_ms.clamp(4, LONGEST_NAP_MS)));
        process.do_what_is_due();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

const LAUNCH_FAILED: &str = "cannot clone the process for a snapshot: ";
