//! Decides who holds each block. Moves leave stale copies of pointers behind, so several claim it.

use std::collections::HashMap;

use heapsight_format::{BlockId, EdgeKind, RefCount};

use super::steps::StepId;

/// How far up its holders a claimant is checked for lying below the block that it claims.
const ANCESTORS: usize = 64;
const NOBODY: u32 = u32::MAX;

pub struct Links {
    all: Vec<Link>,
    /// For each block, the link that reached it first or took it over.
    holders: Vec<u32>,
    marks: Vec<u8>,
    /// For a block that was read again, how many links there were before. Its older ones are void.
    reread: HashMap<u32, u32>,
    /// Set once everything that the roots reach is held. Guesses then take nothing from anyone.
    pub settled: bool,
}

#[derive(Clone, Copy)]
pub struct Link {
    /// A block, or after the blocks a root.
    pub source: u32,
    pub target: BlockId,
    pub field: Option<StepId>,
    pub kind: Kind,
    pub rank: Rank,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Owning,
    Shared,
    Weak,
    /// Holds nothing, but has a share in the strong count.
    Waker,
    Borrowed,
    Guessed,
    Lost,
}

/// How far a pointer is trusted, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// A field of a static or of a live block.
    Certain,
    /// In a suspended future or a `ManuallyDrop`, from which it may have been moved.
    Saved,
    /// A local in the user's code.
    Local,
    /// A local in a library's frame or in a closed scope, or one that is seen through a reference.
    Foreign,
    /// One of the three above, where the allocation stack gives the block another type. Also a
    /// future that had to be searched for, and a closure that may be running.
    Disputed,
    /// Read by its type from memory that may not be initialised.
    Unsure,
    /// A raw pointer to a block of its pointee's size.
    Raw,
    /// A word in a static or a block, which points where an owner would.
    Scanned,
    /// The same on a stack.
    Stack,
    /// A word that points elsewhere into a block, or that seems to lie in spare capacity.
    Faint,
    FaintStack,
}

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
const REREAD: u8 = 4;
const COUNTED: u8 = 8;
/// Its strong count is above one.
const MANY: u8 = 16;

impl Links {
    pub fn new(blocks: usize) -> Self {
        let (holders, marks) = (vec![NOBODY; blocks], vec![0; blocks]);
        let all = Vec::with_capacity(blocks + blocks / 8);
        Self { all, holders, marks, reread: HashMap::new(), settled: false }
    }

    /// Adds a link that holds nothing.
    pub fn note(&mut self, link: Link) {
        self.all.push(link);
    }

    /// Loads what is kept about a block.
    #[inline]
    pub fn warm(&self, block: BlockId) -> (u32, u8) {
        (self.holders[block.index()], self.marks[block.index()])
    }

    /// Whether a claim is worth making.
    #[inline]
    pub fn is_open_to(&self, block: BlockId, rank: Rank) -> bool {
        let holder = self.holders[block.index()];
        holder == NOBODY
            || rank < self.all[holder as usize].rank
            || self.is_void(holder)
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
        let index = self.holders[target.index()];
        let mut stale = !self.has(target, TYPED);
        match self.all.get(index as usize).copied() {
            None if guessed && !self.has(target, COUNTED) && self.closes_cycle(link) => {
                return Verdict::Refused;
            }
            None => self.install(link),
            Some(old) if self.is_void(index) => {
                stale |= old.rank != Rank::Certain;
                self.install(link);
            }
            // A library copies a handle from frame to frame, and only a count could tell how many are real.
            Some(_) if link.rank == Rank::Foreign && !self.has(target, COUNTED) && !stale => {
                return Verdict::Refused;
            }
            Some(old) if link.kind == Kind::Shared && old.kind != Kind::Owning => self.note(link),
            Some(_) if guessed && link.rank < Rank::Faint && self.has(target, MANY) => {
                self.note(link)
            }
            Some(old)
                if link.rank >= old.rank
                    || (guessed && self.settled)
                    || self.closes_cycle(link) =>
            {
                return Verdict::Refused;
            }
            Some(old) => {
                // A moved-from `Vec` has the right buffer, and the length that it had then.
                stale |= old.kind == Kind::Owning;
                self.all[index as usize].kind = Kind::Lost;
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
        self.holders[link.target.index()] = self.all.len() as u32;
        self.all.push(link);
    }

    /// Whether the source is held through the target. When that is too far to tell, a guess may be.
    fn closes_cycle(&self, link: Link) -> bool {
        let mut node = link.source;
        for _ in 0..ANCESTORS {
            if node == link.target.0 {
                return true;
            }
            match self.holders.get(node as usize).and_then(|&link| self.all.get(link as usize)) {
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
        self.marks[block.index()] |= REREAD;
        self.reread.insert(block.0, self.all.len() as u32);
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
    fn is_void(&self, index: u32) -> bool {
        let source = self.all[index as usize].source;
        self.marks.get(source as usize).is_some_and(|marks| marks & REREAD != 0)
            && index < self.reread[&source]
    }

    /// The links that stand. A counted block keeps as many doubtful holders as its count leaves room
    /// for, and one that is `proven` to have more than were found gets a link from `unknown`.
    pub fn finish(mut self, proven: &[RefCount], supposed: &[RefCount], unknown: u32) -> Vec<Link> {
        let mut room = std::mem::take(&mut self.holders);
        for count in supposed.iter().chain(proven) {
            room[count.block.index()] = count.strong.clamp(1, u32::MAX.into()) as u32;
        }
        let is_sure = |link: &Link| link.kind == Kind::Shared && link.rank == Rank::Certain;
        for index in 0..self.all.len() {
            let link = self.all[index];
            if self.is_void(index as u32) {
                self.all[index].kind = Kind::Lost;
            } else if is_sure(&link) || link.kind == Kind::Waker {
                room[link.target.index()] = room[link.target.index()].saturating_sub(1);
            }
        }
        for link in &mut self.all {
            let doubtful = matches!(link.kind, Kind::Shared | Kind::Guessed) && !is_sure(link);
            if doubtful && self.marks[link.target.index()] & COUNTED != 0 {
                match &mut room[link.target.index()] {
                    0 => link.kind = Kind::Lost,
                    room => *room -= 1,
                }
            }
        }
        self.all.retain(|link| link.kind != Kind::Lost);
        let short = proven.iter().filter(|count| count.strong > 0 && room[count.block.index()] > 0);
        self.all.extend(short.map(|count| Link {
            source: unknown,
            target: count.block,
            field: None,
            kind: Kind::Shared,
            rank: Rank::Certain,
        }));
        self.all
    }
}

impl Kind {
    pub fn of_edge(self) -> EdgeKind {
        match self {
            Self::Owning => EdgeKind::Owning,
            Self::Shared => EdgeKind::Shared,
            Self::Weak | Self::Waker => EdgeKind::Weak,
            Self::Borrowed => EdgeKind::Borrowed,
            Self::Guessed | Self::Lost => EdgeKind::Guessed,
        }
    }
}

impl Rank {
    pub const COUNT: usize = Self::FaintStack as usize + 1;

    pub fn is_on_stack(self) -> bool {
        matches!(self, Self::Local | Self::Foreign | Self::Stack | Self::FaintStack)
    }
}
