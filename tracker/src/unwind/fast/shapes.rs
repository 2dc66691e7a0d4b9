//! Knows a stack again without unwinding it.
//!
//! Unwinding reads certain words of the stack, and each tells where the next lies. Their offsets are the
//! stack's shape. If the words at those offsets are the same again, so is the stack; and with the offsets
//! in hand, no load has to wait for another. Most threads have few shapes, and the stack pointer with the
//! first return address nearly always tells which.

use super::walk::Proof;
use crate::cache::Set;
use crate::hash::mix;
use crate::sys::arena;
use crate::sys::registers::Position;
use crate::sys::stack::{Offsets, Own};
use crate::unwind::ANSWER_BITS;

const CELL_BITS: u32 = 10;
/// A shape is in one of so many cells, from that of its clue on.
const WAYS: usize = 4;
const BP_WEIGHT: u64 = mix(mix(1, 0), 3) | 1;

/// One thread's. A service comes back from the kernel with cold caches, so they lie on few pages.
pub struct Shapes {
    cells: &'static mut [Option<&'static mut Shape>; (1 << CELL_BITS) + WAYS],
    /// Counts the shapes that had to make way, so that each way takes its turn.
    replaced: usize,
}

#[repr(C, align(64))]
struct Shape {
    clue: u64,
    /// A hash of the clue, the next field and the offsets.
    id: u64,
    /// 0 unless `bp`, as it is in its register, leads to some caller.
    bp_weight: u64,
    /// Most shapes have only a few stacks, which then need no look-up. This fills the cache line.
    answers: Set<5, ANSWER_BITS>,
    /// From `sp`.
    offsets: Offsets,
}

/// What is asked about a stack.
#[derive(Clone, Copy)]
pub struct Question {
    pub from: Position,
    pub return_address: u64,
    /// Each has its own answer for the same stack.
    pub salt: u64,
}

impl Shapes {
    pub fn new() -> Option<Self> {
        Some(Self { cells: arena::array()?, replaced: 0 })
    }

    /// Offers `known` the keys that the stack may have. Only the right one can have come from `learn`.
    #[inline(always)]
    pub fn recognize(
        &self,
        question: Question,
        stack: &Own,
        known: impl Fn(u64) -> Option<u32>,
    ) -> Option<u32> {
        let clue = question.clue();
        let mut cell = first_cell(clue);
        let end = cell + WAYS;
        while cell < end {
            let shape = self.cells[cell].as_ref()?;
            if shape.clue == clue
                && let Some(hash) = shape.hash(question, stack)
                && let Some(answer) =
                    shape.answers.get_likely(tag(hash)).or_else(|| known(key(hash)))
            {
                return Some(answer);
            }
            cell += 1;
        }
        None
    }

    /// Returns the key that `recognize` will offer for the stack, unless that is too deep.
    pub fn learn(
        &mut self,
        question: Question,
        stack: &Own,
        proof: &Proof,
        answer: u32,
    ) -> Option<u64> {
        let distances = proof.words.iter().map(|word| word.0.wrapping_sub(question.from.sp));
        let offsets = Offsets::new(distances.clone())?;
        let (clue, bp_weight) = (question.clue(), if proof.bp_matters { BP_WEIGHT } else { 0 });
        let id = distances.chain([bp_weight]).fold(clue, mix);
        let new = Shape { clue, id, bp_weight, answers: Set::new(), offsets };
        let hash = new.hash(question, stack)?;

        let cells = &mut self.cells[first_cell(clue)..][..WAYS];
        let way = cells.iter().position(|cell| cell.as_ref().is_none_or(|other| other.id == id));
        self.replaced += usize::from(way.is_none());
        let cell = &mut cells[way.unwrap_or(self.replaced % WAYS)];
        match cell {
            Some(old) if old.id == id => {}
            Some(old) => **old = new,
            None => *cell = arena::value(new),
        }
        cell.as_ref()?.answers.insert(tag(hash), answer);
        Some(key(hash))
    }
}

impl Question {
    #[inline(always)]
    fn clue(self) -> u64 {
        (self.return_address ^ self.from.sp << 16).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            ^ self.from.pc
    }
}

impl Shape {
    #[inline(always)]
    fn hash(&self, Question { from, salt, .. }: Question, stack: &Own) -> Option<u64> {
        let seed = from.bp.wrapping_mul(self.bp_weight).wrapping_add(salt).wrapping_add(self.id);
        stack.hash(seed, from.sp, &self.offsets)
    }
}

// The high bits of a product are the well mixed ones, so each of these three takes them.
#[inline(always)]
fn first_cell(clue: u64) -> usize {
    (clue >> (64 - CELL_BITS)) as usize
}

#[inline(always)]
fn tag(hash: u64) -> u64 {
    hash >> ANSWER_BITS
}

#[inline(always)]
fn key(hash: u64) -> u64 {
    hash.rotate_left(32)
}
