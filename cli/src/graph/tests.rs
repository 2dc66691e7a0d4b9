use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::{dominators::simple_fast, kosaraju_scc};
use petgraph::graph::DiGraph;

use super::*;

fn tree(count: u32, edges: &[(u32, u32)]) -> DominatorTree {
    let graph = Adjacency::new(count as usize, edges.iter().copied());
    DominatorTree::of(count as usize, 0, |node, visit| {
        graph.of(node).iter().copied().for_each(visit)
    })
}

/// Graphs of every density, with loops, repeated edges and nodes that node 0 does not reach.
fn random_graphs() -> impl Iterator<Item = (u32, Vec<(u32, u32)>)> {
    (0..1500).map(|seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.u32(1..40);
        let edges =
            (0..random.u32(..count * 3)).map(|_| (random.u32(..count), random.u32(..count)));
        (count, edges.chain([(0, count - 1)]).collect())
    })
}

#[test]
fn a_cycle_with_two_ways_in_belongs_to_the_fork() {
    let edges = [(0, 6), (6, 5), (6, 4), (5, 1), (4, 2), (4, 3), (1, 2), (2, 1), (2, 3), (3, 2)];
    let dominators: BTreeMap<_, _> = tree(7, &edges).pairs().collect();
    assert_eq!(dominators, [(1, 6), (2, 6), (3, 6), (4, 6), (5, 6), (6, 0)].into());
}

#[test]
fn dominators_agree_with_petgraph() {
    for (count, edges) in random_graphs() {
        let oracle = simple_fast(&DiGraph::<(), ()>::from_edges(&edges), 0.into());
        let dominator = |node: u32| Some(oracle.immediate_dominator(node.into())?.index() as u32);
        let expected: BTreeMap<_, _> =
            (0..count).filter_map(|n| Some((n, dominator(n)?))).collect();
        assert_eq!(tree(count, &edges).pairs().collect::<BTreeMap<_, _>>(), expected, "{edges:?}");
    }
}

#[test]
fn components_agree_with_petgraph() {
    for (count, edges) in random_graphs() {
        let found =
            Components::of(&Adjacency::new(count as usize, edges.iter().copied()), 0..count);
        let id = |node: u32| found.ids[node as usize];
        let ours = found.nodes.chunk_by(|&a, &b| id(a) == id(b));
        let ours: BTreeSet<BTreeSet<_>> = ours.map(|c| c.iter().copied().collect()).collect();
        let theirs = kosaraju_scc(&DiGraph::<(), ()>::from_edges(&edges)).into_iter();
        assert_eq!(ours, theirs.map(|c| c.iter().map(|n| n.index() as u32).collect()).collect());
        let position = |node| found.nodes.iter().position(|&other| other == node);
        assert!(edges.iter().all(|&(a, b)| id(a) == id(b) || position(a) < position(b)));
    }
}

/// An algorithm that is quadratic on these would take hours.
#[test]
fn long_lists_take_no_longer_than_their_length() {
    let length = 200_000;
    let forward = (1..length).map(|node| (node, node + 1));
    let doubly_linked = forward.clone().flat_map(|(a, b)| [(a, b), (b, a)]);
    let edges: Vec<_> = doubly_linked.chain([(0, 1), (0, length)]).collect();
    let found = tree(length + 1, &edges);
    assert!(found.pairs().all(|(_, dominator)| dominator == 0));
    assert_eq!(Order::of(found).knots[0].1.len(), length as usize);

    let table = 2 * length + 1;
    let payloads = (1..=length).flat_map(|node| [(node, length + node), (table, length + node)]);
    for starts in [[(0, 1), (0, table)], [(0, table), (0, 1)]] {
        let edges: Vec<_> = forward.clone().chain(payloads.clone()).chain(starts).collect();
        let found = tree(table + 1, &edges);
        assert!(
            found.pairs().all(|(node, above)| above == if node > length { 0 } else { node - 1 })
        );
        assert!(Order::of(found).knots.is_empty());
    }
}
