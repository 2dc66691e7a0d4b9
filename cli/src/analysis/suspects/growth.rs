//! Holders that grow. Blame runs down from the roots, and stops at the first collection whose number of
//! entries explains the growth. Without a baseline the same is done from an empty heap, and only the
//! ages of the blocks tell a leak from a cache.

use heapsight_format::text::{count, counted, percent};
use heapsight_format::{Counts, Profile, SiteId, TaskState, Trigger};
use rustc_hash::FxHashMap;

use super::outline::{Branch, Role};
use super::window::Births;
use super::{
    Kind, MIB, STEADY_FLOOR, STEADY_WEIGHT, Survey, Suspect, change, filtered, floor, is_within,
};
use crate::analysis::leaks;
use crate::analysis::tasks::Tasks;

/// Fewer entries are parts of a structure, such as shards or routes, and fewer blocks have no trend.
const MANY: u64 = 32;

/// `previous` is of a snapshot between the two. `is_warm` says that `before` is past start-up.
pub(super) fn suspects(
    now: &Survey,
    before: Option<&Survey>,
    previous: Option<&Profile>,
    is_warm: bool,
) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    let from_nothing = Comparison::new(now, None, None, false);
    let large = from_nothing.culprits();
    let Some(before) = before else {
        suspects.extend(large.iter().filter_map(|it| from_nothing.by_ages(it)));
        return suspects;
    };
    let comparison = Comparison::new(now, Some(before), previous, is_warm);
    suspects.extend(comparison.culprits().iter().filter_map(|it| comparison.growing(it)));
    for culprit in &large {
        let path = &culprit.branch.path;
        let is_told = |it: &Suspect| is_within(&it.path, path) || is_within(path, &it.path);
        if !suspects.iter().any(is_told) {
            suspects.extend(comparison.steady(culprit.branch));
        }
    }
    suspects
}

struct Comparison<'a> {
    now: &'a Survey,
    before: Option<&'a Survey>,
    previous: Option<&'a Profile>,
    is_warm: bool,
    earlier: FxHashMap<&'a str, &'a Branch>,
}

struct Culprit<'a> {
    branch: &'a Branch,
    grown_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trend {
    Rising,
    Stopped,
    /// Old entries are freed as new ones come.
    TurningOver,
    /// The same, and the whole heap has levelled off.
    Bounded,
}

impl<'a> Comparison<'a> {
    fn new(
        now: &'a Survey,
        before: Option<&'a Survey>,
        previous: Option<&'a Profile>,
        is_warm: bool,
    ) -> Self {
        let earlier = before.map(|it| now.outline.counterparts(&it.outline)).unwrap_or_default();
        Self { now, before, previous, is_warm, earlier }
    }

    fn culprits(&self) -> Vec<Culprit<'a>> {
        let mut culprits = Vec::new();
        for &root in self.now.outline.first().map_or(&[][..], |top| &top.children) {
            let root = &self.now.outline[root];
            if self.can_be_judged(root) {
                self.blame(root, &mut culprits);
            }
        }
        culprits
    }

    /// Cycles and finished tasks have findings of their own.
    fn can_be_judged(&self, root: &Branch) -> bool {
        let cycles = self.now.leaks.found.iter().filter(|leak| leak.kind == leaks::Kind::Cycle);
        root.role != Role::NoRoot
            || self.now.header.trigger != Trigger::Peak
                && cycles.map(|leak| leak.retained.bytes).sum::<u64>() < root.held.bytes / 2
    }

    /// The depth of the outline is bounded.
    fn blame(&self, branch: &'a Branch, culprits: &mut Vec<Culprit<'a>>) {
        let grown_bytes = self.grown_bytes(branch);
        if grown_bytes < floor(&self.now.header) {
            return;
        }
        let first = culprits.len();
        if !self.entries_explain(branch, grown_bytes) {
            let children = branch.children.iter().map(|&child| &self.now.outline[child]);
            children.for_each(|child| self.blame(child, culprits));
        }
        let beneath: u64 = culprits[first..].iter().map(|it| it.grown_bytes).sum();
        // Many small fields add up to a large structure, which is no one thing to blame.
        let is_one_thing = branch.entries > 0 || !branch.own.is_empty() || self.before.is_some();
        if beneath < grown_bytes / 2 && is_one_thing && grown_bytes >= branch.held.bytes / 20 {
            culprits.truncate(first);
            culprits.push(Culprit { branch, grown_bytes });
        }
    }

    fn grown_bytes(&self, branch: &Branch) -> u64 {
        let (held, spare_bytes) =
            self.was(branch).map(|it| (it.held, it.spare_bytes)).unwrap_or_default();
        let used =
            (branch.held.bytes - branch.spare_bytes).saturating_sub(held.bytes - spare_bytes);
        // More room in the same few buffers is waste, and no growth.
        let has_more_blocks = branch.held.blocks >= held.blocks + MANY;
        let grown = used.max(if has_more_blocks {
            branch.held.bytes.saturating_sub(held.bytes)
        } else {
            0
        });
        match self.before {
            // What only moved here, or goes by another path now, is no growth either.
            Some(before) if grown >= floor(&self.now.header) => {
                let filled = spare_bytes.saturating_sub(branch.spare_bytes);
                grown.min(self.gained_by_sites(branch, &before.profile) + filled)
            }
            _ => grown,
        }
    }

    /// The most that a branch can have gained since a profile, going by what its sites have gained.
    fn gained_by_sites(&self, branch: &Branch, earlier: &Profile) -> u64 {
        let gains = self.now.outline.sites(branch).into_iter().map(|(site, share)| {
            let [now, then] = [&self.now.profile, earlier].map(|it| counts(it, site).live_bytes);
            now.saturating_sub(then).min(share.births.bytes)
        });
        gains.sum()
    }

    fn entries_explain(&self, branch: &Branch, grown_bytes: u64) -> bool {
        let gained = branch.entries.saturating_sub(self.was(branch).map_or(0, |it| it.entries));
        if gained < MANY || branch.role == Role::NoRoot {
            return false;
        }
        // A fixed set of workers is not to blame for what they go on collecting.
        let mut own = Births::default();
        branch.own.iter().for_each(|(_, share)| own.add(share.births));
        if branch.role == Role::Tasks && own.have_stopped() && !branch.births.have_stopped() {
            return false;
        }
        branch.held.bytes as f64 * gained as f64 / branch.entries as f64 >= grown_bytes as f64 / 2.
    }

    fn trend(&self, culprit: &Culprit) -> Trend {
        let Culprit { branch, grown_bytes } = *culprit;
        let births = branch.births;
        if births.blocks < MANY {
            return Trend::Rising;
        }
        if let Some(previous) = self.previous {
            let has_stopped = self.gained_by_sites(branch, previous) == 0
                && self
                    .now
                    .outline
                    .sites(branch)
                    .iter()
                    .all(|&(site, _)| site.index() < previous.sites.len());
            return if has_stopped { Trend::Stopped } else { Trend::Rising };
        }
        let freed = |profile, site| {
            let counts = counts(profile, site);
            counts.total_blocks.saturating_sub(counts.live_blocks)
        };
        let freed_blocks = self.now.outline.sites(branch).into_iter().map(|(site, _)| {
            let then = self.before.map_or(0, |before| freed(&before.profile, site));
            freed(&self.now.profile, site).saturating_sub(then)
        });
        if self.is_warm {
            Trend::Rising
        } else if births.have_stopped() {
            Trend::Stopped
        } else if !births.are_recent() || freed_blocks.sum::<u64>() < births.blocks / 4 {
            Trend::Rising
        } else if self.now.window.late_growth_bytes < grown_bytes / 8 {
            Trend::Bounded
        } else {
            Trend::TurningOver
        }
    }

    fn growing(&self, culprit: &Culprit) -> Option<Suspect> {
        let (branch, trend) = (culprit.branch, self.trend(culprit));
        let weight = weight(branch, trend)?;
        let mut suspect = self.describe(branch)?;
        let (then, now) = (self.was(branch).map_or(0, |it| it.entries), branch.entries);
        let from_to = format!("from {} to {}", count(then), count(now));
        let how = match (suspect.kind, trend) {
            (Kind::StuckTasks, _) => {
                return Some(Suspect {
                    score: weight * 2. * culprit.grown_bytes as f64,
                    ..suspect
                });
            }
            (_, Trend::Stopped) => "and then stopped",
            (Kind::Queue, _) => "so its consumer is not keeping up",
            (_, Trend::TurningOver) => "but old entries are freed, so it may have a bound",
            _ if branch.path.starts_with("(no root") => {
                "and no root owns it, as after `Box::leak` or `mem::forget`"
            }
            _ => "and shows no sign of a bound",
        };
        suspect.cause = match suspect.kind {
            Kind::Queue if now > then => format!("The queue went {from_to} messages, {how}."),
            _ if now > then => format!("It went {from_to} entries, {how}."),
            _ => format!("It has grown, {how}."),
        };
        // Growth is counted from the middle of the run, and a leak began before that.
        let at_stake = branch.held.bytes.min(2 * culprit.grown_bytes);
        Some(Suspect { score: weight * at_stake as f64, ..suspect })
    }

    fn by_ages(&self, culprit: &Culprit) -> Option<Suspect> {
        let (branch, trend) = (culprit.branch, self.trend(culprit));
        let Some(weight) = weight(branch, trend) else { return self.steady(branch) };
        let mut suspect = self.describe(branch)?;
        let is_recent = branch.births.newest.ms() >= self.now.header.taken.ms() / 2;
        let is_rising = trend == Trend::Rising && branch.births.blocks >= MANY && is_recent;
        let (least, share) = match suspect.kind {
            Kind::Queue | Kind::StuckTasks if trend != Trend::Stopped => (MIB / 2, 50),
            Kind::Queue | Kind::StuckTasks => (MIB, 10),
            _ if is_rising => (2 * MIB, 10),
            _ => (4 * MIB, 4),
        };
        if suspect.bytes < least.max(self.now.header.totals.counts.live_bytes / share) {
            return None;
        }
        if suspect.kind == Kind::Queue {
            suspect.cause = format!("{} wait in this queue.", counted(branch.entries, "message"));
        } else if suspect.kind == Kind::Growth {
            suspect.kind = Kind::LargeHolder;
            let ages = match trend {
                _ if is_rising => ", and its blocks are of every age, as if it only grew",
                Trend::TurningOver => ", but old entries are freed",
                Trend::Stopped => ", but nothing was added lately",
                _ => "",
            };
            suspect.cause = format!("It holds {} of the heap{ages}.", self.share(&suspect));
        }
        // Size alone is weaker evidence than waste or a cycle.
        let weight = match suspect.kind {
            Kind::LargeHolder if is_rising => 0.1,
            Kind::LargeHolder => 0.01,
            _ => weight.max(0.2),
        };
        Some(Suspect { score: weight * suspect.bytes as f64, ..suspect })
    }

    fn steady(&self, branch: &Branch) -> Option<Suspect> {
        let suspect = self.describe(branch)?;
        let least = STEADY_FLOOR.max(self.now.header.totals.counts.live_bytes / 4);
        (suspect.bytes >= least).then(|| Suspect {
            kind: Kind::LargeHolder,
            cause: format!("It holds {} of the heap, but does not grow.", self.share(&suspect)),
            score: STEADY_WEIGHT * suspect.bytes as f64,
            ..suspect
        })
    }

    /// None for what is large because of its finished tasks.
    fn describe(&self, branch: &Branch) -> Option<Suspect> {
        if branch.finished_tasks >= MANY.max(branch.entries / 2) {
            return None;
        }
        if branch.role == Role::Tasks && branch.entries >= MANY {
            return self.describe_tasks(branch);
        }
        // Entries that two collections share are retained by neither.
        let is_shared = branch.retained.bytes < branch.held.bytes / 2;
        let size = |branch: &Branch| if is_shared { branch.held } else { branch.retained };
        let (retained, then) = (size(branch), self.was(branch).map_or(0, |it| size(it).bytes));
        let sites = self.now.outline.sites(branch);
        Some(Suspect {
            kind: if is_queue(branch) { Kind::Queue } else { Kind::Growth },
            path: branch.path.clone(),
            type_name: branch.type_name.clone(),
            stack: sites.first().map_or_else(Vec::new, |&(site, _)| self.now.stack(site)),
            count: branch.entries,
            retained,
            bytes: retained.bytes,
            growth_bytes: self.before.map(|_| change(retained.bytes, then)),
            next: filtered("dominators", &branch.path),
            ..Suspect::default()
        })
    }

    /// Of the places where a function's tasks wait, takes the one that gained most.
    fn describe_tasks(&self, branch: &Branch) -> Option<Suspect> {
        let was = |tasks: &Tasks| self.before?.tasks.iter().find(|other| other.is_like(tasks));
        let groups = self
            .now
            .tasks
            .iter()
            .filter(|tasks| tasks.state != TaskState::Finished && tasks.path() == branch.path);
        let gained = |tasks: &Tasks| change(tasks.count, was(tasks).map_or(0, |it| it.count));
        // Those that came all at once, as a pool does, are less suspect than those that trickled in.
        let trickled = |tasks: &Tasks| tasks.oldest_age_ms - tasks.median_age_ms;
        let tasks = match self.is_warm {
            true => groups.max_by_key(|tasks| gained(tasks))?,
            false => groups.max_by_key(|tasks| {
                i128::from(gained(tasks)) * (i128::from(trickled(tasks)) + 1)
            })?,
        };
        let (then_count, then_bytes) =
            was(tasks).map_or((0, 0), |it| (it.count, it.retained.bytes));
        let trend = match self.before {
            Some(_) => format!(", up from {}: more start than end", count(then_count)),
            None => String::new(),
        };
        Some(Suspect {
            kind: Kind::StuckTasks,
            path: tasks.path(),
            type_name: Some(tasks.type_name.clone()),
            stack: tasks.stack.clone(),
            await_site: tasks.await_site.clone(),
            count: tasks.count,
            retained: tasks.retained,
            bytes: tasks.retained.bytes,
            growth_bytes: self.before.map(|_| change(tasks.retained.bytes, then_bytes)),
            cause: format!("{} are {}{trend}.", counted(tasks.count, "task"), tasks.doing()),
            next: filtered("tasks", &tasks.function),
            ..Suspect::default()
        })
    }

    fn was(&self, branch: &Branch) -> Option<&'a Branch> {
        self.earlier.get(branch.path.as_str()).copied()
    }

    fn share(&self, suspect: &Suspect) -> String {
        percent(suspect.bytes, self.now.header.totals.counts.live_bytes)
    }
}

/// None for what is no suspect. A queue turns over even as it grows.
fn weight(branch: &Branch, trend: Trend) -> Option<f64> {
    match trend {
        Trend::Rising => Some(1.),
        Trend::TurningOver if is_queue(branch) => Some(0.5),
        Trend::Stopped | Trend::TurningOver => Some(0.02),
        Trend::Bounded => None,
    }
}

fn is_queue(branch: &Branch) -> bool {
    // A channel that was only scanned has no length, and is known by its name.
    let is_named = |name: &String| {
        name.starts_with("VecDeque<")
            || name.split('<').next().is_some_and(|it| it.ends_with("channel"))
    };
    branch.role == Role::Queue || branch.type_name.as_ref().is_some_and(is_named)
}

fn counts(profile: &Profile, site: SiteId) -> Counts {
    profile.sites.get(site.index()).map(|site| site.counts).unwrap_or_default()
}
