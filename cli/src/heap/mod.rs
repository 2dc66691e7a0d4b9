//! What the analyses of a snapshot's graph share: which edges hold, and who holds each block.

mod by_site;
mod holders;
mod holding;
mod steps;

pub use by_site::BySite;
pub use holders::{Amount, Holder, HolderId, Holders, Step};
pub use holding::{Holding, Reach};
pub use steps::{kind_name, steps};
