use std::fmt;
use std::num::NonZeroU8;

use super::{BlockId, ByBlock, FrameId, ThreadId, TypeId};

/// Who points at whom. Its nodes are the blocks, in their order, and then the roots.
///
/// A path is a root's name and then the steps of each edge's field. It starts afresh at a [`Task`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    pub threads: Vec<Thread>,
    pub roots: Vec<Root>,
    pub fields: Vec<Field>,
    /// Node `n` has the edges from `first_edges[n]` up to `first_edges[n + 1]`.
    pub first_edges: Vec<u32>,
    pub edges: Vec<Edge>,
    /// Stands in for those two in a graph that has been traced, and is only to be written.
    pub packed_edges: Option<PackedEdges>,
    /// A block of bytes that is full has no length.
    pub lengths: ByBlock<Length>,
    pub ref_counts: ByBlock<RefCount>,
    /// In block order, as are the next two.
    pub tasks: Vec<Task>,
    /// A block may have several, as with `views`.
    pub held_as: Vec<HeldAs>,
    pub views: Vec<View>,
    /// Most often met first.
    pub unknown_layouts: Vec<UnknownLayout>,
}

/// Each node's edges as the file has them, in less than half the memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PackedEdges {
    pub(crate) nodes: u32,
    pub(crate) last_target: u32,
    pub(crate) columns: [Vec<u8>; 4],
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
}

/// Memory outside the heap that points into it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Root {
    pub kind: RootKind,
    /// How a path starts: `app::CACHE`, `app::main::state`, `stack of thread main`.
    pub name: String,
    pub type_id: Option<TypeId>,
    pub thread: Option<ThreadId>,
    /// For a local, where its function stands.
    pub frame: Option<FrameId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum RootKind {
    #[default]
    Static,
    ThreadLocal,
    /// A named variable in a frame.
    Local,
    /// The rest of a thread's stack and registers.
    Stack,
    /// A holder that was not found, but that a reference count proves.
    Unknown,
}

/// One step from the start of a node towards a pointer inside it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Field {
    /// The step before, which has a lower id.
    pub parent: Option<FieldId>,
    /// As it reads in a path: `.entries`, `[*]`, `[key]`.
    pub step: String,
    pub type_id: Option<TypeId>,
}

/// An index into [`Graph::fields`]. It takes three bytes even in an `Option`, so an edge takes eight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldId(NonZeroU8, [u8; 2]);

const _: () = assert!(size_of::<Edge>() == 8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edge {
    pub target: BlockId,
    pub kind: EdgeKind,
    /// The last step to the pointer. None when the target continues its holder's path: when only
    /// wrappers lead to it, when it is an inner block of one container, or when it was scanned.
    pub field: Option<FieldId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EdgeKind {
    #[default]
    Owning,
    /// An `Rc`, an `Arc`, or the like.
    Shared,
    Weak,
    Borrowed,
    /// Found by scanning. Guesses that lose to a better holder are not stored.
    Guessed,
}

/// How much a container holds. One of many blocks has it on the block that its owner points at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Length {
    pub kind: LengthKind,
    /// In elements, as is `capacity`.
    pub len: u64,
    /// Equal to `len`, unless this is a [`LengthKind::Buffer`].
    pub capacity: u64,
    /// The part of the block that is kept for the elements beyond `len`.
    pub spare_bytes: u64,
    /// The slot of the first element. Those of a `VecDeque` wrap around from there.
    pub head: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum LengthKind {
    /// One block with room to grow: a `Vec`, a `VecDeque`, a hash table.
    #[default]
    Buffer,
    /// A container of many blocks: a B-tree, a linked list.
    Nodes,
    /// A channel. Its length is the messages that wait.
    Queue,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RefCount {
    pub strong: u64,
    pub weak: u64,
}

/// A spawned future.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task {
    pub block: BlockId,
    /// The outermost async function that is the user's; without one, whatever was spawned.
    pub function: FrameId,
    pub state: TaskState,
    /// The innermost `.await` in the user's code at which it waits; without one, the outermost.
    pub await_site: Option<FrameId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TaskState {
    #[default]
    Unstarted,
    Waiting,
    Finished,
}

/// A block that is held through a trait object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeldAs {
    pub block: BlockId,
    /// Such as `dyn app::Shape`.
    pub type_id: TypeId,
}

/// The part of a buffer that a `Bytes` or a `BytesMut` can see. Views may overlap, but no two are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct View {
    pub block: BlockId,
    pub offset: u64,
    pub len: u64,
}

/// A type whose values had to be scanned for pointers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnknownLayout {
    pub type_id: TypeId,
    /// How many values of it pointed at blocks.
    pub count: u64,
}

impl Graph {
    pub fn node_count(&self) -> usize {
        self.first_edges.len().saturating_sub(1)
    }

    pub fn block_count(&self) -> usize {
        self.node_count() - self.roots.len()
    }

    #[inline]
    pub fn edges_of(&self, node: usize) -> &[Edge] {
        &self.edges[self.first_edges[node] as usize..self.first_edges[node + 1] as usize]
    }
}

impl FieldId {
    /// No index reaches this.
    pub const LIMIT: usize = 255 << 16;

    #[inline]
    pub const fn new(index: usize) -> Self {
        assert!(index < Self::LIMIT, "too many fields");
        Self(NonZeroU8::MIN.saturating_add((index >> 16) as u8), (index as u16).to_be_bytes())
    }

    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0.get() - 1) << 16 | usize::from(u16::from_be_bytes(self.1))
    }
}

impl fmt::Debug for FieldId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FieldId({})", self.index())
    }
}

impl EdgeKind {
    /// Whether an edge of this kind keeps its target alive.
    #[inline]
    pub fn holds(self) -> bool {
        matches!(self, Self::Owning | Self::Shared | Self::Guessed)
    }
}
