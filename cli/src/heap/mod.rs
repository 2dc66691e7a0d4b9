//! What the analyses of a snapshot's graph share: which edges hold, and who holds each block.

mod holders;
mod holding;

pub use holders::{Amount, Holder, HolderId, Holders, Step};
pub use holding::{Holding, Reach};
