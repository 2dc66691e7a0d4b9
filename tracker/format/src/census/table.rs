//! The census as a table.

use std::fmt;

use super::callers::innermost;
use super::{Census, Figures, TypeRow};
use crate::text::{Table, Weight, bytes, count, counted, percent, signed};
use crate::{Level, report};

const TYPES_SHOWN: usize = 30;
const SITES_SHOWN: usize = 3;

impl Census {
    /// The first `types` rows, each with its first `sites` sites, then the remainder and the total.
    pub fn table(&self, types: usize, sites: usize) -> Table {
        let headings = ["Live", "%", "Blocks", "Average", "Growth", "± Blocks"];
        let headings = &headings[..if self.is_difference { 6 } else { 4 }];
        let mut table = Table::new(headings, &["Type, and where it was allocated"]);
        let total = self.total();
        let (shown, rest) = self.rows.split_at(types.min(self.rows.len()));
        for row in shown {
            table.push(Weight::Normal, cells(row.figures, total), vec![row.name.clone()]);
            self.push_sites(&mut table, row, sites, total);
        }
        if !rest.is_empty() {
            let figures = rest.iter().map(|row| row.figures).sum();
            let name = format!("({})", counted(rest.len() as u64, "more type"));
            table.push(Weight::Faint, cells(figures, total), vec![name]);
        }
        table.push(Weight::Strong, cells(total, total), vec!["Total".into()]);
        table
    }

    fn push_sites(&self, table: &mut Table, row: &TypeRow, limit: usize, total: Figures) {
        let (shown, rest) = row.sites.split_at(limit.min(row.sites.len()));
        for site in shown {
            // An only site has the figures of the line above.
            let mut figures = if row.sites.len() > 1 { cells(site.figures, total) } else { vec![] };
            let mut lead = "  at";
            for frame in innermost(&site.stack, self.depth) {
                let name = format!("{lead} {frame}");
                table.push(Weight::Faint, std::mem::take(&mut figures), vec![name]);
                lead = "     from";
            }
        }
        if !shown.is_empty() && !rest.is_empty() {
            let figures = rest.iter().map(|site| site.figures).sum();
            let name = format!("  ({})", counted(rest.len() as u64, "more site"));
            table.push(Weight::Faint, cells(figures, total), vec![name]);
        }
    }
}

fn cells(figures: Figures, total: Figures) -> Vec<String> {
    vec![
        bytes(figures.live_bytes),
        percent(figures.live_bytes, total.live_bytes),
        count(figures.live_blocks),
        bytes(figures.average_bytes()),
        signed(figures.growth_bytes, bytes),
        signed(figures.growth_blocks, count),
    ]
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match f.alternate() {
            true => self.table(usize::MAX, usize::MAX).fmt(f)?,
            false => self.table(TYPES_SHOWN, SITES_SHOWN).fmt(f)?,
        }
        match self.level {
            Level::Full => Ok(()),
            level => writeln!(f, "{}", report::build(level)),
        }
    }
}
