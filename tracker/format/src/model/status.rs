use super::{Counts, Run, Sample};

/// What a running process says of itself every second, without taking a snapshot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub run: Run,
    pub now: Sample,
    /// Without `peak_blocks`.
    pub counts: Counts,
    /// Of the newest snapshot, which may not be written yet.
    pub last_number: u32,
    /// Of the last snapshot that was asked for from outside, or 0.
    pub asked_number: u32,
    /// Whether some snapshot is still being written.
    pub busy: bool,
    pub timeline: Vec<Sample>,
    /// By `SiteId`. Empty unless they have just been asked for.
    pub sites: Vec<Counts>,
}
