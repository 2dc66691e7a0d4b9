//! The variables in the frames of each thread whose stack can be unwound.

use heapsight_format::Frame;

use crate::dwarf::Die;
use crate::{Image, Program};

/// A variable or parameter. It may have been moved from, or not be initialised yet.
pub struct Local {
    /// An index into [`Image::threads`].
    pub thread: usize,
    /// Its function, inlined or not, and where that stands.
    pub frame: Frame,
    /// How many frames, inlined ones included, lie between it and the innermost.
    pub depth: usize,
    pub name: &'static str,
    pub type_die: Die,
    pub place: Place,
    /// Whether execution has left its lexical scope. There are such locals only at a peak.
    pub closed: bool,
    /// Whether this is what a `drop_in_place` frame is dropping. There are such only at a peak.
    pub dropping: bool,
}

pub enum Place {
    /// An address in the process.
    Memory(u64),
    /// Put together from registers, stack slots and constants. Bytes past the end are unknown too.
    Pieces(Vec<Option<u8>>),
}

/// By thread, innermost frame first.
pub fn locals(_program: &Program, _image: &Image) -> Vec<Local> {
    Vec::new()
}
