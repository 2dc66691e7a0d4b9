//! Decides when a run takes a snapshot by itself, writes its status and sweeps its table. This runs inside
//! the allocator, with signals blocked.

use std::cell::LazyCell;

use heapsight_format::Sample;

use super::beacon::{Ask, Beacon};
use super::ebb::Ebb;
use super::launcher::Launcher;
use super::reading::{Conditions, Reading};
use crate::record::{block_table, heap, threads, time};
use crate::snapshot::Order;
use crate::sys::child::Child;
use crate::sys::process;
use crate::sys::room::Room;
use crate::sys::signals::Undisturbed;

const REAP_EVERY_MS: u64 = 20;
const LISTEN_EVERY_MS: u64 = 200;
const REPORT_EVERY_MS: u64 = 1000;

/// A program is left wholly alone until it has run this long, or has this large a heap.
const SETTLED_MS: u64 = 1000;
const SETTLED_BYTES: u64 = 1 << 20;

/// A heap that falls by less after its peak may only be on its way to the next.
const SMALLEST_FURTHER_FALL: u64 = 1 << 20;

/// The label of a snapshot that is asked for from outside.
const ASKED: &str = "requested";

pub struct Scheduler {
    pub launcher: Launcher,
    ebb: Ebb,
    beacon: Beacon,
    settles_at_ms: u64,
    listen_due_ms: u64,
    report_due_ms: u64,
    /// Resident bytes at the last snapshot that was taken for want of memory.
    last_tight_bytes: u64,
}

impl Scheduler {
    pub fn new(launcher: Launcher) -> Self {
        launcher.watch_for_peak();
        heap::alert_above(if launcher.automatic {
            threads::totals().live_bytes + SETTLED_BYTES
        } else {
            u64::MAX
        });
        Self {
            ebb: Ebb::default(),
            beacon: Beacon::new(launcher.run),
            launcher,
            settles_at_ms: time::elapsed_ms() + SETTLED_MS,
            listen_due_ms: 0,
            report_due_ms: 0,
            last_tight_bytes: 0,
        }
    }

    pub fn is_settled(&self) -> bool {
        time::elapsed_ms() >= self.settles_at_ms
    }

    /// Returns when it should next be called.
    pub fn do_what_is_due(&mut self, undisturbed: &Undisturbed) -> u64 {
        let now_ms = time::elapsed_ms();
        if now_ms >= self.launcher.pace.interval_due_ms && !self.launcher.jobs.is_busy_past_a_peak()
        {
            self.launcher.launch_in_background(
                undisturbed,
                Order::Interval,
                false,
                &Conditions::now(),
            );
            self.launcher.pace.restart_interval(time::elapsed_ms());
        } else if now_ms >= self.launcher.timeline.due_ms {
            self.launcher.timeline.push(Reading::now().sample);
        }
        if self.is_settled() && now_ms >= self.listen_due_ms {
            self.listen(undisturbed, now_ms);
        }
        let next_ms = self
            .launcher
            .timeline
            .due_ms
            .min(self.launcher.pace.interval_due_ms)
            .min(self.listen_due_ms.max(self.settles_at_ms));
        if self.launcher.jobs.is_empty() { next_ms } else { now_ms + REAP_EVERY_MS }
    }

    fn listen(&mut self, undisturbed: &Undisturbed, now_ms: u64) {
        self.listen_due_ms = now_ms + LISTEN_EVERY_MS;
        let (folder, now) = (self.launcher.folder(), LazyCell::new(Conditions::now));
        let asked = self.launcher.jobs.has_room() && Ask::Snapshot.take(folder);
        if asked {
            self.launcher.launch_in_background(undisturbed, Order::Labelled(ASKED), false, &now);
            self.beacon.status.asked_number = self.launcher.last_number;
        } else if !self.launcher.jobs.is_busy() && Ask::Names.take(folder) {
            self.launcher.launch_in_background(undisturbed, Order::Names, true, &now);
        }
        let is_due = now_ms >= self.report_due_ms;
        if is_due {
            self.report_due_ms = now_ms + REPORT_EVERY_MS;
            self.check_memory(undisturbed, &now);
            if self.ebb.has_settled_low(heap::take_highest()) {
                block_table::give_back();
            }
        }
        let with_sites = Ask::Sites.take(folder);
        if is_due || asked || with_sites {
            self.report(undisturbed, with_sites, &now.reading);
        }
    }

    fn report(&mut self, undisturbed: &Undisturbed, with_sites: bool, now: &Reading) {
        let (folder, status) = (self.launcher.folder(), &mut self.beacon.status);
        (status.now, status.counts) = (now.sample, now.counts);
        (status.last_number, status.busy) =
            (self.launcher.last_number, self.launcher.jobs.is_busy());
        status.timeline.clear();
        status.timeline.extend_from_slice(self.launcher.timeline.samples());
        // A program that has used up its descriptors loses no snapshot by it: a copy has its own.
        if let Err(error) = self.beacon.write(folder, with_sites)
            && !process::lacks_descriptors(&error)
        {
            undisturbed.forget_failed_write();
            self.launcher.complaints.failure.note(folder.complaint(&error));
        }
    }

    /// One large free may be no more than a table that has moved. A heap that goes on falling after it
    /// has had its peak, whose snapshot need wait no longer.
    pub fn heap_is_falling(&mut self, undisturbed: &Undisturbed, by_bytes: u64) {
        if !heap::has_wanted_peak() {
            self.launcher.jobs.release_peak();
            return self.launcher.watch_for_peak();
        }
        let now = Conditions::now();
        self.launcher.launch_in_background(undisturbed, Order::Peak, false, &now);
        let live_bytes = now.reading.counts.live_bytes;
        heap::want_fall_below(
            live_bytes.saturating_sub(by_bytes + (live_bytes / 16).max(SMALLEST_FURTHER_FALL)),
        );
    }

    /// Returns a copy that the growing thread should wait for, or it would have to give up.
    pub fn heap_grew(&mut self, undisturbed: &Undisturbed) -> Option<Child> {
        if self.is_settled() {
            return self.check_memory(undisturbed, &Conditions::now());
        }
        self.settles_at_ms = 0;
        self.listen(undisturbed, time::elapsed_ms());
        None
    }

    /// Takes a snapshot when the process has 40% of what it can get, and after each further quarter.
    fn check_memory(&mut self, undisturbed: &Undisturbed, now: &Conditions) -> Option<Child> {
        let Sample { resident_bytes, live_bytes, .. } = now.reading.sample;
        let is_tight = resident_bytes / 2 > now.room.free_bytes / 3;
        let working = self.launcher.jobs.at_work().next_back().map(|job| job.child);
        if is_tight && working.is_some() && now.room.free_bytes < self.launcher.free_at_launch / 2 {
            heap::alert_above(0);
            return working;
        }
        if is_tight
            && resident_bytes / 5 > self.last_tight_bytes / 4
            && self.launcher.launch_in_background(undisturbed, Order::Memory, false, now)
        {
            self.last_tight_bytes = resident_bytes;
        }
        // Also at each further eighth, since a limit can be set at any time.
        heap::alert_above(
            live_bytes + (now.room.free_bytes / 16).min(live_bytes / 8).max(SETTLED_BYTES / 4),
        );
        None
    }

    /// A harmless `try_reserve` is refused too, so only a heap that has grown since gets a snapshot.
    pub fn block_was_refused(&mut self, undisturbed: &Undisturbed) {
        let reading = Reading::now();
        let resident_bytes = reading.sample.resident_bytes;
        if resident_bytes / 9 > self.last_tight_bytes / 8 {
            let now = Conditions { reading, room: Room::now() };
            if self.launcher.launch_in_background(undisturbed, Order::Memory, false, &now) {
                self.last_tight_bytes = resident_bytes;
            }
        }
    }

    /// After the last snapshot.
    pub fn close(&mut self) {
        self.beacon.remove(self.launcher.folder());
    }
}
