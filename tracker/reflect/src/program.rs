//! The files of a program: its executable, its shared libraries, and their debug info.

use std::io;
use std::path::Path;

use heapsight_format::{Level, Module};

/// Gives the bytes of a file, for the rest of the process's life.
pub type Load = fn(&Path) -> io::Result<&'static [u8]>;

pub struct Program {}

impl Program {
    /// Opens nothing that is not needed. A file that is missing or is another build has no names.
    pub fn open(_modules: &[Module], _executable: &Path, _load: Load) -> Self {
        Self {}
    }

    /// The level of the executable.
    pub fn level(&self) -> Level {
        Level::Stripped
    }
}
