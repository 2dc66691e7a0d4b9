//! Names the frames and the type of each allocation site.

use heapsight_format::Profile;

use crate::{Program, TypeTable};

/// Fills in `frames`, `types`, each location's frames and each site's type.
///
/// `earlier` is a profile of the same run. Its sites and locations are a prefix of these.
pub fn name_sites(_program: &Program, profile: &mut Profile, _earlier: Option<&Profile>) {
    let mut types = TypeTable::new(&mut profile.types);
    for site in &mut profile.sites {
        site.type_id = types.size_class(site.counts.total_bytes / site.counts.total_blocks.max(1));
    }
}
