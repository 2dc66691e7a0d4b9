//! What the frozen copy does, from its start to its reply.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use heapsight_format::Snapshot;
use heapsight_reflect::{Image, Registers, ThreadImage, tallies, trace};

use super::mailbox::{Mailbox, State};
use super::modules::Modules;
use super::{blocks, contents, names, resident};
use crate::mode;
use crate::record::{threads, time};
use crate::snapshot::publish::{Files, Publisher};
use crate::snapshot::{Brief, Order};
use crate::sys::frozen::{self, Frozen, Mishap};
use crate::sys::frozen_memory::FrozenMemory;
use crate::sys::registers::{CALLEE_SAVED, FRAME_POINTER, Position, SYSTEM_CALL_ARGUMENTS, Saved};
use crate::sys::room::Room;
use crate::sys::{frozen_heap, process};

const WATCH_WHEN_ROOMY: Duration = Duration::from_millis(100);
const WATCH_WHEN_TIGHT: Duration = Duration::from_millis(4);

/// How much a snapshot holds. After a mishap the work starts again with less, so that there is a report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Detail {
    Nothing,
    Counts,
    Names,
    Graph,
}

pub struct Work<'a> {
    brief: &'a Brief<'a>,
    mailbox: &'a Mailbox,
    /// The thread that cloned the process, and where it stood.
    tid: u32,
    registers: (Position, Saved),
    before: resident::Before,
    detail: Cell<Detail>,
    deadline_ms: AtomicU64,
    /// Known before they are written, so that `watch` can clear them away.
    files: OnceLock<Files>,
}

impl frozen::Work for Work<'_> {
    fn attempt(&self, frozen: Frozen, mishap: Option<Mishap>) {
        self.mailbox.note_start();
        mode::stay_frozen(frozen);
        frozen_heap::start_afresh();
        self.renew_deadline();
        let gap = mishap.map(|mishap| self.aim_lower(mishap));
        if self.detail.get() == Detail::Nothing {
            return self.mailbox.send(Err("heapsight failed to read its own records"));
        }
        let memory = match FrozenMemory::open(frozen) {
            Ok(memory) => memory,
            Err(cause) => return self.mailbox.send(Err(&cause)),
        };
        if self.brief.counters_only {
            memory.make_room_for_counters();
        }
        // Each page that the program writes is copied while this process lives.
        let is_roomy = self.brief.room.free_bytes > 2 * self.brief.now.resident_bytes;
        frozen.watch_every(if is_roomy { WATCH_WHEN_ROOMY } else { WATCH_WHEN_TIGHT });
        self.wait_while(State::Cloning, Duration::from_secs(5));
        self.wait_while(State::OnHold, self.brief.hold);
        if self.brief.order == Order::Interval && is_roomy && mishap.is_none() {
            frozen.give_way();
        }
        let reply = self.reply(frozen, &memory, gap);
        if !self.mailbox.is(State::Cancelled) {
            self.mailbox.send(reply.as_deref().map_err(String::as_str));
        }
    }

    fn watch(&self, frozen: Frozen) -> Option<Mishap> {
        let unfinished = [State::Cloning, State::OnHold, State::Working, State::Publishing];
        if !Room::now().spares_a_copy(self.brief.counters_only)
            && !self.files.get().is_some_and(Files::are_published)
            && self.mailbox.advance(&unfinished, State::GaveUp)
        {
            self.files.get().into_iter().for_each(Files::discard);
            frozen.exit();
        }
        (time::elapsed_ms() > self.deadline_ms.load(Relaxed)).then_some(Mishap::OutOfTime)
    }
}

impl<'a> Work<'a> {
    pub fn new(
        brief: &'a Brief,
        mailbox: &'a Mailbox,
        tid: u32,
        registers: (Position, Saved),
    ) -> Self {
        Self {
            brief,
            mailbox,
            tid,
            registers,
            before: resident::Before::now(brief.file_bytes),
            detail: Cell::new(if brief.counters_only { Detail::Names } else { Detail::Graph }),
            deadline_ms: AtomicU64::new(0),
            files: OnceLock::new(),
        }
    }

    fn renew_deadline(&self) {
        self.deadline_ms.store(time::elapsed_ms() + patience().as_millis() as u64, Relaxed);
    }

    fn aim_lower(&self, mishap: Mishap) -> String {
        let (detail, lost) = match self.detail.get() {
            Detail::Graph => (Detail::Names, "graph"),
            Detail::Names => (Detail::Counts, "graph, names or types"),
            Detail::Counts | Detail::Nothing => (Detail::Nothing, ""),
        };
        self.detail.set(detail);
        let cause = match mishap {
            Mishap::Fault => "failed",
            Mishap::OutOfTime => "ran out of time",
        };
        format!("There is no {lost}: heapsight {cause} while reading the program.")
    }

    fn wait_while(&self, state: State, at_most: Duration) {
        let start = Instant::now();
        while self.mailbox.is(state) && start.elapsed() < at_most {
            std::thread::sleep(
                (start.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(5)),
            );
        }
        self.mailbox.advance(&[state], State::Working);
    }

    fn reply(
        &self,
        frozen: Frozen,
        memory: &FrozenMemory,
        gap: Option<String>,
    ) -> Result<Vec<u8>, String> {
        let publisher = Publisher::new(self.brief)?;
        let mut snapshot = self.snapshot(memory, &publisher);
        snapshot.header.gaps.extend(gap);
        publisher.deliver(snapshot, || {
            if let Some(predecessor) = self.brief.predecessor {
                self.deadline_ms.store(u64::MAX, Relaxed);
                predecessor.wait_as_sibling(frozen, patience());
                self.renew_deadline();
            }
            if !self.mailbox.advance(&[State::Working, State::Publishing], State::Publishing) {
                return Err("cancelled".into());
            }
            // Made beforehand, since a mishap inside the cell would leave it locked.
            let _ = self.files.set(publisher.files());
            Ok(())
        })
    }

    fn snapshot(&self, memory: &FrozenMemory, publisher: &Publisher) -> Snapshot {
        let mut snapshot = Modules::of(&memory.mappings, memory).unnamed(self.brief);
        let with_blocks = !self.brief.counters_only;
        if with_blocks {
            snapshot.blocks = blocks::collect(memory);
        }
        // A sanitizer would end the copy for reading between blocks, and faults on its own shadow.
        if cfg!(sanitized) {
            let gap =
                "There is no graph, and resident memory is not divided: a sanitizer is built in.";
            snapshot.header.gaps.push(gap.into());
        } else if with_blocks && self.detail.get() > Detail::Counts {
            resident::divide(memory, &self.before, &mut snapshot);
        }

        let named = self.detail.get() >= Detail::Names;
        let program = named.then(|| names::give(self.brief, publisher, &mut snapshot));
        tallies::type_by_site(&mut snapshot);
        if let Some(program) = program
            && self.detail.get() == Detail::Graph
            && !cfg!(sanitized)
        {
            let image = Image {
                memory,
                threads: self.threads(),
                dropping: self.brief.order == Order::Peak,
            };
            trace(program, &image, &mut snapshot);
            if self.brief.settings.contents && self.brief.order != Order::Census {
                contents::store(program, memory, self.brief.settings.max_disk, &mut snapshot);
            }
        }
        if with_blocks {
            tallies::tally(&mut snapshot)
        } else {
            tallies::tally_by_site(&mut snapshot.profile)
        }
        tallies::sum_up(&mut snapshot);
        snapshot.header.has_graph = snapshot.graph.is_some();
        snapshot
    }

    /// The thread that cloned the process comes first, unless it is the timer.
    fn threads(&self) -> Vec<ThreadImage> {
        let occupants = threads::seats()
            .enumerate()
            .filter_map(|(index, seat)| Some((index, seat.occupant()?)));
        let mut images: Vec<_> = occupants
            .map(|(seat, occupant)| ThreadImage {
                tid: occupant.tid,
                name: self.thread_name(occupant.tid),
                stack: occupant.stack,
                thread_pointer: occupant.thread_pointer,
                registers: self.registers_of(seat, occupant.tid),
            })
            .collect();
        images.sort_by_cached_key(|image| u64::from(image.tid != self.tid));
        images
    }

    fn thread_name(&self, tid: u32) -> String {
        let pid = self.brief.run.pid;
        if tid == pid {
            return "main".into();
        }
        let path = format!("/proc/{pid}/task/{tid}/comm");
        process::read_line(&path, &mut [0; 64]).map_or_else(|| tid.to_string(), String::from)
    }

    fn registers_of(&self, seat: usize, tid: u32) -> Option<Registers> {
        if tid == self.tid {
            let (Position { pc, sp, bp }, saved) = self.registers;
            return Some(Registers {
                pc,
                sp,
                others: CALLEE_SAVED.into_iter().zip(saved).chain([(FRAME_POINTER, bp)]).collect(),
            });
        }
        let [arguments @ .., sp, pc] =
            self.mailbox.sighting(seat).filter(|seen| seen.tid == tid)?.registers;
        Some(Registers {
            pc,
            sp,
            others: SYSTEM_CALL_ARGUMENTS.into_iter().zip(arguments).collect(),
        })
    }
}

/// Far more than an unoptimised build needs on a busy machine: it is only there to end a hang.
fn patience() -> Duration {
    Duration::from_secs(60 + threads::totals().live_blocks / 20_000)
}
