//! The flags that say which blocks a command is about.

use anyhow::{Context, Result, bail};
use heapsight_format::{BlockId, Snapshot};
use regex::Regex;

use crate::heap::block_at;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// The blocks in whose type this is found
    #[arg(long = "type", value_name = "REGEX")]
    pub type_name: Option<Regex>,
    /// The block at this address, as other reports print it
    #[arg(long, value_name = "ID", value_parser = address)]
    pub id: Option<u64>,
}

impl Target {
    /// Tells the blocks that are meant from the others. There may be none.
    pub fn test<'a>(&self, snapshot: &'a Snapshot) -> impl Fn(BlockId) -> bool + use<'a> {
        let blocks = &snapshot.blocks;
        let is_meant = |name| self.type_name.as_ref().is_some_and(|regex| names_type(regex, name));
        let types: Vec<_> = snapshot.profile.types.iter().map(|ty| is_meant(&ty.name)).collect();
        let one = self.id.and_then(|address| block_at(blocks, address));
        move |block| Some(block) == one || types[blocks.types[block.index()].index()]
    }

    /// The error for a snapshot without such a block.
    pub fn missing<T>(&self, number: u32) -> Result<T> {
        match (&self.type_name, self.id) {
            (Some(regex), _) => bail!(
                "no live block of snapshot {number} has a type that matches `{regex}`; `heapsight types` lists them"
            ),
            (_, id) => bail!(
                "snapshot {number} has no block at {:#x}; an id lasts until its block is freed or reallocated, so name its snapshot with --at",
                id.unwrap_or_default()
            ),
        }
    }
}

/// A whole name that is copied from a report counts too, though its brackets mean more to a regex.
pub fn names_type(regex: &Regex, name: &str) -> bool {
    regex.is_match(name) || regex.as_str() == name
}

/// An address as an id.
pub fn id(address: u64) -> String {
    format!("{address:#x}")
}

pub fn address(text: &str) -> Result<u64> {
    let text = text.trim().to_lowercase().replace('_', "");
    let digits = text.strip_prefix("0x").unwrap_or(&text);
    u64::from_str_radix(digits, 16).context("an id is an address such as 0x55d0c0de1230")
}
