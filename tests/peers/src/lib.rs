//! Work that makes the same calls to the allocator in every run.

use std::any::Any;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;

/// Returns what it leaves live. The peak is in the middle, among small blocks.
pub fn work() -> Vec<Box<dyn Any>> {
    let mut kept: Vec<Box<dyn Any>> = vec![Box::new(reallocs()), Box::new(zeroed())];
    kept.push(Box::new(maps_and_strings()));
    kept.push(Box::new(shared_and_aligned()));
    kept
}

/// Blocks grow and shrink, across the size at which the system allocator maps them.
fn reallocs() -> Vec<Vec<u32>> {
    let grow_and_shrink = |length: u32| {
        let mut numbers = Vec::new();
        (0..length * length * 10).for_each(|number| numbers.push(number));
        numbers.truncate(length as usize);
        numbers.shrink_to_fit();
        numbers
    };
    (0..100).step_by(9).map(grow_and_shrink).collect()
}

fn zeroed() -> VecDeque<Vec<u8>> {
    let mut window = VecDeque::new();
    for size in (0..20).map(|power| (1 << power) + power).cycle().take(110) {
        window.push_back(black_box(vec![0; size]));
        if window.len() > 7 {
            window.pop_front();
        }
    }
    window
}

fn maps_and_strings() -> BTreeMap<String, usize> {
    // With random keys, removals would leave different tombstones, and so different rehashes.
    let mut texts: HashMap<usize, String, BuildHasherDefault<DefaultHasher>> = HashMap::default();
    let mut sorted = BTreeMap::new();
    for step in 0..8_000 {
        *texts.entry(step * 7 % 3001).or_default() += &"word ".repeat(step % 200);
        sorted.insert(format!("key {}", step * 13 % 2003), step);
        if step % 3 == 0 {
            texts.remove(&(step * 11 % 3001));
            sorted.pop_first();
        }
    }
    sorted
}

fn shared_and_aligned() -> impl Any {
    #[repr(align(4096))]
    struct Page(#[expect(dead_code, reason = "it gives the page its size")] u8);

    let pages: Vec<_> = (0..9).map(|number| Box::new(Page(number))).collect();
    let names: Vec<Arc<str>> = (0..500).map(|number| number.to_string().into()).collect();
    // A weak pointer keeps the block, after its value is gone.
    let weak: Vec<_> = (0..300).map(|size| Rc::downgrade(&Rc::new(vec![1u16; size]))).collect();
    (pages, names, weak)
}
