//! The opening of the summary: where resident memory is, and how it went over the run.

use heapsight_format::text::{Table, Weight, bytes, counted, percent, signed};
use heapsight_format::{Header, Sample, Totals, report};

const TIMELINE_COLUMNS: u64 = 48;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn resident(now: &Totals, before: Option<&Totals>) -> Table {
    let figures = |totals: &Totals| {
        let Totals { heap_bytes, slack_bytes, tracker_bytes, stack_bytes, file_bytes, .. } =
            *totals;
        let (outside, all) = (totals.outside_bytes(), totals.resident_bytes);
        [heap_bytes, slack_bytes, tracker_bytes, stack_bytes, file_bytes, outside, all]
    };
    let absent = now.counts.live_bytes.saturating_sub(now.heap_bytes);
    let heap = match absent > now.counts.live_bytes / 50 {
        true => format!("Live Rust heap, but for {} never written or swapped out", bytes(absent)),
        false => "Live Rust heap".into(),
    };
    let names = [
        &heap,
        "The allocator's slack: free memory, headers and rounding",
        "heapsight",
        "Stacks",
        "Code and mapped files",
        "The rest: C libraries, direct mmap and statics",
        "Total",
    ];
    let headings = &["Resident", "%", "Growth"][..2 + usize::from(before.is_some())];
    let mut table = Table::new(headings, &["Part of the process"]);
    let earlier = figures(before.unwrap_or(now));
    for ((size, then), name) in figures(now).into_iter().zip(earlier).zip(names) {
        let growth = signed(size as i64 - then as i64, bytes);
        let weight = if name == "Total" { Weight::Strong } else { Weight::Normal };
        table.push(
            weight,
            vec![bytes(size), percent(size, now.resident_bytes), growth],
            vec![name.into()],
        );
    }
    table
}

/// The totals of the run up to its last snapshot, and a bar chart of its course.
pub fn course(last: &Header, timeline: &[Sample]) -> Vec<String> {
    let counts = &last.totals.counts;
    let mut lines = vec![format!(
        "Up to {}, the run allocated {} in {}, and {} was still live.",
        report::which(last, None),
        bytes(counts.total_bytes),
        counted(counts.total_blocks, "block"),
        bytes(counts.live_bytes),
    )];
    let most_resident = timeline.iter().map(|it| it.resident_bytes).max().unwrap_or(0);
    let most_resident = most_resident.max(last.totals.resident_bytes);
    let chart = |name, figure, peak| {
        let bars =
            if timeline.len() < 4 { String::new() } else { bars(timeline, figure, peak) + "  " };
        format!("{name:10} {bars}peak {}", bytes(peak))
    };
    lines.push(chart("Live heap:", |it| it.live_bytes, counts.peak_bytes));
    lines.push(chart("Resident:", |it| it.resident_bytes, most_resident));
    lines
}

/// Each bar is the highest sample in its stretch of time, or else the last sample before it.
fn bars(timeline: &[Sample], figure: fn(&Sample) -> u64, peak: u64) -> String {
    let end_ms = timeline.last().map_or(0, |last| last.at.ms());
    let (mut samples, mut latest) = (timeline.iter().peekable(), 0);
    let bar = |column: u64| {
        let mut highest = None;
        while let Some(sample) =
            samples.next_if(|it| it.at.ms() <= end_ms * column / TIMELINE_COLUMNS)
        {
            latest = figure(sample);
            highest = highest.max(Some(latest));
        }
        let share = highest.unwrap_or(latest) as f64 / peak.max(1) as f64;
        BARS[((share * BARS.len() as f64) as usize).min(BARS.len() - 1)]
    };
    (1..=TIMELINE_COLUMNS).map(bar).collect()
}
