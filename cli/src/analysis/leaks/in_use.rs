//! Which blocks are no leaks. That is more than the roots retain.

use std::collections::VecDeque;

use heapsight_format::{BlockId, Edge, EdgeKind, Graph, Origin, Profile, RootKind, Site, Snapshot};

use crate::heap::{Amount, Holding, Reach, ref_count};

pub(super) struct InUse {
    /// By block.
    pub marks: Vec<bool>,
    pub borrowed: Amount,
    pub by_design: Amount,
    /// The blocks whose counts prove a holder that was not found.
    pub unexplained: Vec<BlockId>,
}

/// Code that keeps its own state where no scan looks: in C's memory, in the kernel, or as integers.
const RUNTIMES: &[&str] = &[
    "std::rt::",
    "std::sys::",
    "std::thread::",
    "std::io::stdio::",
    "std::backtrace_rs::",
    "tokio::runtime::blocking::pool::",
    "tokio::runtime::builder::",
    "tokio::runtime::driver::",
    "tokio::runtime::io::",
    "tokio::runtime::park::ParkThread",
    "tokio::runtime::scheduler::multi_thread::",
    "tokio::runtime::time::",
    "tokio::signal::",
    "parking_lot_core::",
];
/// Parts of those into which the user's code may be inlined, so that it has no frame of its own.
const CALLS_THE_USER: &[&str] =
    &["std::sys::backtrace::", "std::thread::local::", "std::thread::scoped::"];

impl InUse {
    pub fn of(snapshot: &Snapshot, holding: &Holding) -> Self {
        let (graph, blocks) = (holding.graph, &snapshot.blocks);
        let roots = (graph.block_count() as u32..).zip(&graph.roots);
        let (unknown, known): (Vec<_>, Vec<_>) =
            roots.partition(|(_, root)| root.kind == RootKind::Unknown);
        let unknown = unknown.iter().flat_map(|&(node, _)| graph.edges_of(node as usize));
        let unexplained: Vec<_> = unknown.map(|edge| edge.target).collect();

        let mut marks = vec![false; blocks.len()];
        let tasks = holding.unfinished_tasks().map(|task| task.block.0);
        spread(snapshot, graph, &mut marks, known.iter().map(|&(node, _)| node).chain(tasks));
        let mut borrowed = Amount::default();
        for ((&is_used, &reach), &bytes) in marks.iter().zip(&holding.reach).zip(&blocks.sizes) {
            if is_used && reach == Reach::Unreached {
                borrowed += Amount { blocks: 1, bytes };
            }
        }

        let mut verdicts = vec![None; snapshot.profile.sites.len()];
        let starts = unexplained.iter().map(|block| block.0).chain(holding.orphans.iter().copied());
        let kept = starts.filter(|&block| {
            let site = blocks.sites[block as usize].index();
            *verdicts[site]
                .get_or_insert_with(|| is_runtime(&snapshot.profile, &snapshot.profile.sites[site]))
        });
        let by_design = spread(snapshot, graph, &mut marks, kept);
        Self { marks, borrowed, by_design, unexplained }
    }
}

/// Marks the nodes and all that they use, and returns what was not marked before.
fn spread(
    snapshot: &Snapshot,
    graph: &Graph,
    marks: &mut [bool],
    starts: impl Iterator<Item = u32>,
) -> Amount {
    let mut is_new =
        |node: u32| marks.get_mut(node as usize).is_none_or(|mark| !std::mem::replace(mark, true));
    let mut pending: VecDeque<_> = starts.filter(|&node| is_new(node)).collect();
    let mut marked = Amount::default();
    while let Some(node) = pending.pop_front() {
        if let Some(&bytes) = snapshot.blocks.sizes.get(node as usize) {
            marked += Amount { blocks: 1, bytes };
        }
        let edges = graph.edges_of(node as usize).iter().filter(|edge| uses(graph, edge));
        pending.extend(edges.map(|edge| edge.target.0).filter(|&node| is_new(node)));
    }
    marked
}

/// A `Weak` keeps the block of a value that is gone, and a waker has a share in the strong count.
/// Only a `Weak` to a living value explains nothing.
#[inline]
fn uses(graph: &Graph, edge: &Edge) -> bool {
    edge.kind != EdgeKind::Weak
        || ref_count(graph, edge.target).is_none_or(|count| count.strong == 0 || count.weak == 0)
}

/// Whether a runtime allocated here for itself, and not code that it called.
fn is_runtime(profile: &Profile, site: &Site) -> bool {
    let mut verdicts = profile.frames_of(site).filter_map(|frame| {
        let function = frame.function.trim_start_matches('<');
        let is_in = |modules: &[&str]| modules.iter().any(|module| function.starts_with(module));
        (is_in(RUNTIMES) || frame.origin != Origin::Std)
            .then(|| is_in(RUNTIMES) && !is_in(CALLS_THE_USER))
    });
    verdicts.next().unwrap_or(false)
}
