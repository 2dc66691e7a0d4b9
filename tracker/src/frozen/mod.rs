//! Snapshots. The process is cloned, and the copy, in which nothing moves, reads itself and writes the
//! files. No thread of the program is stopped or signalled.
//!
//! `job` and `mailbox` run in the program, inside the allocator; the rest runs in the copy.

mod blocks;
mod contents;
mod job;
mod mailbox;
mod modules;
mod publish;
mod resident;
mod thinning;
mod work;

use std::path::Path;

use heapsight_format::{Measurement, Run, Sample};

pub use job::Job;

use crate::sys::child::Child;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order<'a> {
    Interval,
    Peak,
    /// Replies with the path of the file.
    Labelled(&'a str),
    /// Writes no file, and replies with one that has no blocks.
    Census,
    /// Replies with the lines to print.
    Exit,
}

/// All that the copy is told.
pub struct Brief<'a> {
    pub order: Order<'a>,
    pub number: u32,
    pub run: &'a Run,
    pub dir: &'a Path,
    pub max_disk: u64,
    pub contents: bool,
    pub timeline: &'a [Sample],
    pub measurements: &'a [Measurement],
    /// This snapshot's own point of the timeline.
    pub now: Sample,
    /// A copy that may still be writing the snapshot before this one.
    pub predecessor: Option<Child>,
}
