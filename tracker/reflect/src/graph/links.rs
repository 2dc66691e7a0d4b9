//! Decides who holds each block. Moves leave stale copies of pointers behind, so several claim it.

use std::mem::take;

use heapsight_format::{BlockId, ByBlock, RefCount};
use rustc_hash::FxHashMap;

use super::by_source::BySource;
use super::link::{Claim, Kind, Link, Rank};
use super::link_log::LinkLog;

/// How far up its holders a claimant is checked for lying below the block that it claims.
const ANCESTORS: usize = 64;
const BATCH: usize = 1024;

pub struct Links {
    /// For each block, the link that reached it first or took it over.
    holders: Vec<Claim>,
    others: LinkLog,
    marks: Vec<u8>,
    /// When each block that was read again last was. Its older links are void.
    reread: FxHashMap<u32, Time>,
    rereads: u32,
    /// For a block that is held from one that was read again, `rereads` when that link was found.
    /// Most of its pages are never touched.
    found_at: Vec<u32>,
    /// Set once everything that the roots reach is held. Guesses then take nothing from anyone.
    pub settled: bool,
}

#[derive(Clone, Copy)]
struct Time {
    rereads: u32,
    others: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Refused,
    /// Linked to a block that has been read.
    Joined,
    Read,
    /// Linked to a block that was read on worse evidence.
    Reread,
}

const READ: u8 = 1;
/// It was read as a type that is trusted.
const TYPED: u8 = 2;
const COUNTED: u8 = 4;
/// Its strong count is above one.
const MANY: u8 = 8;

impl Links {
    pub fn new(blocks: usize) -> Self {
        Self {
            holders: vec![Claim::NONE; blocks],
            others: LinkLog::default(),
            marks: vec![0; blocks],
            reread: FxHashMap::default(),
            rereads: 0,
            found_at: vec![0; blocks],
            settled: false,
        }
    }

    /// Adds a link that holds nothing.
    #[inline]
    pub fn note(&mut self, link: Link) {
        self.others.push(Claim::of(link), link.target);
    }

    /// Loads what is kept about a block.
    #[inline]
    pub fn warm(&self, block: BlockId) -> (u32, u8) {
        (self.holders[block.index()].label, self.marks[block.index()])
    }

    /// Whether a claim is worth making.
    #[inline]
    pub fn is_open_to(&self, block: BlockId, rank: Rank) -> bool {
        self.holder(block.0).is_none_or(|holder| holder.yields_to(rank))
            || self.is_void(block.index())
            || (rank < Rank::Faint && self.has(block, MANY))
    }

    /// Adds a link that would hold its target, unless a better one does.
    #[inline]
    pub fn offer(&mut self, link: Link) -> Verdict {
        let target = link.target.index();
        if self.marks[target] & READ != 0 {
            return self.contest(link);
        }
        self.marks[target] |= if link.rank < Rank::Disputed { READ | TYPED } else { READ };
        self.install(link);
        Verdict::Read
    }

    fn contest(&mut self, link: Link) -> Verdict {
        let (target, guessed) = (link.target, link.kind == Kind::Guessed);
        let mut stale = !self.has(target, TYPED);
        match self.holder(target.0) {
            None if guessed && !self.has(target, COUNTED) && self.closes_cycle(link) => {
                return Verdict::Refused;
            }
            None => self.install(link),
            Some(old) if self.is_void(target.index()) => {
                stale |= !old.has_rank(Rank::Certain);
                self.install(link);
            }
            // A library copies a handle from frame to frame, and only a count could tell how many are real.
            Some(_) if link.rank == Rank::Foreign && !self.has(target, COUNTED) && !stale => {
                return Verdict::Refused;
            }
            Some(old) if link.kind == Kind::Shared && old.kind() != Kind::Owning => self.note(link),
            Some(_) if guessed && link.rank < Rank::Faint && self.has(target, MANY) => {
                self.note(link)
            }
            Some(old)
                if !old.yields_to(link.rank)
                    || (guessed && self.settled)
                    || self.closes_cycle(link) =>
            {
                return Verdict::Refused;
            }
            Some(old) => {
                // A moved-from `Vec` has the right buffer, and the length that it had then.
                stale |= old.kind() == Kind::Owning;
                self.install(link);
            }
        }
        if guessed || !stale {
            return Verdict::Joined;
        }
        self.mark_typed(target);
        Verdict::Reread
    }

    #[inline]
    fn install(&mut self, link: Link) {
        self.holders[link.target.index()] = Claim::of(link);
        if self.reread.contains_key(&link.source) {
            self.found_at[link.target.index()] = self.rereads;
        }
    }

    /// None for a root too.
    #[inline]
    fn holder(&self, node: u32) -> Option<Claim> {
        self.holders.get(node as usize).copied().filter(|claim| claim.kind() != Kind::Lost)
    }

    /// Whether the source is held through the target. When that is too far to tell, a guess may be.
    fn closes_cycle(&self, link: Link) -> bool {
        let mut node = link.source;
        for _ in 0..ANCESTORS {
            if node == link.target.0 {
                return true;
            }
            match self.holder(node) {
                Some(holder) => node = holder.source,
                None => return false,
            }
        }
        link.kind == Kind::Guessed
    }

    /// Marks a block that nothing has claimed as read. False if something has.
    pub fn adopt(&mut self, block: BlockId) -> bool {
        let orphan = !self.has(block, READ);
        self.marks[block.index()] |= READ;
        orphan
    }

    /// Voids the links that were found in a block.
    pub fn forget(&mut self, block: BlockId) {
        self.rereads += 1;
        self.reread.insert(block.0, Time { rereads: self.rereads, others: self.others.len() });
    }

    pub fn mark_typed(&mut self, block: BlockId) {
        self.marks[block.index()] |= TYPED;
    }

    pub fn mark_counted(&mut self, block: BlockId, strong: u64) {
        self.marks[block.index()] |= if strong > 1 { COUNTED | MANY } else { COUNTED };
    }

    #[inline]
    fn has(&self, block: BlockId, mark: u8) -> bool {
        self.marks[block.index()] & mark != 0
    }

    #[inline]
    fn is_void(&self, block: usize) -> bool {
        let reread = self.reread.get(&self.holders[block].source);
        reread.is_some_and(|reread| self.found_at[block] < reread.rereads)
    }

    /// The links that hold nothing, but for the void ones.
    fn others(&self) -> impl Iterator<Item = (Claim, BlockId)> {
        let is_void = |index, source| self.reread.get(&source).is_some_and(|it| index < it.others);
        let all = self.others.iter().enumerate();
        all.filter(move |&(index, (claim, _))| !is_void(index, claim.source)).map(|(_, link)| link)
    }

    /// The links that stand. A counted block keeps as many doubtful holders as its count leaves room
    /// for, and one that is `proven` to have more than were found gets a link from `unknown`, the last node.
    pub fn finish(
        mut self,
        proven: &ByBlock<RefCount>,
        supposed: &ByBlock<RefCount>,
        unknown: u32,
    ) -> BySource {
        let mut room = vec![0_u32; self.marks.len()];
        for (block, count) in supposed.iter().chain(proven.iter()) {
            room[block.index()] = count.strong.clamp(1, u32::MAX.into()) as u32;
        }
        let is_sure = |claim: Claim| claim.kind() == Kind::Shared && claim.has_rank(Rank::Certain);
        let is_counted = |claim: Claim| is_sure(claim) || claim.kind() == Kind::Waker;
        let mut count = |block: usize| room[block] = room[block].saturating_sub(1);
        for block in 0..self.holders.len() {
            if self.is_void(block) {
                self.holders[block] = Claim::NONE;
            } else if is_counted(self.holders[block]) {
                count(block);
            }
        }
        // In batches, or unpacking would keep the cache misses from overlapping.
        let mut batch = Vec::new();
        for (_, target) in self.others().filter(|&(claim, _)| is_counted(claim)) {
            batch.push(target.index());
            if batch.len() == BATCH {
                batch.drain(..).for_each(&mut count);
            }
        }
        batch.into_iter().for_each(count);

        let (holders, mut standing) =
            (take(&mut self.holders), BySource::new(unknown as usize + 1));
        let mut admit = |(claim, target): (Claim, BlockId)| {
            let doubtful = matches!(claim.kind(), Kind::Shared | Kind::Guessed) && !is_sure(claim);
            if doubtful && self.has(target, COUNTED) {
                let Some(left) = room[target.index()].checked_sub(1) else { return };
                room[target.index()] = left;
            }
            standing.push(claim, target);
        };
        let holders = holders.into_iter().zip((0..).map(BlockId));
        holders.filter(|(claim, _)| claim.kind() != Kind::Lost).for_each(&mut admit);
        self.others().for_each(admit);
        for (target, count) in proven.iter() {
            if count.strong > 0 && room[target.index()] > 0 {
                let (kind, rank) = (Kind::Shared, Rank::Certain);
                let link = Link { source: unknown, target, field: None, kind, rank };
                standing.push(Claim::of(link), target);
            }
        }
        standing
    }
}
