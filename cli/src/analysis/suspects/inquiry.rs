//! Which snapshots of a run to judge. A *settled* one shows the program at work: at a peak some value
//! is half dropped, and at the exit `main`'s locals are gone.

use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use heapsight_format::report::{path_word, which};
use heapsight_format::text::bytes;
use heapsight_format::{Header, Snapshot, Trigger};

use super::{Survey, Suspect, Verdict, growth, idle, process};
use crate::heap::{Holders, Holding};
use crate::input::{Run, Source};

type Chosen = (Source, Header);

pub struct Inquiry {
    subject: Chosen,
    baseline: Option<Chosen>,
    /// A snapshot halfway between those two, which tells whether growth goes on.
    previous: Option<Chosen>,
    /// The largest up to then, which tells whether the heap has been this high before.
    crest: Option<Chosen>,
    /// The last of the run, when the subject is a peak, in which leaks cannot be judged.
    aftermath: Option<Chosen>,
    /// Whether a settled snapshot comes before the baseline, so that start-up is likely over by then.
    is_warm: bool,
    notes: Vec<String>,
}

/// An inquiry whose snapshots are being read, each on its own thread.
pub struct Pending {
    inquiry: Inquiry,
    subject: Option<JoinHandle<Result<Survey>>>,
    baseline: Option<JoinHandle<Result<Survey>>>,
    aftermath: Option<JoinHandle<Result<Survey>>>,
}

impl Inquiry {
    /// `subject` and `baseline` are the user's choices, if any, among the run's snapshots.
    pub fn new(run: &Run, subject: Option<&Source>, baseline: Option<&Source>) -> Self {
        let whole_run: Vec<Chosen> =
            run.snapshots.iter().map(|(path, header)| (run.source(path), header.clone())).collect();
        let find = |source: &Source| whole_run.iter().find(|(other, _)| other.path == source.path);
        // Near its memory limit, a program writes snapshots that have no graph.
        let has_graphs = whole_run.iter().any(|it| it.1.has_graph);
        let all: Vec<_> =
            whole_run.iter().filter(|it| it.1.has_graph == has_graphs).cloned().collect();
        let largest = all.iter().max_by_key(|it| live(it)).expect("a run has a snapshot");
        let chosen = subject.and_then(find);
        let subject = chosen.unwrap_or_else(|| most_telling(&all, largest));

        // After one that the program had all but finished with, there was nothing to grow by.
        let work = |it: &Chosen| it.1.totals.counts.total_bytes;
        let mut earlier: Vec<_> =
            all.iter().filter(|it| is_settled(it) && it.1.number < subject.1.number).collect();
        if let Some(first) = earlier.first().map(|it| work(it)) {
            let idle = work(subject).saturating_sub(first) / (50 * earlier.len() as u64);
            earlier.retain(|it| work(subject).saturating_sub(work(it)) >= idle);
        }
        let mut notes = Vec::new();
        let mut baseline = baseline.and_then(find);
        if let Some((_, header)) = baseline.take_if(|it| it.1.number >= subject.1.number) {
            notes.push(format!(
                "Growth cannot be judged since {}, which is not earlier.",
                which(header, None)
            ));
        }
        let baseline = baseline.or(earlier.get(earlier.len() / 2).copied());
        let baseline_number = baseline.map_or(0, |it| it.1.number);

        let between: Vec<_> = earlier.iter().filter(|it| it.1.number > baseline_number).collect();
        let previous = between.get(between.len() / 2).map(|&&it| it);
        let halfway = previous.map_or(baseline_number, |it| it.1.number);
        let crest = all.iter().filter(|it| it.1.number <= halfway).max_by_key(|it| live(it));

        if chosen.is_none() && live(largest) / 2 > live(subject) {
            notes.push(format!(
                "The heap was larger, {}, in {}: heapsight dominators {}",
                bytes(live(largest)),
                which(&largest.1, None),
                path_word(&largest.0.path),
            ));
        }
        let mut subject = subject.clone();
        let counters = whole_run.iter().filter(|it| chosen.is_none() && live(it) > live(largest));
        subject.0.notes.extend(counters.max_by_key(|it| live(it)).map(|it| {
            format!(
                "There is no graph in {}, with {} live, so only the snapshots that have one are judged.",
                which(&it.1, None),
                bytes(live(it)),
            )
        }));
        let is_peak = |it: &Chosen| it.1.trigger == Trigger::Peak;
        Self {
            baseline: baseline.cloned(),
            previous: previous.cloned(),
            crest: crest.cloned(),
            aftermath: all.last().filter(|last| is_peak(&subject) && !is_peak(last)).cloned(),
            subject,
            is_warm: earlier.first().is_some_and(|it| it.1.number < baseline_number),
            notes,
        }
    }

    /// A caller that reads snapshot `in_hand` anyway hands its survey to [`Pending::finish`].
    pub fn start(self, in_hand: Option<&Source>) -> Pending {
        let spawn = |(source, _): &Chosen, since: Option<&Chosen>| {
            let (source, since) = (source.clone(), since.map(|it| it.1.clone()));
            thread::spawn(move || {
                let snapshot = source.snapshot_quietly()?;
                let holding = snapshot.graph.as_ref().map(Holding::of);
                let holders = holding.as_ref().map(|holding| Holders::of(&snapshot, holding));
                Ok(Survey::of(&snapshot, holding.as_ref().zip(holders.as_ref()), since.as_ref()))
            })
        };
        let is_in_hand = in_hand.is_some_and(|source| source.path == self.subject.0.path);
        Pending {
            subject: (!is_in_hand).then(|| spawn(&self.subject, self.baseline.as_ref())),
            baseline: self.baseline.as_ref().map(|it| spawn(it, None)),
            aftermath: self.aftermath.as_ref().map(|it| spawn(it, None)),
            inquiry: self,
        }
    }
}

impl Pending {
    /// The survey of a snapshot in hand, if the inquiry waits for that.
    pub fn survey(
        &self,
        snapshot: &Snapshot,
        graph: Option<(&Holding, &Holders)>,
    ) -> Option<Survey> {
        let Inquiry { subject, baseline, .. } = &self.inquiry;
        let is_wanted = self.subject.is_none() && subject.1.number == snapshot.header.number;
        is_wanted.then(|| Survey::of(snapshot, graph, baseline.as_ref().map(|it| &it.1)))
    }

    pub fn finish(self, in_hand: Option<Survey>) -> Result<Verdict> {
        let Inquiry { subject, mut baseline, previous, crest, aftermath, is_warm, mut notes } =
            self.inquiry;
        let _spinner = subject.0.spinner("Looking for suspects");
        let join = |thread: JoinHandle<_>| thread.join().unwrap_or_else(|it| resume_unwind(it));
        let now = self.subject.map(join).transpose()?.or(in_hand).expect("one of them has it");
        let crest = crest.and_then(|(source, _)| source.profile().ok());
        let previous = previous.and_then(|(source, _)| noted(source.profile(), &mut notes));
        let before = self.baseline.and_then(|thread| noted(join(thread), &mut notes));
        let after = self.aftermath.and_then(|thread| noted(join(thread), &mut notes));
        baseline.take_if(|_| before.is_none());

        let [previous, crest] = [&previous, &crest].map(|it| it.as_ref().map(|it| &it.1));
        let history = growth::History { previous, crest, is_warm };
        let mut suspects = growth::suspects(&now, before.as_ref(), history);
        if now.header.trigger == Trigger::Peak {
            notes.push("At a peak a value is half dropped, so leaks are not judged there.".into());
        }
        suspects.extend(idle::suspects(&now, before.as_ref()));
        suspects.extend(process::suspects(&now, before.as_ref()));
        if let Some((after, (source, header))) = after.zip(aftermath) {
            notes.push(format!("Leaks and waste were also sought in {}.", which(&header, None)));
            let mut late = idle::suspects(&after, before.as_ref());
            late.extend(process::suspects(&after, before.as_ref()));
            late.retain(|it| !suspects.iter().any(|s| (s.kind, &s.path) == (it.kind, &it.path)));
            suspects
                .extend(late.into_iter().map(|it| Suspect { source: Some(source.clone()), ..it }));
        }
        idle::put_before_their_holders(&mut suspects);
        suspects.sort_by(|a, b| b.score.total_cmp(&a.score));

        if baseline.is_none() {
            notes.push(ONE_SNAPSHOT.into());
        }
        if now.outline.is_empty() {
            notes.push("Without a graph, only the process as a whole was judged.".into());
        }
        Ok(Verdict { suspects, subject, baseline, notes })
    }
}

const ONE_SNAPSHOT: &str = "Only one snapshot could be compared, so growth is unknown. Run for \
    longer, set HEAPSIGHT_INTERVAL, or call heapsight::snapshot twice.";

/// The last settled snapshot, unless it missed much of the rise to the largest.
fn most_telling<'a>(all: &'a [Chosen], largest: &'a Chosen) -> &'a Chosen {
    let first = all.iter().find(|it| is_settled(it)).map_or(0, live);
    let missed = |it| live(largest) - live(it);
    let settled = all.iter().rfind(|it| is_settled(it)).filter(|&it| {
        it.1.number > largest.1.number
            || missed(it) <= ((live(largest) - first) / 3).max(live(largest) / 50)
    });
    let exit = all.last().filter(|&last| missed(last) <= live(largest) / 10);
    settled.or(exit).unwrap_or(largest)
}

fn is_settled((_, header): &Chosen) -> bool {
    !matches!(header.trigger, Trigger::Peak | Trigger::Exit)
}

fn live((_, header): &Chosen) -> u64 {
    header.totals.counts.live_bytes
}

/// A run that goes on may thin out a snapshot at any time, and the subject can be judged without it.
fn noted<T>(result: Result<T>, notes: &mut Vec<String>) -> Option<T> {
    result.map_err(|error| notes.push(format!("Left out: {error:#}."))).ok()
}
