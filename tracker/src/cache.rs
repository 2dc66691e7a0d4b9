//! A fixed-size cache that all threads share without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub const SET_BITS: u32 = 15;

/// The low bits of a key choose a set of two entries. An entry is one word, so it is never torn:
/// the value, and above it as much of the rest of the key as fits.
pub struct Cache<const VALUE_BITS: u32>([[AtomicU64; 2]; 1 << SET_BITS]);

impl<const VALUE_BITS: u32> Cache<VALUE_BITS> {
    pub const fn new() -> Self {
        Self([const { [const { AtomicU64::new(0) }; 2] }; 1 << SET_BITS])
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<u32> {
        let (set, tag) = self.place(key);
        let first = set[0].load(Acquire) ^ tag;
        if first >> VALUE_BITS == 0 {
            return Some(first as u32);
        }
        let second = set[1].load(Acquire) ^ tag;
        if second >> VALUE_BITS == 0 { Some(second as u32) } else { None }
    }

    pub fn insert(&self, key: u64, value: u32) {
        let (set, tag) = self.place(key);
        set[1].store(set[0].load(Relaxed), Release);
        set[0].store(tag | u64::from(value), Release);
    }

    #[inline(always)]
    fn place(&self, key: u64) -> (&[AtomicU64; 2], u64) {
        (&self.0[key as usize % (1 << SET_BITS)], key >> SET_BITS << VALUE_BITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_last_two_keys_of_a_set() {
        static CACHE: Cache<18> = Cache::new();
        let keys = [1, 2, 3].map(|tag| tag << SET_BITS | 7);
        keys.iter().zip(0..).for_each(|(&key, value)| CACHE.insert(key, value));
        assert_eq!(keys.map(|key| CACHE.get(key)), [None, Some(1), Some(2)]);
    }
}
