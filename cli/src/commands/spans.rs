use anyhow::{Result, bail};
use heapsight_format::census::{Columns, Figures};
use heapsight_format::text::{Table, Weight, bytes, shell_word};
use heapsight_format::{Header, Profile};
use regex::Regex;
use serde::Serialize;

use super::flags::{Flags, Found, all_if_zero};
use super::live;
use crate::analysis::spans::{narrow, tree};
use crate::input::Choice;
use crate::output::Report;
use crate::output::fields::Counts;
use crate::view::{Node, Sort};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,
    /// How many levels to show; 0 for all
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: usize,
}

/// The flag that narrows another report to some spans.
#[derive(clap::Args)]
pub struct Within {
    /// Count only what was allocated in the spans in whose names this is found, or beneath them
    #[arg(long, value_name = "REGEX")]
    span: Option<Regex>,
}

#[derive(Default, Serialize)]
struct Row {
    depth: usize,
    span: String,
    path: String,
    #[serde(flatten)]
    counts: Counts,
    own_live_bytes: u64,
    own_total_bytes: u64,
}

const NO_SPANS: &str = "The run has no spans: add `heapsight::layer()`, of the feature `tracing`, \
    to the program's subscriber.";

pub fn report(args: &Args) -> Result<Report> {
    let view = args.flags.view(40, Sort::Bytes)?;
    let mut found = args.flags.on_profile(&Choice::Last, |_, profile| tree(profile))?;
    let total =
        live::sum(&found.now).since(found.before.as_deref().map(live::sum).unwrap_or_default());
    // The first is what no span has.
    match found.now[1..].iter().max_by_key(|node| view.sort.key(&node.figures)) {
        Some(largest) => {
            let pattern = shell_word(regex::escape(&largest.name).as_bytes());
            found.suggest(&format!("sites --span={pattern}"));
        }
        None => found.report.notes([NO_SPANS.into()]),
    }
    let Found { now, before, mut report, .. } = found;
    let mut nodes = live::changes(now, before, |own| *own = Figures::default());
    Node::keep(&mut nodes, &|node| view.admits([&node.name]));
    Node::prune(&mut nodes, all_if_zero(args.depth));

    let columns =
        Columns { whole_bytes: total.live_bytes, growth: view.is_difference, history: true };
    let mut table = Table::new(&[columns.headings(), vec!["Own live"]].concat(), &["Span"]);
    let (mut rows, mut path) = (Vec::new(), Vec::new());
    for line in view.lines(&nodes) {
        let mut cells = columns.cells(line.figures);
        let Some(node) = line.node else {
            table.push(Weight::Faint, cells, vec![live::more(&line)]);
            continue;
        };
        cells.push(bytes(node.data.live_bytes));
        table.push(Weight::Normal, cells, vec![line.branch + &node.name]);
        path.truncate(line.depth);
        path.push(node.name.as_str());
        rows.push(Row {
            depth: line.depth,
            span: node.name.clone(),
            path: path.join(" > "),
            counts: Counts::new(node.figures, view.is_difference),
            own_live_bytes: node.data.live_bytes,
            own_total_bytes: node.data.total_bytes,
        });
    }
    table.push(Weight::Strong, columns.cells(total), vec!["Total".into()]);
    report.table(table);
    report.member("total", Counts::new(total, view.is_difference));
    report.rows(rows);
    Ok(report)
}

impl Within {
    /// As [`Flags::on_profile`], on what these spans allocated.
    pub fn on_profile<T>(
        &self,
        flags: &Flags,
        default: &Choice,
        analyse: impl Fn(&Header, &Profile) -> T,
    ) -> Result<Found<T>> {
        let Some(name) = &self.span else { return flags.on_profile(default, analyse) };
        let mut found = flags.on_profile(default, |header, profile| {
            let mut profile = profile.clone();
            narrow(&mut profile, name);
            analyse(header, &profile)
        })?;
        let spans = found.source.profile()?.1.spans;
        let number = found.header.number;
        if spans.is_empty() {
            bail!("no span matches `{name}` in snapshot {number}. {NO_SPANS}");
        } else if !spans.iter().any(|span| name.is_match(&span.name)) {
            bail!("no span matches `{name}` in snapshot {number}; `heapsight spans` lists them");
        }
        found
            .report
            .notes([format!("Only what was allocated within the spans that match `{name}`.")]);
        Ok(found)
    }
}
