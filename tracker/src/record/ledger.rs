//! One thread's counts for each site. Only that thread writes them, so plain loads and stores do.
//!
//! A block may be freed by another thread than made it. So one ledger's live figures may be below zero,
//! and wrap; only their sum over all ledgers means anything.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use heapsight_format::{Counts, SiteId};
use once_cell::race::OnceRef;

use super::heap;
use super::sites::MAX_SITES;
use crate::sys::arena;

const SITES_PER_PAGE: usize = 64;

type Page = [Account; SITES_PER_PAGE];

pub struct Ledger {
    /// Made when first used: most threads meet few of the sites.
    pages: &'static [OnceRef<'static, Page>; MAX_SITES / SITES_PER_PAGE],
    all: Flow,
}

#[derive(Default)]
#[repr(align(64))]
struct Account {
    flow: Flow,
    /// The live figures as they were at the heap's peak number `epoch`. They are saved when the account
    /// is first touched after that peak; until then the current ones are still right.
    at_peak: Amount,
    epoch: AtomicU64,
}

#[derive(Default)]
struct Flow {
    allocated: Amount,
    freed: Amount,
}

#[derive(Default)]
struct Amount {
    blocks: AtomicU64,
    bytes: AtomicU64,
}

impl Ledger {
    pub fn new() -> Option<Self> {
        Some(Self { pages: arena::array()?, all: Flow::default() })
    }

    #[inline(always)]
    pub fn allocated(&self, site: SiteId, bytes: u64) -> Option<()> {
        self.touch(site)?.allocated.add(bytes);
        self.all.allocated.add(bytes);
        Some(())
    }

    #[inline(always)]
    pub fn freed(&self, site: SiteId, bytes: u64) -> Option<()> {
        self.touch(site)?.freed.add(bytes);
        self.all.freed.add(bytes);
        Some(())
    }

    /// Blocks and bytes.
    pub fn all_allocated(&self) -> [u64; 2] {
        self.all.allocated.get()
    }

    pub fn all_freed(&self) -> [u64; 2] {
        self.all.freed.get()
    }

    /// Adds this thread's part of each site's figures.
    pub fn add_to(&self, sites: &mut [Counts]) {
        for (page, sites) in self.pages.iter().zip(sites.chunks_mut(SITES_PER_PAGE)) {
            for (account, site) in page.get().into_iter().flatten().zip(sites) {
                let saved = account.epoch.load(Relaxed) == heap::epoch();
                let [blocks, bytes] =
                    if saved { account.at_peak.get() } else { account.flow.live() };
                site.peak_blocks = site.peak_blocks.wrapping_add(blocks);
                site.peak_bytes = site.peak_bytes.wrapping_add(bytes);
                let [blocks, bytes] = account.flow.live();
                site.live_blocks = site.live_blocks.wrapping_add(blocks);
                site.live_bytes = site.live_bytes.wrapping_add(bytes);
                let [blocks, bytes] = account.flow.allocated.get();
                site.total_blocks += blocks;
                site.total_bytes += bytes;
            }
        }
    }

    #[inline(always)]
    fn touch(&self, site: SiteId) -> Option<&Flow> {
        let cell = &self.pages[site.index() % MAX_SITES / SITES_PER_PAGE];
        let page = match cell.get() {
            Some(page) => page,
            None => make_page(cell)?,
        };
        let account = &page[site.index() % SITES_PER_PAGE];
        let epoch = heap::epoch();
        if account.epoch.load(Relaxed) != epoch {
            account.at_peak.set(account.flow.live());
            account.epoch.store(epoch, Relaxed);
        }
        Some(&account.flow)
    }
}

#[cold]
fn make_page(cell: &OnceRef<'static, Page>) -> Option<&'static Page> {
    cell.set(arena::array()?).ok()?;
    cell.get()
}

impl Flow {
    #[inline(always)]
    fn live(&self) -> [u64; 2] {
        let (allocated, freed) = (self.allocated.get(), self.freed.get());
        [allocated[0].wrapping_sub(freed[0]), allocated[1].wrapping_sub(freed[1])]
    }
}

impl Amount {
    #[inline(always)]
    fn get(&self) -> [u64; 2] {
        [self.blocks.load(Relaxed), self.bytes.load(Relaxed)]
    }

    #[inline(always)]
    fn set(&self, [blocks, bytes]: [u64; 2]) {
        self.blocks.store(blocks, Relaxed);
        self.bytes.store(bytes, Relaxed);
    }

    #[inline(always)]
    fn add(&self, size: u64) {
        self.blocks.store(self.blocks.load(Relaxed) + 1, Relaxed);
        self.bytes.store(self.bytes.load(Relaxed).wrapping_add(size), Relaxed);
    }
}
