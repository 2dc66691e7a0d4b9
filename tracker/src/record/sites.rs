//! Gives each distinct stack a number.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use heapsight_format::SiteId;
use once_cell::race::OnceRef;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::cache::Cache;
use crate::hash::mix;
use crate::mode;
use crate::sys::plugins::{self, Code};
use crate::sys::registers::Position;
use crate::sys::stack::Bounds;
use crate::sys::{Mutex, arena};
use crate::unwind::Unwinder;

pub const SITE_BITS: u32 = 18;
pub const MAX_SITES: usize = 1 << SITE_BITS;
const MAX_FRAMES: usize = 160;

/// How many frames a new site keeps while there are fewer than so many sites. The innermost frames are
/// the last to go, since they give the type. The last step needs only a site for each alignment.
const FRAMES_BY_CROWDING: [(usize, usize); 4] =
    [(MAX_FRAMES, MAX_SITES / 2), (24, MAX_SITES / 4 * 3), (8, MAX_SITES - 4096), (0, MAX_SITES)];

pub struct Site {
    /// Return addresses as `plugins::mark` gives them, innermost first.
    pub stack: &'static [u64],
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

type Shard = FxHashMap<u64, SiteId>;
type SiteCache = Cache<{ 1 << 16 }, 4, SITE_BITS>;

static BY_STACK: SiteCache = Cache::new();
/// Recursion can make every stack a new one, and floods `BY_STACK`. This keeps even that off the locks.
static BY_FOLDED_STACK: SiteCache = Cache::new();
static SHARDS: [Mutex<Shard>; 64] = [const { Mutex::new(Shard::with_hasher(FxBuildHasher)) }; 64];

/// In the order of their ids.
pub fn all() -> impl Iterator<Item = &'static Site> {
    SITES.iter().map_while(OnceRef::get)
}

pub fn get(site: SiteId) -> Option<&'static Site> {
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
    let salt = setting.salt();
    match unwinder.guess(from, bounds, move |hash| BY_STACK.get_likely(hash ^ salt)) {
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
    if let Some(hash) = unwinder.teach(from, bounds)
        && lasts
    {
        BY_STACK.insert(hash ^ salt, site.0);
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
    let stack = &*stack;
    let cut = overflowed || unwinder.is_cut();
    let folded_key = key_of(stack, cut, setting);
    let site = BY_FOLDED_STACK.get(folded_key).map(SiteId).or_else(|| {
        let site = mode::private(|| find_or_add(stack, cut, setting))?;
        BY_FOLDED_STACK.insert(folded_key, site.0);
        Some(site)
    })?;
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

fn key_of(stack: &[u64], cut: bool, setting: Setting) -> u64 {
    stack.iter().copied().fold(mix(mix(1, setting.bits()), cut.into()), mix)
}

/// Waiting for a shard could deadlock in a signal handler or after a fork. A failed try makes a second
/// site with the same stack, which reports merge.
fn find_or_add(stack: &[u64], cut: bool, setting: Setting) -> Option<SiteId> {
    FRAMES_BY_CROWDING.into_iter().find_map(|(frames, limit)| {
        let (stack, cut) = (&stack[..frames.min(stack.len())], cut || frames < stack.len());
        let setting = if frames == 0 { Setting { span: 0, ..setting } } else { setting };
        let (key, add) = (key_of(stack, cut, setting), || append(stack, cut, setting, limit));
        let Ok(mut shard) = SHARDS[(key >> 32) as usize % SHARDS.len()].try_lock() else {
            return add();
        };
        shard.get(&key).copied().or_else(|| add().inspect(|&site| _ = shard.insert(key, site)))
    })
}

fn append(stack: &[u64], cut: bool, setting: Setting, limit: usize) -> Option<SiteId> {
    let first_free = Some(COUNT.load(Relaxed)).filter(|&count| count < limit)?;
    let stack = arena::slice(stack.len(), |index| stack[index])?;
    let site = &*arena::value(Site { stack, cut, setting })?;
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
            let site =
                find_or_add(&[innermost; 25], false, Setting { align: 8, span: innermost as u32 })
                    .unwrap();
            let site = SITES[site.index()].get().unwrap();
            frames_kept.push((site.stack.len(), site.cut));
        }
        frames_kept.dedup();
        assert_eq!(frames_kept, [(25, false), (24, true), (8, true), (0, true)]);
    }
}
