//! What one pass over a unit learns: where each function's code is, and what encloses what.

use std::cell::OnceCell;

use gimli::{Abbreviation, UnitOffset, constants as dw};

use super::{AddressMap, Body, Entry, Unit};

pub(super) struct Outline {
    pub subprograms: AddressMap<Subprogram>,
    /// The namespaces and types that have children, in the order of their offsets.
    scopes: Vec<Scope>,
}

type Subprogram = (UnitOffset, OnceCell<Body>);

struct Scope {
    start: UnitOffset,
    end: UnitOffset,
    parent: Option<usize>,
}

impl Outline {
    pub fn read(unit: &'static Unit) -> Self {
        let (mut subprograms, mut scopes) = (Vec::new(), Vec::new());
        // What was read before an error is still right.
        _ = scan(unit, &mut subprograms, &mut scopes);
        Self { subprograms: AddressMap::new(subprograms), scopes }
    }

    /// The innermost namespace or type around an entry.
    pub fn parent(&self, offset: UnitOffset) -> Option<UnitOffset> {
        let mut index = self.scopes.partition_point(|scope| scope.start < offset).checked_sub(1)?;
        while self.scopes[index].end <= offset {
            index = self.scopes[index].parent?;
        }
        Some(self.scopes[index].start)
    }
}

fn scan(
    unit: &'static Unit,
    subprograms: &mut Vec<(gimli::Range, Subprogram)>,
    scopes: &mut Vec<Scope>,
) -> gimli::Result<()> {
    let unit = unit.raw();
    let mut entries = unit.entries_raw(None)?;
    let mut entry = Entry::null();
    // For each open entry, the scope that was current before it.
    let mut open = Vec::new();
    let mut current: Option<usize> = None;
    while !entries.is_empty() {
        let offset = entries.next_offset();
        let Some(abbreviation) = entries.read_abbreviation()? else {
            let outer = open.pop().flatten();
            if let Some(closed) = current.filter(|_| current != outer) {
                scopes[closed].end = offset;
            }
            current = outer;
            continue;
        };
        let tag = abbreviation.tag();
        if abbreviation.has_children() {
            open.push(current);
            if let dw::DW_TAG_namespace
            | dw::DW_TAG_structure_type
            | dw::DW_TAG_enumeration_type
            | dw::DW_TAG_union_type = tag
            {
                scopes.push(Scope { start: offset, end: UnitOffset(usize::MAX), parent: current });
                current = Some(scopes.len() - 1);
            }
        }
        if matches!(tag, dw::DW_TAG_subprogram) && has_code(abbreviation) {
            entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
            let ranges = unit.die_ranges(&entry).unwrap_or_default();
            subprograms
                .extend(ranges.map_while(Result::ok).map(|at| (at, (offset, OnceCell::new()))));
        } else {
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    Ok(())
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    let mut attributes = abbreviation.attributes().iter();
    attributes.any(|spec| matches!(spec.name(), dw::DW_AT_low_pc | dw::DW_AT_ranges))
}
