use super::Moment;

/// What a snapshot is of, and its totals: enough to choose among snapshots without opening them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    pub run: Run,
    /// Counts from 1 within the run.
    pub number: u32,
    pub trigger: Trigger,
    /// The label given to `heapsight::snapshot`.
    pub label: Option<String>,
    /// Blocks that are allocated after this snapshot are born at a later moment.
    pub taken: Moment,
    pub level: Level,
    pub totals: Totals,
    /// What this snapshot lacks and why, a sentence each.
    pub gaps: Vec<String>,
}

/// One process, from its start to its end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// The file name of the executable. Its arguments are the program's data, and are not kept.
    pub program: String,
    pub pid: u32,
    /// Microseconds from the Unix epoch to the start.
    pub started_us: u64,
}

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trigger {
    #[default]
    Interval,
    /// The heap began to fall from a new peak, so some value is half dropped.
    Peak,
    Request,
    Exit,
}

/// How much the program's build says about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Stripped,
    Symbols,
    LineTables,
    Full,
}

/// The figures of the whole process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub counts: Counts,
    /// Live bytes whose type is known.
    pub typed_bytes: u64,
    pub resident_bytes: u64,
    /// The part of `resident_bytes` that is heapsight's own.
    pub tracker_bytes: u64,
}

/// Blocks and requested bytes: live now, allocated since the start, and live when the heap was largest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub live_blocks: u64,
    pub live_bytes: u64,
    pub total_blocks: u64,
    pub total_bytes: u64,
    pub peak_blocks: u64,
    pub peak_bytes: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.live_blocks += other.live_blocks;
        self.live_bytes += other.live_bytes;
        self.total_blocks += other.total_blocks;
        self.total_bytes += other.total_bytes;
        self.peak_blocks += other.peak_blocks;
        self.peak_bytes += other.peak_bytes;
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |mut sum, counts| {
            sum += counts;
            sum
        })
    }
}
