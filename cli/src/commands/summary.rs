use anyhow::Result;
use heapsight_format::census::Figures;
use heapsight_format::text::{bytes, count, percent};
use heapsight_format::{Census, Header, Snapshot, report};
use serde::Serialize;

use super::flags::{Flags, Found};
use super::{dominators, sites, types};
use crate::analysis;
use crate::analysis::coverage::{Coverage, coverage};
use crate::analysis::dominators::Held;
use crate::analysis::sites::SiteRow;
use crate::heap::{Holders, Holding};
use crate::input::Choice;
use crate::output::Report;
use crate::output::fields::Counts;
use crate::view::{Node, Sort, View};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,
}

/// A little of each analysis.
struct Overview {
    census: Census,
    sites: Vec<SiteRow>,
    holders: Vec<Node<Held>>,
    /// None without a graph.
    coverage: Option<Coverage>,
    unknown_layouts: Vec<UnknownLayout>,
}

#[derive(Serialize)]
struct Total {
    #[serde(flatten)]
    counts: Counts,
    peak_blocks: u64,
    typed_bytes: u64,
    #[serde(flatten)]
    coverage: Option<Coverage>,
    resident_bytes: u64,
    tracker_bytes: u64,
}

#[derive(Serialize)]
struct UnknownLayout {
    r#type: String,
    count: u64,
}

const LAYOUTS_NAMED: usize = 3;

pub fn report(args: &Args) -> Result<Report> {
    let view = args.flags.view(8, Sort::Bytes)?;
    let mut found = args.flags.on_snapshot(&Choice::Largest, |snapshot| Ok(overview(snapshot)))?;
    found.suggest(if found.now.coverage.is_some() { "dominators" } else { "types" });
    let Found { now, before, mut report, header, .. } = found;
    report.lines(facts(&header, &now));

    let totals = header.totals;
    let mut figures = Figures::from(totals.counts);
    let (census, sites, earlier_holders) = match before {
        Some(before) => {
            figures = figures.since(before.census.total());
            let sites = analysis::sites::since(now.sites, before.sites, 1);
            (now.census.since(&before.census), sites, before.coverage.map(|_| before.holders))
        }
        None => (now.census, now.sites, None),
    };
    let census = analysis::types::arrange(census, &view, false);
    report.table(census.table(view.top, 1, view.sort.is_historic()));
    report.rows(types::rows(&census, &view, 1));

    // The types above say what is live, so the sites say what is allocated and freed again.
    let busiest = View { sort: args.flags.view(0, Sort::TotalBytes)?.sort, ..view.clone() };
    report.table(sites::table(&sites::arrange(sites, &busiest, 1), &busiest, 1));

    if now.coverage.is_some() && earlier_holders.is_some() == view.is_difference {
        let nodes = dominators::select(now.holders, earlier_holders, &view);
        let lines = view.lines(&nodes);
        report.table(dominators::table(&lines, &view, header.totals.counts.live_bytes));
        report.member("dominators", Vec::from_iter(dominators::rows(&lines, &view)));
    }

    let total = Total {
        counts: Counts::new(figures, view.is_difference),
        peak_blocks: totals.counts.peak_blocks,
        typed_bytes: totals.typed_bytes,
        coverage: now.coverage,
        resident_bytes: totals.resident_bytes,
        tracker_bytes: totals.tracker_bytes,
    };
    report.member("total", total);
    report.member("unknown_layouts", now.unknown_layouts);
    Ok(report)
}

fn overview(snapshot: &Snapshot) -> Overview {
    let Snapshot { header, profile, blocks, graph, .. } = snapshot;
    let holding = graph.as_ref().map(Holding::of);
    let holders = holding.as_ref().map(|holding| {
        analysis::dominators::tree(snapshot, holding, &Holders::of(snapshot, holding))
    });
    let layouts = graph.iter().flat_map(|graph| &graph.unknown_layouts).map(|layout| {
        UnknownLayout { r#type: profile.type_name(layout.type_id).into(), count: layout.count }
    });
    Overview {
        census: Census::with_freed(header, profile, 1),
        sites: analysis::sites::sites(profile, 1),
        holders: holders.unwrap_or_default(),
        coverage: holding.map(|holding| coverage(blocks, &holding)),
        unknown_layouts: layouts.collect(),
    }
}

fn facts(header: &Header, overview: &Overview) -> Vec<String> {
    let mut lines = vec![report::totals(header)];
    let share = |part| percent(part, header.totals.counts.live_bytes);
    if let Some(Coverage { named_bytes, guessed_bytes, unreached_bytes }) = overview.coverage {
        lines.push(format!(
            "Of the live bytes, {} are typed, {} have a named path, {} a guessed one, and {} ({}) no root.",
            share(header.totals.typed_bytes),
            share(named_bytes),
            share(guessed_bytes),
            share(unreached_bytes),
            bytes(unreached_bytes),
        ));
    }
    if !overview.unknown_layouts.is_empty() {
        let layouts = overview.unknown_layouts.iter().take(LAYOUTS_NAMED);
        let named: Vec<_> = layouts.map(|l| format!("{} × {}", l.r#type, count(l.count))).collect();
        let more = match overview.unknown_layouts.len() - named.len() {
            0 => String::new(),
            more => format!(" and {} more", count(more as u64)),
        };
        lines.push(format!("Layouts not recognised, and so scanned: {}{more}.", named.join(", ")));
    }
    lines
}
