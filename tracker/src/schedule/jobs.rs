//! The frozen copies that work in the background. Nothing here allocates but `new`.

use std::time::Duration;

use crate::snapshot::Job;
use crate::sys::child::Child;

/// Each may come to hold a whole copy of the heap.
const MOST_AT_WORK: usize = 2;
/// Cancelled ones too: the kernel takes a while to clear them away.
const MOST_UNREAPED: usize = 8;

pub struct Jobs {
    /// Oldest first.
    jobs: Vec<Job>,
    /// The newest job, if that is a peak, with its live bytes.
    peak: Option<(Child, u64)>,
}

impl Jobs {
    pub fn new() -> Self {
        Self { jobs: Vec::with_capacity(MOST_UNREAPED), peak: None }
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn at_work(&self) -> impl DoubleEndedIterator<Item = &Job> {
        self.jobs.iter().filter(|job| !job.is_cancelled())
    }

    pub fn is_busy(&self) -> bool {
        self.at_work().next().is_some()
    }

    /// A peak that a newer snapshot could still replace does not count.
    pub fn is_busy_past_a_peak(&self) -> bool {
        self.at_work().any(|job| self.peak.is_none_or(|(child, _)| child != job.child))
    }

    pub fn has_room(&self) -> bool {
        self.at_work().count() < MOST_AT_WORK
    }

    pub fn push(&mut self, job: Job, peak_bytes: Option<u64>) {
        if self.jobs.len() == MOST_UNREAPED
            && let Some(index) = self.jobs.iter().position(Job::is_cancelled)
        {
            let child = self.jobs.remove(index).child;
            child.wait();
            child.reap();
        }
        self.peak = peak_bytes.map(|bytes| (job.child, bytes));
        self.jobs.push(job);
    }

    /// Makes way for a snapshot of this size: the snapshot of a lower peak is cancelled, if it is not too
    /// late for that, and that of a higher one starts. Returns whether one was cancelled.
    pub fn supersede_peak(&mut self, live_bytes: u64) -> bool {
        let is_lower = self.peak.is_some_and(|(_, peak_bytes)| peak_bytes <= live_bytes);
        let cancelled = is_lower && self.peak_job().is_some_and(Job::cancel);
        self.release_peak();
        cancelled
    }

    /// Lets the snapshot of a peak start, and no longer be replaced.
    pub fn release_peak(&mut self) {
        self.peak_job().into_iter().for_each(Job::release);
        self.peak = None;
    }

    fn peak_job(&self) -> Option<&Job> {
        self.jobs.last().filter(|job| self.peak.is_some_and(|(child, _)| child == job.child))
    }

    pub fn wait_for_all(&self) {
        self.jobs.iter().for_each(|job| job.child.wait());
    }

    /// Calls `ended` with each job that has, and its processor time.
    pub fn reap(&mut self, mut ended: impl FnMut(&Job, Duration)) {
        self.jobs.retain(|job| job.child.reap().map(|time| ended(job, time)).is_none());
    }
}
