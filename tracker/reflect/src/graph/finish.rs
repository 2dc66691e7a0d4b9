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

        // A counting sort by source, which leaves each entry at the start of its node's edges.
        let links = self.links.finish(&graph.ref_counts, &self.supposed_counts, self.at.node);
        let mut first_edges = vec![0; blocks + graph.roots.len() + 1];
        links.iter().for_each(|link| first_edges[link.source as usize] += 1);
        let mut total = 0;
        for end in &mut first_edges {
            total += *end;
            *end = total;
        }
        graph.edges = vec![Edge::default(); links.len()];
        for link in links.into_iter().rev() {
            let field = link.field.map(|step| planner.steps.field(step, &mut planner.names));
            let first = &mut first_edges[link.source as usize];
            *first -= 1;
            graph.edges[*first as usize] =
                Edge { target: link.target, kind: link.kind.of_edge(), field };
        }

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
    facts.reverse();
    facts.sort_by_key(&block);
    facts.dedup_by_key(|fact| block(fact));
}

fn keep_distinct<T: Ord>(facts: &mut Vec<T>) {
    facts.sort_unstable();
    facts.dedup();
}
