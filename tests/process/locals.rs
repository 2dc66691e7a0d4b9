//! Variables of threads other than the one that takes the snapshot.

use heapsight_format::{EdgeKind, RootKind};

use crate::support::{Build, Program};

#[test]
fn the_future_that_main_blocks_on_owns_its_variables() {
    for build in [Build::Dev, Build::Debug] {
        for runtime in ["multi", "current"] {
            let snapshot = Program::new("parked", build).arg(runtime).run().labelled("parked");
            let graph = snapshot.graph.unwrap();
            let mut roots = graph.roots.iter().zip(graph.block_count()..);
            let found = roots.find(|(root, _)| root.name == "parked::serve");
            let (root, node) = found.unwrap_or_else(|| panic!("{build:?} {runtime}"));
            assert_eq!(root.kind, RootKind::Local);
            let owned = graph.edges_of(node).iter().filter(|edge| edge.kind == EdgeKind::Owning);
            let mut steps = owned.filter_map(|edge| Some(&graph.fields[edge.field?.index()].step));
            assert!(steps.any(|step| step.ends_with("sessions")), "{build:?} {runtime}");
        }
    }
}
