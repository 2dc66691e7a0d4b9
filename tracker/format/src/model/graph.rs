use super::{BlockId, FieldId, FrameId, ThreadId, TypeId};

/// Who points at whom. Its nodes are the blocks, in their order, and then the roots.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    pub threads: Vec<Thread>,
    pub roots: Vec<Root>,
    pub fields: Vec<Field>,
    /// Node `n` has the edges from `first_edges[n]` up to `first_edges[n + 1]`.
    pub first_edges: Vec<u32>,
    pub edges: Vec<Edge>,
    /// In block order, as is `ref_counts`.
    pub lengths: Vec<Length>,
    pub ref_counts: Vec<RefCount>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edge {
    pub target: BlockId,
    pub kind: EdgeKind,
    /// The last step to the pointer. None when it was scanned, or when only wrappers lead to it.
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

/// How much of a container's block is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Length {
    pub block: BlockId,
    /// In elements, as is `capacity`.
    pub len: u64,
    pub capacity: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RefCount {
    pub block: BlockId,
    pub strong: u64,
    pub weak: u64,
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

impl EdgeKind {
    /// Whether an edge of this kind keeps its target alive.
    #[inline]
    pub fn holds(self) -> bool {
        matches!(self, Self::Owning | Self::Shared | Self::Guessed)
    }
}
