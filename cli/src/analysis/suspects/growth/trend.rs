//! Whether what has grown goes on growing. Every cache grows until it is full.

use heapsight_format::{Profile, SiteId};

use super::{Comparison, Culprit, MANY, counts};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trend {
    Rising,
    Stopped,
    /// Old entries are freed as new ones come.
    TurningOver,
    /// It was filled at the start, or has levelled off while entries come and go.
    Bounded,
}

impl Comparison<'_> {
    pub(super) fn trend(&self, culprit: &Culprit) -> Trend {
        let Culprit { branch, grown_bytes } = *culprit;
        let (births, sites) = (branch.births, self.now.outline.sites(branch));
        let freed_blocks: u64 = sites.iter().map(|&(site, _)| self.freed_blocks(site)).sum();
        let has_evicted = freed_blocks >= births.blocks / 4;
        let is_cold = !self.history.is_warm;
        if is_cold && self.before.is_some() && births.are_all_early() {
            return Trend::Bounded;
        }
        if births.blocks < MANY {
            // A buffer that grows is reallocated, and that counts as a free.
            let is_resized =
                sites.first().is_some_and(|&(site, _)| freed(&self.now.profile, site) > 0);
            return match births.blocks {
                0 if is_cold || branch.spare_bytes == 0 => Trend::Bounded,
                1..4 if !is_resized => Trend::Stopped,
                _ => Trend::Rising,
            };
        }
        // What is filled and flushed keeps nothing old, and has been as large before.
        let is_all_new = births.blocks >= branch.held.blocks - branch.held.blocks / 10;
        let is_no_higher = |crest| self.gained_by_sites(branch, crest) < grown_bytes / 8;
        if is_all_new && has_evicted && self.history.crest.is_some_and(is_no_higher) {
            return Trend::Bounded;
        }
        match self.history.previous {
            Some(previous) if self.gained_by_sites(branch, previous) < grown_bytes / 20 => {
                if has_evicted {
                    Trend::Bounded
                } else {
                    Trend::Stopped
                }
            }
            _ if self.history.is_warm => Trend::Rising,
            _ if births.have_stopped() => Trend::Stopped,
            _ if !births.are_recent() || !has_evicted => Trend::Rising,
            _ if self.now.window.late_growth_bytes < grown_bytes / 8 => Trend::Bounded,
            _ => Trend::TurningOver,
        }
    }

    /// Since the baseline.
    fn freed_blocks(&self, site: SiteId) -> u64 {
        let then = self.before.map_or(0, |before| freed(&before.profile, site));
        freed(&self.now.profile, site).saturating_sub(then)
    }
}

fn freed(profile: &Profile, site: SiteId) -> u64 {
    let counts = counts(profile, site);
    counts.total_blocks.saturating_sub(counts.live_blocks)
}
