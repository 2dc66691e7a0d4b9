//! A pointer that the walk has found, and how far it is trusted.

use heapsight_format::{BlockId, EdgeKind};

use super::steps::StepId;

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
    Lost,
    Owning,
    Shared,
    Weak,
    /// Holds nothing, but has a share in the strong count.
    Waker,
    Borrowed,
    Guessed,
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

/// A link without its target, in eight bytes.
#[derive(Clone, Copy, Default)]
pub struct Claim {
    pub source: u32,
    /// From the top: the step, three bits of kind, and four of rank.
    pub label: u32,
}

impl Claim {
    /// Its kind is `Lost`.
    pub const NONE: Self = Self { source: 0, label: 0 };

    #[inline]
    pub fn of(link: Link) -> Self {
        let step = link.field.map_or(0, StepId::number);
        Self { source: link.source, label: step << 7 | (link.kind as u32) << 4 | link.rank as u32 }
    }

    #[inline]
    pub fn field(self) -> Option<StepId> {
        StepId::from_number(self.label >> 7)
    }

    #[inline]
    pub fn kind(self) -> Kind {
        use Kind::*;
        [Lost, Owning, Shared, Weak, Waker, Borrowed, Guessed, Lost][self.label as usize >> 4 & 7]
    }

    #[inline]
    pub fn has_rank(self, rank: Rank) -> bool {
        self.label & 15 == rank as u32
    }

    #[inline]
    pub fn yields_to(self, rank: Rank) -> bool {
        (rank as u32) < self.label & 15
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
