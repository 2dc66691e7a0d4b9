use heapsight_format::{EdgeKind, FieldId, Graph};

/// The steps from the start of a node to one of its pointers, such as `.entries[*].body`.
pub fn steps(graph: &Graph, field: Option<FieldId>) -> String {
    let ids = std::iter::successors(field, |id| graph.fields[id.index()].parent);
    let steps: Vec<_> = ids.map(|id| graph.fields[id.index()].step.as_str()).collect();
    steps.into_iter().rev().collect()
}

pub fn kind_name(kind: EdgeKind) -> &'static str {
    match kind {
        EdgeKind::Owning => "owning",
        EdgeKind::Shared => "shared",
        EdgeKind::Weak => "weak",
        EdgeKind::Borrowed => "borrowed",
        EdgeKind::Guessed => "guessed",
    }
}
