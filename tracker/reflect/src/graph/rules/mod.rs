//! One rule for each kind of value that has pointers. A rule reads a layout from the debug info by
//! the names of its fields, once, and gives back what to do with each value of that type.

mod boxed;
mod btree;
mod bytes;
mod cells;
pub mod coroutine;
pub mod enums;
mod epoch;
mod gc_arena;
pub mod hash_table;
mod index_map;
mod linked_list;
mod mpmc;
mod pointee;
pub mod rc;
mod smallvec;
mod thread;
mod tokio_channel;
mod tokio_task;
mod vec;

use super::plan::{Context, Planner, Visit};
use super::types::{Shape, Ty};
use super::walk::Walk;

/// None if the layout is not the one that the rule knows.
pub type Rule = fn(&mut Planner, Ty, Context) -> Option<Visit>;

/// A module, a type in it or below it, and the type's rule.
const RULES: &[(&str, &str, Rule)] = &[
    ("alloc::vec::", "Vec", vec::vec),
    ("alloc::vec::", "IntoIter", vec::into_iter),
    ("alloc::collections::", "VecDeque", vec::deque),
    ("alloc::collections::", "BTreeMap", btree::map),
    ("alloc::collections::", "LinkedList", linked_list::list),
    ("alloc::rc::", "Rc", rc::strong),
    ("alloc::rc::", "Weak", rc::weak),
    ("alloc::sync::", "Arc", rc::strong),
    ("alloc::sync::", "Weak", rc::weak),
    ("core::mem::", "ManuallyDrop", cells::manually_drop),
    ("core::mem::", "MaybeUninit", cells::maybe_uninit),
    ("core::task::", "Waker", rc::waker),
    ("std::sync::", "LazyLock", cells::once),
    ("std::sync::", "OnceLock", cells::once),
    ("std::sync::mpmc::array::", "Channel", mpmc::array),
    ("std::sync::mpmc::counter::", "Receiver", mpmc::end),
    ("std::sync::mpmc::counter::", "Sender", mpmc::end),
    ("std::sync::mpmc::list::", "Channel", mpmc::list),
    ("std::sys::thread_local::", "Storage", cells::thread_local),
    ("std::thread::", "Thread", thread::handle),
    ("allocator_api2::", "Box", boxed::wrapping),
    ("allocator_api2::", "Vec", vec::vec),
    ("bytes::", "Bytes", bytes::bytes),
    ("bytes::", "BytesMut", bytes::bytes_mut),
    ("crossbeam_channel::counter::", "Receiver", mpmc::end),
    ("crossbeam_channel::counter::", "Sender", mpmc::end),
    ("crossbeam_channel::flavors::array::", "Channel", mpmc::array),
    ("crossbeam_channel::flavors::list::", "Channel", mpmc::list),
    ("crossbeam_deque::", "Buffer", epoch::retired_buffer),
    ("crossbeam_deque::", "Inner", epoch::deque),
    ("crossbeam_epoch::", "Atomic", epoch::pointer),
    ("crossbeam_epoch::", "Deferred", epoch::deferred),
    ("crossbeam_epoch::", "Entry", nothing),
    ("crossbeam_epoch::", "List", epoch::threads),
    ("crossbeam_epoch::", "LocalHandle", epoch::handle),
    ("crossbeam_epoch::", "Node", nothing),
    ("crossbeam_epoch::", "Owned", epoch::pointer),
    ("crossbeam_epoch::", "Queue", epoch::queue),
    ("crossbeam_epoch::", "Shared", epoch::pointer),
    ("gc_arena::", "Context", gc_arena::context),
    ("gc_arena::", "Gc", gc_arena::strong),
    ("gc_arena::", "GcBox", nothing),
    ("gc_arena::", "GcWeak", gc_arena::weak),
    ("hashbrown::", "RawTable", hash_table::table),
    ("hashbrown::", "RawTableInner", hash_table::other_table),
    ("indexmap::", "Bucket", index_map::entry),
    ("indexmap::", "Core", index_map::core),
    ("indexmap::", "IndexMapCore", index_map::core),
    ("lazy_static::", "Lazy", cells::once),
    ("smallvec::", "SmallVec", smallvec::small_vec),
    ("tokio::runtime::task::", "RawTask", tokio_task::handle),
    ("tokio::sync::mpsc::list::", "Rx", tokio_channel::queue),
    ("tokio::sync::mpsc::list::", "Tx", nothing),
    ("tokio::util::linked_list::", "LinkedList", tokio_task::list),
    ("tokio::util::linked_list::", "Pointers", nothing),
];

/// The fields of these modules' types are no steps of a path.
const WRAPPERS: &[&str] = &[
    "alloc::",
    "core::",
    "std::",
    "crossbeam_channel::",
    "crossbeam_deque::",
    "crossbeam_utils::",
    "dashmap::",
    "gc_arena::",
    "hashbrown::",
    "indexmap::",
    "lock_api::",
    "once_cell::",
    "parking_lot::",
    "slab::",
    "tokio::loom::",
    "tokio::runtime::task::",
    "tokio::sync::",
    "tokio::task::",
    "tokio::util::",
];

/// A container that is built on others, and gives their blocks its name.
pub struct Facade {
    module: &'static str,
    name: &'static str,
    /// Whether it starts with a slice of shards.
    pub sharded: bool,
}

const FACADES: &[Facade] = &[
    plain("alloc::", "BTreeSet"),
    plain("alloc::", "BinaryHeap"),
    plain("alloc::", "CString"),
    plain("alloc::", "String"),
    plain("std::", "HashMap"),
    plain("std::", "HashSet"),
    plain("std::", "OsString"),
    plain("std::", "PathBuf"),
    plain("dashmap::", "DashSet"),
    plain("hashbrown::", "HashMap"),
    plain("hashbrown::", "HashSet"),
    plain("hashbrown::", "HashTable"),
    plain("indexmap::", "IndexMap"),
    plain("indexmap::", "IndexSet"),
    plain("slab::", "Slab"),
    Facade { module: "dashmap::", name: "DashMap", sharded: true },
    Facade { module: "tokio::", name: "ShardedList", sharded: true },
];

const fn plain(module: &'static str, name: &'static str) -> Facade {
    Facade { module, name, sharded: false }
}

/// None for a struct that is only the sum of its fields.
pub fn find(ty: Ty) -> Option<Rule> {
    if let Some(&(.., rule)) = RULES.iter().find(|(module, name, _)| ty.is(module, name)) {
        return Some(rule);
    }
    Some(match ty.shape {
        Shape::Pointer(_) | Shape::Struct if ty.name.starts_with("alloc::boxed::Box<") => {
            boxed::owning
        }
        Shape::Pointer(_) | Shape::Struct if ty.name.starts_with('&') => boxed::borrowed,
        Shape::Pointer(_) => boxed::raw,
        Shape::Struct if ty.name.starts_with('*') => boxed::raw,
        Shape::Struct if ty.is_atomic_word() => boxed::address,
        Shape::Struct => return None,
        Shape::Array { .. } => vec::array,
        Shape::Enum { .. } if coroutine::is_coroutine(ty) => coroutine::coroutine,
        Shape::Enum { .. } => enums::active_variant,
        Shape::Union | Shape::Hollow | Shape::Plain => |_, _, _| None,
    })
}

pub fn is_wrapper(ty: Ty) -> bool {
    WRAPPERS.iter().any(|module| ty.full_name().starts_with(module))
}

pub fn facade(ty: Ty) -> Option<&'static Facade> {
    FACADES.iter().find(|facade| ty.is(facade.module, facade.name))
}

/// Scans a value whose layout no rule knows, and counts it.
pub fn unknown(ty: Ty, context: Context) -> Visit {
    Box::new(move |walk, at| {
        if walk.scan_value(at, ty.size, context.field) {
            walk.unknown_layout(ty);
        }
        Some(())
    })
}

/// A linked list whose nodes all count as held by its head. `hold` gets a link's address and its
/// value, claims that node, and gives the address of the next link.
fn chain(head: u64, hold: impl Fn(&mut Walk, u64, u64) -> Option<u64> + 'static) -> Visit {
    Box::new(move |walk, at| {
        let mut link = at + head;
        // Stale memory may run in a circle, which passes a marked node again as the marks thin out.
        let mut mark = 0;
        for count in 1_u64.. {
            let node = walk.word(link)?;
            let Some(next) = (node != mark).then(|| hold(walk, link, node)).flatten() else {
                break;
            };
            mark = if count.is_power_of_two() { node } else { mark };
            link = next;
        }
        Some(())
    })
}

/// For pointers that another rule accounts for.
fn nothing(_: &mut Planner, _: Ty, _: Context) -> Option<Visit> {
    Some(Box::new(|_, _| Some(())))
}
