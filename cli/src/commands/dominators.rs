use anyhow::{Result, bail};
use heapsight_format::census::Figures;
use heapsight_format::text::{Table, Weight, bytes, count, counted, percent, signed};
use serde::Serialize;
use serde_json::json;

use super::flags::{Flags, Found, all_if_zero};
use crate::analysis::dominators::{Held, tree};
use crate::heap::{Holders, Holding};
use crate::input::{Choice, graph_of};
use crate::output::Report;
use crate::output::fields::{Growth, Place};
use crate::view::{Line, Node, Sort, View};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,
    /// How many levels to show; 0 for all
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: usize,
}

#[derive(Default, Serialize)]
pub struct Row {
    depth: usize,
    path: String,
    r#type: Option<String>,
    count: u64,
    retained_blocks: u64,
    retained_bytes: u64,
    guessed_bytes: u64,
    shared_bytes: u64,
    live_blocks: u64,
    live_bytes: u64,
    #[serde(flatten)]
    growth: Option<Growth>,
    recursive: bool,
    holders: Vec<String>,
    await_site: Option<Place>,
}

pub fn report(args: &Args) -> Result<Report> {
    let view = args.flags.view(30, Sort::Bytes)?;
    if view.sort.is_historic() {
        bail!("only live blocks have holders: sort by bytes, count, name, average or growth");
    }
    let Found { now, before, mut report, header, .. } =
        args.flags.on_snapshot(&Choice::Largest, |snapshot| {
            let holding = Holding::of(graph_of(snapshot)?);
            Ok(tree(snapshot, &holding, &Holders::of(snapshot, &holding)))
        })?;
    let mut nodes = select(now, before, &view);
    Node::prune(&mut nodes, all_if_zero(args.depth));
    let (lines, counts) = (view.lines(&nodes), header.totals.counts);
    report.table(table(&lines, &view, counts.live_bytes));
    report.member(
        "total",
        json!({ "live_blocks": counts.live_blocks, "live_bytes": counts.live_bytes }),
    );
    report.rows(rows(&lines, &view));
    Ok(report)
}

/// The trees that the view asks for.
pub fn select(
    now: Vec<Node<Held>>,
    before: Option<Vec<Node<Held>>>,
    view: &View,
) -> Vec<Node<Held>> {
    let mut nodes = match before {
        Some(before) => Node::since(now, before, Held::forget),
        None => now,
    };
    Node::keep(&mut nodes, &|Node { data, .. }| {
        view.admits([&data.path].into_iter().chain(&data.type_name).chain(&data.sharers))
    });
    if view.filter.is_none() && view.top != usize::MAX {
        nodes.iter_mut().for_each(drop_mere_sharers);
    }
    nodes
}

/// Fields that retain nothing are named where their share is shown, and need no rows of their own.
fn drop_mere_sharers(node: &mut Node<Held>) {
    node.children.retain(|child| !child.figures.is_empty());
    node.children.iter_mut().for_each(drop_mere_sharers);
}

pub fn table(lines: &[Line<Held>], view: &View, whole_bytes: u64) -> Table {
    let headings = ["Retained", "%", "Blocks", "Growth", "± Blocks"];
    let headings = &headings[..if view.is_difference { 5 } else { 3 }];
    let mut table = Table::new(headings, &["Held as", "Type"]);
    for line in lines {
        let Figures { live_blocks, live_bytes, growth_blocks, growth_bytes, .. } = line.figures;
        let mut cells =
            vec![bytes(live_bytes), percent(live_bytes, whole_bytes), count(live_blocks)];
        cells.extend([signed(growth_bytes, bytes), signed(growth_blocks, count)]);
        let branch = &line.branch;
        match line.node {
            Some(node) => {
                let names = vec![format!("{branch}{}", node.data.label), remarks(node)];
                table.push(Weight::Normal, cells, names);
                let more = node.data.has_more_sharers.then_some("others");
                for sharer in node.data.sharers.iter().map(String::as_str).chain(more) {
                    table.push(Weight::Faint, vec![], vec![format!("{}by {sharer}", line.indent)]);
                }
            }
            None => {
                let name = format!("{branch}({} more)", count(line.rows as u64));
                table.push(Weight::Faint, cells, vec![name]);
            }
        }
    }
    table
}

pub fn rows<'a>(lines: &'a [Line<Held>], view: &'a View) -> impl Iterator<Item = Row> {
    lines.iter().filter_map(|line| {
        let held = &line.node?.data;
        Some(Row {
            depth: line.depth,
            path: held.path.clone(),
            r#type: held.type_name.clone(),
            count: held.count,
            retained_blocks: line.figures.live_blocks,
            retained_bytes: line.figures.live_bytes,
            guessed_bytes: held.guessed_bytes,
            shared_bytes: held.shared_bytes,
            live_blocks: held.own.blocks,
            live_bytes: held.own.bytes,
            growth: Growth::new(line.figures, view.is_difference),
            recursive: held.is_recursive,
            holders: held.sharers.clone(),
            await_site: held.waiting.as_ref().map(|(frame, _)| frame.into()),
        })
    })
}

/// The type, and whatever else a reader must know to read the row's figures rightly.
fn remarks(node: &Node<Held>) -> String {
    let held = &node.data;
    let mut what = held.type_name.clone().unwrap_or_default();
    if held.other_types > 0 {
        what += &format!(" and {}", counted(held.other_types as u64, "other type"));
    }
    if held.count > 1 {
        what += &format!(" × {}", count(held.count));
    }
    let mut remarks = vec![what];
    if held.is_recursive {
        remarks.push("recursive".into());
    }
    if let Some((frame, waiting)) = &held.waiting {
        let some = if *waiting < held.count { count(*waiting) + " " } else { String::new() };
        remarks.push(match (&frame.file, frame.line) {
            (Some(file), Some(line)) => format!("{some}waiting at {file}:{line}"),
            _ => format!("{some}waiting in {}", frame.function),
        });
    }
    let is_said_beneath =
        node.children.iter().any(|child| child.data.shared_bytes == held.shared_bytes);
    if held.shared_bytes > 0 && !is_said_beneath {
        remarks.push(format!("shares {} more", bytes(held.shared_bytes)));
    }
    // Beneath a guess, all is guessed.
    if held.guessed_bytes > 0 && !held.path.contains(" ~> ") {
        remarks.push(format!("{} guessed", percent(held.guessed_bytes, node.figures.live_bytes)));
    }
    remarks.retain(|remark| !remark.is_empty());
    remarks.join(", ")
}
