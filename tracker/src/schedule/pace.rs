//! How often automatic snapshots may come.

use std::time::Duration;

/// A smaller heap is std's own buffers.
const SMALLEST_PEAK: u64 = 4 << 10;

/// After a clone, the first write to each page faults. That comes to about ten times the clone itself.
const COST_PER_PAUSE: u32 = 10;
const FREE_ALLOWANCE: Duration = Duration::from_millis(10);
/// Snapshots of peaks are frequent until they have cost one part in this many of the run.
const SHARE_OF_RUN: u64 = 50;

pub struct Pace {
    interval: Option<Duration>,
    pub interval_due_ms: u64,
    /// The largest live heap that has a snapshot.
    captured_bytes: u64,
    spent: Duration,
}

impl Pace {
    pub fn new(interval: Option<Duration>, now_ms: u64) -> Self {
        let mut pace =
            Self { interval, interval_due_ms: u64::MAX, captured_bytes: 0, spent: Duration::ZERO };
        pace.restart_interval(now_ms);
        pace
    }

    pub fn restart_interval(&mut self, now_ms: u64) {
        if let Some(interval) = self.interval {
            self.interval_due_ms =
                now_ms.saturating_add(interval.as_millis().try_into().unwrap_or(u64::MAX));
        }
    }

    pub fn charge(&mut self, pause: Duration) {
        self.spent += pause * COST_PER_PAUSE;
    }

    pub fn note_captured(&mut self, live_bytes: u64) {
        self.captured_bytes = self.captured_bytes.max(live_bytes);
    }

    /// How high a peak must be to get a snapshot: 2% above the last while that is cheap, and else 12.5%.
    pub fn wanted_peak(&self, now_ms: u64) -> u64 {
        let cheap = self.spent <= FREE_ALLOWANCE + Duration::from_millis(now_ms / SHARE_OF_RUN);
        (self.captured_bytes + self.captured_bytes / if cheap { 50 } else { 8 }).max(SMALLEST_PEAK)
    }
}
