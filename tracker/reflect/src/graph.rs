//! Finds the pointers between blocks, and the roots.

use heapsight_format::Snapshot;

use crate::{Image, Program};

/// Sets the snapshot's graph. Its blocks come typed by their sites, and may leave better typed.
pub fn trace(_program: &Program, _image: &Image, _snapshot: &mut Snapshot) {}
