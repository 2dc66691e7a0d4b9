//! What the analyses of a snapshot's graph share: which edges hold, and who holds each block.

mod by_site;
mod holders;
mod holding;
mod lookup;

pub use by_site::BySite;
pub use holders::{Amount, Holder, HolderId, Holders, Step};
pub use holding::{Holding, Reach};
pub use lookup::{block_at, kind_name, ref_count, stack_of, steps};
