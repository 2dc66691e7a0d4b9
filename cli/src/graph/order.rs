use super::{Adjacency, Components, DominatorTree};

/// The nodes in an order in which each comes after all that can lead to it first.
///
/// So every edge points forward, or back to a dominator of its source, or to a member of a knot.
pub struct Order {
    pub nodes: Vec<u32>,
    /// Cycles with more than one way in, each with the position of its first member. Whatever leads
    /// into a knot from outside comes before that position.
    pub knots: Vec<(usize, Vec<u32>)>,
}

impl Order {
    /// Walks the tree from the top, and takes siblings in the order in which they lead to each other.
    pub fn of(tree: DominatorTree) -> Self {
        let count = tree.nodes.len();
        let Components { nodes: sorted, ids } =
            Components::of(&sibling_graph(&tree), (1..count as u32).rev());
        let DominatorTree { nodes, parents, .. } = tree;
        let children =
            Adjacency::new(count, sorted.iter().map(|&rank| (parents[rank as usize], rank)));
        drop((sorted, parents));

        let mut order = Self { nodes: Vec::with_capacity(count), knots: Vec::new() };
        // Each rank comes with the size of the knot that it is the first of.
        let mut pending = vec![(0, 1)];
        while let Some((rank, members)) = pending.pop() {
            if members > 1 {
                let others =
                    pending[pending.len() + 1 - members as usize..].iter().map(|next| next.0);
                let knot = others.chain([rank]).map(|rank: u32| nodes[rank as usize]);
                order.knots.push((order.nodes.len(), knot.collect()));
            }
            order.nodes.push(nodes[rank as usize]);
            let same = |a: &u32, b: &u32| ids[*a as usize] == ids[*b as usize];
            for component in children.of(rank).chunk_by(same).rev() {
                pending.extend(component[1..].iter().rev().map(|&member| (member, 1)));
                pending.push((component[0], component.len() as u32));
            }
        }
        order
    }
}

/// An edge from one sibling to another, wherever something that the first dominates points at the second.
fn sibling_graph(tree: &DominatorTree) -> Adjacency {
    let count = tree.nodes.len();
    let children =
        Adjacency::new(count, (1..count as u32).map(|rank| (tree.parents[rank as usize], rank)));
    let joins = Adjacency::new(count, tree.joins.iter().copied());
    let (mut edges, mut path) = (Vec::new(), Vec::new());
    let mut pending = vec![(0, 0)];
    while let Some((rank, depth)) = pending.pop() {
        path.truncate(depth as usize);
        path.push(rank);
        for &target in joins.of(rank) {
            // The target's dominator also dominates the source, and ranks rise along the path.
            let below = path.partition_point(|&above| above <= tree.parents[target as usize]);
            if path[below] != target {
                edges.push((path[below], target));
            }
        }
        pending.extend(children.of(rank).iter().map(|&child| (child, depth + 1u32)));
    }
    drop((children, joins));
    Adjacency::new(count, edges.iter().copied())
}
