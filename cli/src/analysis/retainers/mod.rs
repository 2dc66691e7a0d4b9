//! Which types and roots hold each type?

mod clusters;

use std::collections::BTreeMap;

pub use clusters::Clusters;
use clusters::{DEEPEST, Retainer, Source};
use heapsight_format::{Graph, Profile, Snapshot, TypeId};

use crate::heap::{Amount, Holding, steps};
use crate::view::Node;

/// A type or, beneath it, those of its blocks that are held alike for one more step towards the roots.
/// So a node's figures are always those of the type's blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retained {
    pub type_name: String,
    /// Roots and types, each with its field: `Arc<app::Session>.name`. They are empty for the type.
    pub holders: Vec<String>,
    pub clusters: usize,
}

/// A cluster, and the clusters that are so many steps above it.
type Climb = (usize, Vec<u32>);

/// The types that `admits` takes, each with up to `levels` of holders beneath it.
pub fn retainers(
    snapshot: &Snapshot,
    holding: &Holding,
    levels: usize,
    admits: impl Fn(&str) -> bool,
) -> Vec<Node<Retained>> {
    let clusters = Clusters::of(snapshot, holding);
    let names = clusters.all.iter().map(|cluster| {
        let name = |retainer| name(&snapshot.profile, holding.graph, &clusters, retainer);
        cluster.retainers.iter().map(name).collect()
    });
    let tree = Tree { clusters: &clusters, names: names.collect() };
    let mut types = BTreeMap::<TypeId, Vec<Climb>>::new();
    for (id, cluster) in clusters.all.iter().enumerate() {
        types.entry(cluster.type_id).or_default().push((id, vec![id as u32]));
    }
    let types = types.into_iter().map(|(id, climbs)| (snapshot.profile.type_name(id), climbs));
    let levels = levels.min(usize::from(DEEPEST) + 1);
    let node = |(name, climbs)| tree.node(name, Vec::new(), climbs, levels);
    types.filter(|(name, _)| admits(name)).map(node).collect()
}

struct Tree<'a> {
    clusters: &'a Clusters<'a>,
    /// By cluster, those of its retainers.
    names: Vec<Vec<String>>,
}

impl Tree<'_> {
    fn node(
        &self,
        type_name: &str,
        holders: Vec<&str>,
        climbs: Vec<Climb>,
        levels: usize,
    ) -> Node<Retained> {
        let mut live = Amount::default();
        climbs.iter().for_each(|&(id, _)| live += self.clusters.all[id].live);
        let name = if holders.is_empty() { type_name.into() } else { holders.join(", ") };
        let clusters = climbs.len();
        let mut groups = BTreeMap::<Vec<&str>, Vec<Climb>>::new();
        for (id, front) in climbs.into_iter().filter(|_| levels > 0) {
            let mut names =
                distinct(front.iter().flat_map(|&id| &self.names[id as usize]).map(String::as_str));
            if names.is_empty() && !front.is_empty() {
                names.push("(no root found)");
            }
            let retainers = front.iter().flat_map(|&id| &self.clusters.all[id as usize].retainers);
            let above = retainers.filter_map(|retainer| match retainer.source {
                Source::Cluster(id) => Some(id),
                _ => None,
            });
            if !names.is_empty() {
                groups.entry(names).or_default().push((id, distinct(above)));
            }
        }
        let child = |(holders, climbs)| self.node(type_name, holders, climbs, levels - 1);
        let holders = holders.into_iter().map(String::from).collect();
        let data = Retained { type_name: type_name.into(), holders, clusters };
        Node { name, figures: live.into(), data, children: groups.into_iter().map(child).collect() }
    }
}

fn name(profile: &Profile, graph: &Graph, clusters: &Clusters, retainer: &Retainer) -> String {
    let source = match retainer.source {
        Source::Root(name) => name,
        Source::Cluster(id) => profile.type_name(clusters.all[id as usize].type_id),
        Source::Type(id) => profile.type_name(id),
        Source::Runtime => "(its runtime)",
    };
    let guess = if retainer.is_guessed { " (guessed)" } else { "" };
    format!("{source}{}{guess}", steps(graph, retainer.field))
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}
