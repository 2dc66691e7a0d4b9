//! The times, and the Markdown table of their ratios.

use std::collections::HashMap;

use crate::tool::Tool;

/// The seconds that each run of one workload took.
pub struct Row {
    pub workload: String,
    seconds: HashMap<Tool, Vec<f64>>,
}

impl Row {
    pub fn new(workload: &str, tools: &[Tool]) -> Self {
        let seconds = tools.iter().map(|&tool| (tool, Vec::new())).collect();
        Self { workload: workload.into(), seconds }
    }

    pub fn add(&mut self, tool: Tool, seconds: f64) {
        self.seconds.entry(tool).or_default().push(seconds);
    }

    pub fn best(&self, tool: Tool) -> f64 {
        self.seconds[&tool].iter().copied().fold(f64::INFINITY, f64::min)
    }

    pub fn spent(&self, tool: Tool) -> f64 {
        self.seconds[&tool].iter().sum()
    }

    fn slowdown(&self, tool: Tool) -> f64 {
        self.best(tool) / self.best(Tool::Untracked)
    }

    /// The time that heapsight adds, over the time that the best peer adds. None when either was
    /// not run, or when noise made either seem to add nothing.
    fn share_of_best_peer(&self) -> Option<f64> {
        let added = |wanted: fn(Tool) -> bool| {
            let tools = self.seconds.keys().copied().filter(|&tool| wanted(tool));
            let least = tools.map(|tool| self.slowdown(tool) - 1.0).reduce(f64::min);
            least.filter(|&added| added > 0.0)
        };
        Some(added(|tool| tool == Tool::Heapsight)? / added(Tool::is_peer)?)
    }
}

pub fn print(rows: &[Row], tools: &[Tool]) {
    let mut columns = vec![
        column("Workload", rows, |row| row.workload.clone(), "Geometric mean".into()),
        column("Untracked", rows, |row| format!("{:.2} s", row.best(Tool::Untracked)), "".into()),
    ];
    for &tool in &tools[1..] {
        let cell = |row: &Row| format!("{:.2} ({})", row.slowdown(tool), row.seconds[&tool].len());
        let mean = geometric_mean(rows.iter().map(|row| row.slowdown(tool)).collect());
        columns.push(column(tool.name(), rows, cell, format!("{mean:.2}")));
    }
    if tools.contains(&Tool::Heapsight) && tools.iter().any(|tool| tool.is_peer()) {
        let show = |share: Option<f64>| share.map_or("noise".into(), |share| format!("{share:.3}"));
        let mean = rows.iter().map(Row::share_of_best_peer).collect::<Option<_>>();
        let cell = |row: &Row| show(row.share_of_best_peer());
        columns.push(column("Added / best peer's", rows, cell, show(mean.map(geometric_mean))));
    }

    for line in 0..columns[0].len() {
        let cells: Vec<_> = columns.iter().map(|column| column[line].as_str()).collect();
        println!("| {} |", cells.join(" | "));
    }
    println!("\nEach is the best of as many runs as its brackets say.");
}

/// The cells from top to bottom, padded to one width.
fn column(title: &str, rows: &[Row], cell: impl Fn(&Row) -> String, foot: String) -> Vec<String> {
    let cells: Vec<_> =
        [title.into()].into_iter().chain(rows.iter().map(cell)).chain([foot]).collect();
    let width = cells.iter().map(String::len).max().unwrap_or(0);
    let mut cells: Vec<_> = cells.iter().map(|cell| format!("{cell:width$}")).collect();
    cells.insert(1, "-".repeat(width));
    cells
}

fn geometric_mean(values: Vec<f64>) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}
