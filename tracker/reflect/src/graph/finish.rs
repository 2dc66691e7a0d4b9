//! Turns what the walk found into the snapshot's graph.

use std::cmp::Reverse;
use std::collections::HashMap;

use heapsight_format::{BlockId, Edge, Graph, Root, RootKind, TypeId, UnknownLayout};

use super::links::Rank;
use super::walk::Walk;

impl Walk<'_> {
    pub fn finish(mut self) -> Graph {
        let unknown =
            Root { kind: RootKind::Unknown, name: "(unknown holder)".into(), ..Root::default() };
        self.start_root(unknown, Rank::Certain);
        let (mut graph, mut planner, blocks) = (self.graph, self.planner, self.heap.len());
        graph.tasks = self.tasks.finish();
        keep_latest(&mut graph.lengths, |length| length.block);
        keep_latest(&mut graph.ref_counts, |count| count.block);
        keep_latest(&mut graph.tasks, |task| task.block);
        keep_distinct(&mut graph.held_as);
        keep_distinct(&mut graph.views);

        let mut layouts: HashMap<TypeId, u64> = HashMap::new();
        for (ty, count) in self.unknown_layouts.into_values() {
            *layouts.entry(planner.names.known(&ty.spelled())).or_default() += count;
        }
        graph
            .unknown_layouts
            .extend(layouts.into_iter().map(|(type_id, count)| UnknownLayout { type_id, count }));
        graph.unknown_layouts.sort_by_key(|layout| (Reverse(layout.count), layout.type_id));

        // A link is as large as an edge, so the edges take the links' memory over.
        let mut links = self.links.finish(&graph.ref_counts, &self.supposed_counts, self.at.node);
        links.sort_unstable_by_key(|link| u64::from(link.source) << 32 | u64::from(link.target.0));
        let mut first_edges = Vec::with_capacity(blocks + graph.roots.len() + 1);
        let edges = links.into_iter().enumerate().map(|(index, link)| {
            first_edges.resize(link.source as usize + 1, index as u32);
            let field = link.field.map(|step| planner.steps.field(step, &mut planner.names));
            Edge { target: link.target, kind: link.kind.of_edge(), field }
        });
        graph.edges = edges.collect();
        first_edges.resize(blocks + graph.roots.len() + 1, graph.edges.len() as u32);

        // Most roots are left with no edge.
        let mut ranges = first_edges.split_off(blocks + 1).into_iter();
        graph.roots.retain(|_| {
            let end = ranges.next().filter(|end| Some(end) != first_edges.last());
            first_edges.extend(end);
            end.is_some()
        });
        Graph { first_edges, fields: planner.steps.fields, ..graph }
    }
}

/// Sorts facts by block. Of a block that was read twice, the later reading is the better.
fn keep_latest<T>(facts: &mut Vec<T>, block: impl Fn(&T) -> BlockId) {
    let mut seen = vec![false; facts.iter().map(|fact| block(fact).index() + 1).max().unwrap_or(0)];
    facts.reverse();
    facts.retain(|fact| !std::mem::replace(&mut seen[block(fact).index()], true));
    // A stable sort would take half as much memory again.
    facts.sort_unstable_by_key(block);
}

fn keep_distinct<T: Ord>(facts: &mut Vec<T>) {
    facts.sort_unstable();
    facts.dedup();
}
