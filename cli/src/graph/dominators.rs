//! Lengauer and Tarjan's simple algorithm, which takes O(m log n) on any shape. The alternatives that
//! are shorter go quadratic on doubly linked lists, or on lists whose items are also in a table.

use std::collections::BinaryHeap;
use std::ops::AddAssign;

use super::NONE;

/// Which node lies on every path from the start to which.
///
/// Inside, a node is known by its rank in a depth-first search. A dominator ranks before all that it
/// dominates, and neighbours in the graph tend to be neighbours in memory.
pub struct DominatorTree {
    /// By rank. The start is first.
    pub(super) nodes: Vec<u32>,
    /// By rank, the rank of the immediate dominator. The start has itself.
    pub(super) parents: Vec<u32>,
    /// The `(source, target)` ranks of every edge that does not come from its target's dominator.
    pub(super) joins: Vec<(u32, u32)>,
}

impl DominatorTree {
    /// `successors` calls its second argument with each node that its first has an edge to.
    pub fn of(
        node_count: usize,
        start: u32,
        successors: impl Fn(u32, &mut dyn FnMut(u32)),
    ) -> Self {
        let Search { nodes, parents, mut other_edges } = Search::run(node_count, start, successors);
        other_edges.sort_unstable_by_key(|&(_, target)| target);
        let (parents, mut joins) = immediate_dominators(parents, &other_edges);
        joins.extend(other_edges);
        joins.retain(|&(source, target)| source != parents[target as usize]);
        Self { nodes, parents, joins }
    }

    /// Each node that the start reaches, with its immediate dominator, which came earlier. So a pass
    /// in reverse can sum up what each node retains.
    pub fn pairs(&self) -> impl DoubleEndedIterator<Item = (u32, u32)> {
        let dominators = self.parents.iter().map(|&rank| self.nodes[rank as usize]);
        self.nodes.iter().copied().zip(dominators).skip(1)
    }

    /// Each node that the start reaches, with the sum of `own` over all that it dominates and itself.
    pub fn sums<T: Copy + AddAssign>(
        &self,
        own: impl Fn(u32) -> T,
    ) -> impl Iterator<Item = (u32, T)> {
        let mut sums: Vec<_> = self.nodes.iter().map(|&node| own(node)).collect();
        for (rank, &parent) in self.parents.iter().enumerate().skip(1).rev() {
            let sum = sums[rank];
            sums[parent as usize] += sum;
        }
        self.nodes.iter().copied().zip(sums)
    }
}

/// A depth-first search. All but `nodes` is in ranks.
struct Search {
    nodes: Vec<u32>,
    parents: Vec<u32>,
    /// The edges that the search did not follow. In a heap, these are few.
    other_edges: Vec<(u32, u32)>,
}

impl Search {
    fn run(node_count: usize, start: u32, successors: impl Fn(u32, &mut dyn FnMut(u32))) -> Self {
        let mut ranks = vec![NONE; node_count];
        let (mut nodes, mut parents) =
            (Vec::with_capacity(node_count), Vec::with_capacity(node_count));
        let mut other_edges = Vec::new();
        let mut pending = vec![(0, start)];
        while let Some((source, node)) = pending.pop() {
            if ranks[node as usize] != NONE {
                other_edges.push((source, ranks[node as usize]));
                continue;
            }
            let rank = nodes.len() as u32;
            ranks[node as usize] = rank;
            nodes.push(node);
            parents.push(source);
            successors(node, &mut |target| pending.push((rank, target)));
        }
        Self { nodes, parents, other_edges }
    }
}

/// Also returns the edges of the search that may not come from their target's dominator.
fn immediate_dominators(
    parents: Vec<u32>,
    other_edges: &[(u32, u32)],
) -> (Vec<u32>, Vec<(u32, u32)>) {
    let count = parents.len() as u32;
    let mut dominators = parents.clone();
    let mut forest = Forest {
        semis: parents.clone(),
        best: (0..count).collect(),
        ancestors: parents,
        path: Vec::new(),
    };
    let mut other_edges = other_edges.iter().rev().peekable();
    // Nodes that wait until their semidominator's turn. One whose semidominator is its parent is
    // dominated by it, and need not wait.
    let mut waiting = BinaryHeap::new();
    let mut bypassed = Vec::new();
    for rank in (0..count).rev() {
        while let Some(&(semi, node)) = waiting.peek().filter(|&&(semi, _)| semi == rank) {
            waiting.pop();
            let best = forest.lowest_on_path(node, rank);
            dominators[node as usize] =
                if forest.semis[best as usize] < semi { best } else { semi };
        }
        let parent = forest.ancestors[rank as usize];
        let mut semi = parent;
        while let Some(&(source, _)) = other_edges.next_if(|&&(_, target)| target == rank) {
            semi = semi.min(source);
            if source > rank {
                let best = forest.lowest_on_path(source, rank);
                semi = semi.min(forest.semis[best as usize]);
            }
        }
        forest.semis[rank as usize] = semi;
        if semi != parent {
            waiting.push((semi, rank));
            bypassed.push((parent, rank));
        }
    }
    for &(_, node) in bypassed.iter().rev() {
        let found = dominators[node as usize];
        if found != forest.semis[node as usize] {
            dominators[node as usize] = dominators[found as usize];
        }
    }
    (dominators, bypassed)
}

/// The search tree below the current rank, with compressed paths.
struct Forest {
    ancestors: Vec<u32>,
    semis: Vec<u32>,
    /// The node with the lowest semidominator on the way up to, and without, the ancestor.
    best: Vec<u32>,
    path: Vec<u32>,
}

impl Forest {
    /// Of `node` and its ancestors that rank after `current`, the one with the lowest semidominator.
    fn lowest_on_path(&mut self, node: u32, current: u32) -> u32 {
        let mut above = node as usize;
        while self.ancestors[above] > current {
            self.path.push(above as u32);
            above = self.ancestors[above] as usize;
        }
        while let Some(below) = self.path.pop() {
            let below = below as usize;
            if self.semis[self.best[above] as usize] < self.semis[self.best[below] as usize] {
                self.best[below] = self.best[above];
            }
            self.ancestors[below] = self.ancestors[above];
            above = below;
        }
        self.best[node as usize]
    }
}
