use super::{Adjacency, NONE};

/// Strongly connected components: the largest sets of nodes that all reach each other.
pub struct Components {
    /// The members of a component are adjacent, and come before every node that they lead to.
    pub nodes: Vec<u32>,
    /// By node. Equal for the members of one component, and 0 for nodes that were not reached.
    pub ids: Vec<u32>,
}

impl Components {
    /// Finds the components that `starts` reach, by Gabow's path-based search.
    pub fn of(graph: &Adjacency, starts: impl Iterator<Item = u32>) -> Self {
        // While a node is open, its id is its height on `open`. Finished components count down from
        // the top, so an edge into one never looks like an edge back along the path.
        let mut ids = vec![0; graph.node_count()];
        let mut next_id = NONE;
        let (mut nodes, mut open, mut boundaries) = (Vec::new(), Vec::new(), Vec::new());
        let mut path: Vec<(u32, u32)> = Vec::new();
        for start in starts {
            if ids[start as usize] == 0 {
                path.push((start, 0));
            }
            while let Some((node, taken)) = path.pop() {
                if taken == 0 {
                    open.push(node);
                    ids[node as usize] = open.len() as u32;
                    boundaries.push(open.len() as u32);
                }
                if let Some(&target) = graph.of(node).get(taken as usize) {
                    path.push((node, taken + 1));
                    match ids[target as usize] {
                        0 => path.push((target, 0)),
                        height => while boundaries.pop_if(|last| *last > height).is_some() {},
                    }
                } else if let Some(height) = boundaries.pop_if(|last| *last == ids[node as usize]) {
                    for member in open.drain(height as usize - 1..).rev() {
                        ids[member as usize] = next_id;
                        nodes.push(member);
                    }
                    next_id -= 1;
                }
            }
        }
        nodes.reverse();
        Self { nodes, ids }
    }
}
