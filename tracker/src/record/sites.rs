//! Gives each distinct stack a number.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use heapsight_format::SiteId;
use once_cell::race::OnceRef;

use crate::cache::Cache;
use crate::hash::mix;
use crate::sys::arena;
use crate::sys::plugins::{self, Code};
use crate::sys::registers::Position;
use crate::sys::stack::Bounds;
use crate::unwind::{self, Unwinder};

pub const SITE_BITS: u32 = unwind::ANSWER_BITS;
pub const MAX_SITES: usize = 1 << SITE_BITS;
const MAX_FRAMES: usize = 160;

/// How many frames a new site keeps while there are fewer than so many sites. The innermost frames are
/// the last to go, since they give the type. The last step needs only a site for each alignment.
const FRAMES_BY_CROWDING: [(usize, usize); 4] =
    [(MAX_FRAMES, MAX_SITES / 2), (24, MAX_SITES / 4 * 3), (8, MAX_SITES - 4096), (0, MAX_SITES)];

pub struct Site<'a> {
    /// Return addresses as `plugins::mark` gives them, innermost first.
    pub stack: &'a [u64],
    pub cut: bool,
    pub setting: Setting,
}

/// What tells sites apart besides their stacks.
#[derive(Clone, Copy)]
pub struct Setting {
    pub align: u32,
    /// As `spans::current` gives it.
    pub span: u32,
}

impl Setting {
    #[inline(always)]
    fn bits(self) -> u64 {
        (self.span as u64) << 32 | self.align as u64
    }

    /// Any change that can be undone will do, for a hash that is mixed already.
    #[inline(always)]
    fn salt(self) -> u64 {
        self.bits().wrapping_mul(0x1234_5679)
    }
}

/// Append-only and without holes, so that the frozen copy can read it wherever the cut falls.
static SITES: [OnceRef<'static, Site>; MAX_SITES] = [const { OnceRef::new() }; MAX_SITES];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// An open table of the sites' numbers, each under the high bits of its hash. It is at most half full.
static INDEX: [AtomicU64; 2 * MAX_SITES] = [const { AtomicU64::new(0) }; 2 * MAX_SITES];
/// By the unwinder's hashes, of which a site may have many.
static BY_STACK: Cache<{ 1 << 16 }, 4, SITE_BITS> = Cache::new();

/// In the order of their ids.
pub fn all() -> impl Iterator<Item = &'static Site<'static>> {
    SITES.iter().map_while(OnceRef::get)
}

pub fn get(site: SiteId) -> Option<&'static Site<'static>> {
    SITES.get(site.index())?.get()
}

/// The site of the stack of the function that `from` describes.
#[inline(always)]
pub fn of(
    unwinder: &mut Unwinder,
    from: Position,
    bounds: &Bounds,
    setting: Setting,
) -> Option<SiteId> {
    match unwinder.guess(from, bounds, setting.salt(), |key| BY_STACK.get(key)) {
        Some(site) => Some(SiteId(site)),
        None => by_unwinding(unwinder, from, bounds, setting),
    }
}

#[inline(never)]
fn by_unwinding(
    unwinder: &mut Unwinder,
    from: Position,
    bounds: &Bounds,
    setting: Setting,
) -> Option<SiteId> {
    let salt = setting.salt();
    let key = unwinder.unwind(from, bounds) ^ salt;
    let (site, lasts) = match BY_STACK.get(key) {
        Some(site) => (SiteId(site), true),
        None => of_new_stack(unwinder, key, setting)?,
    };
    if lasts && let Some(key) = unwinder.teach(from, bounds, salt, site.0) {
        BY_STACK.insert(key, site.0);
    }
    Some(site)
}

/// Also returns whether the addresses will always mean this site. Those of a plugin may later be another's.
#[cold]
#[inline(never)]
fn of_new_stack(unwinder: &Unwinder, key: u64, setting: Setting) -> Option<(SiteId, bool)> {
    let mut buffer = [0; MAX_FRAMES];
    let (stack, overflowed) = fold(unwinder.stack(), &mut buffer);
    stack.iter_mut().for_each(|pc| *pc = plugins::mark(*pc));
    let site = find_or_add(Site { stack, cut: overflowed || unwinder.is_cut(), setting })?;
    let lasts = stack.iter().all(|&mark| matches!(plugins::code_at(mark), Code::Lasting(_)));
    if lasts {
        BY_STACK.insert(key, site.0);
    }
    Some((site, lasts))
}

/// Keeps the innermost use of each return address. Erasing whole loops would give fewer sites, but would
/// lose the user's nearest frame whenever a function of a library stands on both sides of it.
fn fold(stack: impl Iterator<Item = u64>, kept: &mut [u64; MAX_FRAMES]) -> (&mut [u64], bool) {
    let mut count = 0;
    // An open table of the places in `kept`, from 1.
    let mut places = [0u8; 256];
    for pc in stack {
        let mut bucket = mix(0, pc) as u8;
        while places[bucket as usize] != 0 && kept[places[bucket as usize] as usize - 1] != pc {
            bucket = bucket.wrapping_add(1);
        }
        if places[bucket as usize] == 0 {
            if count == MAX_FRAMES {
                return (kept, true);
            }
            kept[count] = pc;
            count += 1;
            places[bucket as usize] = count as u8;
        }
    }
    (&mut kept[..count], false)
}

fn find_or_add(Site { stack, cut, setting }: Site) -> Option<SiteId> {
    FRAMES_BY_CROWDING.into_iter().find_map(|(frames, limit)| {
        let (stack, cut) = (&stack[..frames.min(stack.len())], cut || frames < stack.len());
        let setting = if frames == 0 { Setting { span: 0, ..setting } } else { setting };
        look_up(&Site { stack, cut, setting }, limit)
    })
}

/// Adds the site if there are fewer than `limit`. Where two threads do so at once, one's stays unused.
fn look_up(site: &Site, limit: usize) -> Option<SiteId> {
    let hash = site.stack.iter().copied().fold(mix(site.setting.bits(), 2 + site.cut as u64), mix);
    let (tag, mut added) = ((hash >> SITE_BITS | 1) << SITE_BITS, None);
    for probe in 0.. {
        let cell = &INDEX[(hash as usize % INDEX.len() + probe) % INDEX.len()];
        if cell.load(Relaxed) == 0 {
            let id = *added.insert(added.or_else(|| append(site, limit))?);
            let _ = cell.compare_exchange(0, tag | u64::from(id.0), Release, Relaxed);
        }
        let id = cell.load(Acquire) ^ tag;
        if id >> SITE_BITS == 0 {
            return Some(SiteId(id as u32));
        }
    }
    None
}

fn append(site: &Site, limit: usize) -> Option<SiteId> {
    let first_free = Some(COUNT.load(Relaxed)).filter(|&count| count < limit)?;
    let stack = arena::slice(site.stack.len(), |index| site.stack[index])?;
    let site = &*arena::value(Site { stack, cut: site.cut, setting: site.setting })?;
    let index = (first_free..MAX_SITES).find(|&index| SITES[index].set(site).is_ok())?;
    COUNT.fetch_max(index + 1, Relaxed);
    Some(SiteId::new(index))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_keeps_the_innermost_use_of_each_address() {
        let mut buffer = [0; MAX_FRAMES];
        assert_eq!(
            fold([1, 2, 3, 2, 3, 2, 4, 1, 5].into_iter(), &mut buffer),
            (&mut [1, 2, 3, 4, 5][..], false)
        );
        let (kept, overflowed) = fold(0..1000, &mut buffer);
        assert!(overflowed && kept.iter().copied().eq(0..MAX_FRAMES as u64));
    }

    #[test]
    fn a_crowded_table_keeps_fewer_frames_and_never_runs_out() {
        let mut frames_kept = Vec::new();
        for innermost in 0..MAX_SITES as u64 + 1000 {
            let setting = Setting { align: 8, span: innermost as u32 };
            let site = || find_or_add(Site { stack: &[innermost; 25], cut: false, setting });
            let id = site().unwrap();
            assert_eq!(site(), Some(id));
            let site = get(id).unwrap();
            frames_kept.push((site.stack.len(), site.cut));
        }
        frames_kept.dedup();
        assert_eq!(frames_kept, [(25, false), (24, true), (8, true), (0, true)]);
    }
}
