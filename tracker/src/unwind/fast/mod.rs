//! Guesses a stack by its shape, and walks it when that fails.

mod rule;
mod shapes;
#[cfg(test)]
mod tests;
mod walk;

use self::rule::Rule;
use self::shapes::{Question, Shapes};
use self::walk::Walker;
use crate::sys::registers::Position;
use crate::sys::stack::{Bounds, Foreign, Stack};

/// A right guess earns one, and a wrong one costs this much: it adds about four times what the other saves.
const COST_OF_A_MISS: i64 = 4;
const FULL_CREDIT: i64 = 2048;
/// A thread that has spent its credit walks this many stacks before it guesses again. Parsers and
/// interpreters have too many shapes, and are faster so.
const REST: i64 = 1 << 17;

pub struct Unwinder {
    walker: Walker,
    shapes: Shapes,
    /// Below zero while the thread rests.
    credit: i64,
    /// `alloc` and `realloc`, each with the distance from its `sp` to its return address.
    entries: [(u64, u64); 2],
}

impl Unwinder {
    pub fn new() -> Option<Self> {
        let (walker, shapes) = (Walker::new()?, Shapes::new()?);
        Some(Self { walker, shapes, credit: FULL_CREDIT, entries: [(0, 0); 2] })
    }

    /// The answer that was taught for this stack and salt, if it is remembered here or by `known`.
    #[inline(always)]
    pub fn guess(
        &mut self,
        from: Position,
        bounds: &Bounds,
        salt: u64,
        known: impl Fn(u64) -> Option<u32>,
    ) -> Option<u32> {
        if self.credit < 0 {
            return None;
        }
        let stack = bounds.in_use()?;
        let (_, distance) = self.entries[(self.entries[0].0 != from.pc) as usize];
        let question = Question { from, return_address: stack.word(from.sp + distance)?, salt };
        let answer = self.shapes.recognize(question, &stack, known)?;
        self.credit += 1;
        Some(answer)
    }

    /// Starts at the caller of the function that `from` describes.
    #[inline(always)]
    pub fn unwind(&mut self, from: Position, bounds: &Bounds) -> u64 {
        match bounds.in_use() {
            Some(stack) => self.walker.walk(from, &stack, Rule::at),
            None => self.walk_foreign(from),
        }
    }

    /// Follows `unwind`. Returns the key by which `guess` will ask `known` for the answer.
    #[inline(always)]
    pub fn teach(
        &mut self,
        from: Position,
        bounds: &Bounds,
        salt: u64,
        answer: u32,
    ) -> Option<u64> {
        if self.credit < 0 {
            self.credit = if self.credit == -1 { FULL_CREDIT } else { self.credit + 1 };
            return None;
        }
        self.learn(from, bounds, salt, answer)
    }

    /// The return addresses, innermost first.
    pub fn stack(&self) -> impl Iterator<Item = u64> {
        self.walker.stack()
    }

    pub fn is_cut(&self) -> bool {
        self.walker.is_cut()
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, from: Position, bounds: &Bounds, salt: u64, answer: u32) -> Option<u64> {
        self.credit = self.credit.min(FULL_CREDIT) - COST_OF_A_MISS;
        if self.credit < 0 {
            self.credit = -REST;
        }
        let stack = bounds.in_use()?;
        let proof = self.walker.proof(from, Rule::at(from.pc))?;
        let (address, return_address) = proof.return_address;
        let is_second = ![0, from.pc].contains(&self.entries[0].0);
        self.entries[usize::from(is_second)] = (from.pc, address - from.sp);
        self.shapes.learn(Question { from, return_address, salt }, &stack, &proof, answer)
    }

    #[cold]
    #[inline(never)]
    fn walk_foreign(&mut self, from: Position) -> u64 {
        self.walker.walk(from, &Foreign::default(), Rule::at)
    }
}
