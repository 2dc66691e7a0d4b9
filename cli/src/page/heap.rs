use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use heapsight_format::{Header, Snapshot};
use serde_json::Value;

use super::{blocks, overview, reports};
use crate::analysis::dominators::{Held, tree};
use crate::analysis::object::Navigator;
use crate::heap::{Holders, Holding};
use crate::input::{Run, Source, graph_of};
use crate::view::Node;

/// An open snapshot. What its answers have in common is worked out when the first one needs it.
pub struct Heap<'a> {
    pub(super) subject: &'a Subject,
    pub(super) snapshot: &'a Snapshot,
    holding: OnceLock<Holding<'a>>,
    holders: OnceLock<Holders<'a>>,
    tree: OnceLock<Vec<Node<Held>>>,
    navigator: OnceLock<Navigator>,
}

/// What the page is about.
pub struct Subject {
    pub run: Run,
    pub source: Source,
    /// Whether the user chose the snapshot. Otherwise the suspects are those of the whole run.
    pub is_named: bool,
}

const REPORTS: [&str; 14] = [
    "overview",
    "suspects",
    "dominators",
    "types",
    "sites",
    "stacks/live",
    "stacks/peak",
    "stacks/total",
    "hierarchy/module",
    "hierarchy/generic",
    "hierarchy/trait",
    "tasks",
    "pages",
    "roots",
];

impl<'a> Heap<'a> {
    pub fn new(subject: &'a Subject, snapshot: &'a Snapshot) -> Self {
        let (holding, holders, tree, navigator) = Default::default();
        Self { subject, snapshot, holding, holders, tree, navigator }
    }

    /// The questions that are about no single block, the most pressing first.
    pub fn reports(&self) -> Vec<String> {
        let comparison = self.neighbour().map(|other| format!("compare/{}", other.number));
        REPORTS.map(String::from).into_iter().chain(comparison).collect()
    }

    /// Each list in the answer has up to `most` rows, and then one that sums up the rest.
    pub(super) fn report(&self, name: &str, most: usize) -> Result<Value> {
        match name.split_once('/').unwrap_or((name, "")) {
            ("overview", "") => Ok(overview::overview(self, most)),
            ("suspects", "") => overview::suspects(self, most),
            ("dominators", "") => reports::dominators(self, most),
            ("roots", "") => reports::roots(self, most),
            ("types", "") => Ok(reports::types(self, most)),
            ("sites", "") => Ok(reports::sites(self, most)),
            ("stacks", figure) => reports::stacks(self, figure, most),
            ("hierarchy", by) => reports::hierarchy(self, by, most),
            ("tasks", "") => reports::tasks(self, most),
            ("pages", "") => Ok(reports::pages(self, most)),
            ("compare", number) => reports::compare(self, number, most),
            _ => bail!("there is no report `{name}`"),
        }
    }

    /// None if the question is not about blocks.
    pub(super) fn about_blocks(&self, name: &str, query: &blocks::Query) -> Option<Result<Value>> {
        match name {
            "blocks" => Some(blocks::list(self, query)),
            "block" => Some(blocks::one(self, query)),
            _ => None,
        }
    }

    /// The snapshot to compare with: the one before, or else the one after.
    pub(super) fn neighbour(&self) -> Option<&'a Header> {
        let mut headers = self.subject.run.snapshots.iter().map(|(_, header)| header);
        let own = self.snapshot.header.number;
        headers.clone().rfind(|it| it.number < own).or_else(|| headers.find(|it| it.number > own))
    }

    pub(super) fn holding(&self) -> Result<&Holding<'a>> {
        let graph = graph_of(self.snapshot)?;
        Ok(self.holding.get_or_init(|| Holding::of(graph)))
    }

    pub(super) fn holders(&self) -> Result<&Holders<'a>> {
        let holding = self.holding()?;
        Ok(self.holders.get_or_init(|| Holders::of(self.snapshot, holding)))
    }

    pub(super) fn tree(&self) -> Result<&[Node<Held>]> {
        let (holding, holders) = (self.holding()?, self.holders()?);
        Ok(self.tree.get_or_init(|| tree(self.snapshot, holding, holders)))
    }

    pub(super) fn navigator(&self) -> Result<&Navigator> {
        let holding = self.holding()?;
        Ok(self.navigator.get_or_init(|| Navigator::of(self.snapshot, holding)))
    }
}

impl Subject {
    /// The snapshot of the run that has this number.
    pub(super) fn numbered(&self, number: &str) -> Result<Source> {
        let mut snapshots = self.run.snapshots.iter();
        let found = snapshots.find(|(_, header)| number.parse() == Ok(header.number));
        let (path, _) = found.with_context(|| format!("the run has no snapshot {number}"))?;
        Ok(self.run.source(path))
    }
}
