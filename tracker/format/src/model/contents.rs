use super::{BlockId, LayoutId};

/// The bytes of the blocks, and how to read them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// By block, where its bytes end in `bytes`. Of a large block, only the first are there.
    pub ends: Vec<u64>,
    pub bytes: Vec<u8>,
    pub layouts: Vec<Layout>,
    /// By type, the layout of its blocks.
    pub of_types: Vec<Option<LayoutId>>,
}

/// How a type's values lie in memory. Numbers are little-endian.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Of a type, as source code spells it; of a variant, its own.
    pub name: String,
    pub size: u64,
    pub kind: LayoutKind,
    /// Their layouts have lower ids.
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LayoutKind {
    #[default]
    Opaque,
    Unsigned,
    Signed,
    Float,
    Bool,
    Char,
    Pointer,
    /// Its parts are the fields. A wrapper has one, with no name.
    Struct,
    /// Its first part is the tag, and the others are the variants.
    Enum,
    /// Its part is the first element.
    Array,
    /// Its parts are a pointer to text, and a length.
    Str,
    /// Its parts are a pointer to elements, and a length.
    Slice,
    /// A block of text, which starts after `size` bytes.
    Text,
    /// A block of elements. Its part is the first.
    Elements,
    /// The block of a hashbrown table: buckets, each like its part, and then their control bytes.
    Table,
    /// A node of a B-tree. Its parts are its length, its first key and its first value.
    Node,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub name: String,
    pub offset: u64,
    pub layout: LayoutId,
    /// For a variant, the low 64 bits of the tag that selects it. One that has none takes all others.
    pub tag: Option<u64>,
}

impl Contents {
    pub fn of(&self, block: BlockId) -> &[u8] {
        let start = block.index().checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start as usize..self.ends[block.index()] as usize]
    }
}
