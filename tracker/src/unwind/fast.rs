//! Unwinds with cached rules, and only as far as the part that the thread's last stack still shares.

use super::rule::Rule;
use super::{MAX_DEPTH, mix};
use crate::sys::arena;
use crate::sys::registers::Position;
use crate::sys::stack::{Bounds, Foreign, Stack};

/// Of a stack that is too deep, this many frames are kept, which leaves room for it to grow.
const KEPT_WHEN_TOO_DEEP: usize = MAX_DEPTH / 2;
/// What is left of such a stack is not reused once it has shrunk to this.
const FEWEST_WHEN_TOO_DEEP: usize = MAX_DEPTH / 4;

pub struct Unwinder {
    /// The last stack, outermost first. While unwinding, new frames gather at the far end.
    frames: &'static mut [Frame; MAX_DEPTH],
    depth: usize,
    end: End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Outermost = 1,
    Lost,
    TooDeep,
}

/// A function that waits for a call to return. `pc` was read from just below `sp`.
#[derive(Clone, Copy, Default)]
struct Frame {
    pc: u64,
    sp: u64,
    bp: u64,
    /// Where the callee saved `bp`; 0 if it did not, or if `bp` does not matter.
    bp_slot: u64,
    /// Of this frame and all outside it.
    hash: u64,
    rule: Rule,
    /// Whether this `bp` leads to some caller. Otherwise it is a register like any other.
    bp_matters: bool,
}

impl Unwinder {
    pub fn new() -> Option<Self> {
        Some(Self { frames: arena::array()?, depth: 0, end: End::Outermost })
    }

    /// Starts at the caller of the function that `from` describes.
    #[inline(always)]
    pub fn unwind(&mut self, from: Position, bounds: &Bounds) -> u64 {
        match bounds.in_use() {
            Some(stack) => self.walk(from, &stack, Rule::at),
            None => self.walk_foreign(from),
        }
    }

    /// The return addresses, innermost first.
    pub fn stack(&self) -> impl Iterator<Item = u64> {
        self.frames[..self.depth].iter().rev().map(|frame| frame.pc)
    }

    pub fn is_cut(&self) -> bool {
        self.end != End::Outermost
    }

    #[cold]
    #[inline(never)]
    fn walk_foreign(&mut self, from: Position) -> u64 {
        self.depth = 0;
        self.walk(from, &Foreign::default(), Rule::at)
    }

    #[inline(always)]
    fn walk(&mut self, from: Position, stack: &impl Stack, rule_at: impl Fn(u64) -> Rule) -> u64 {
        let fewest = if self.end == End::TooDeep { FEWEST_WHEN_TOO_DEEP } else { 0 };
        let mut kept = self.unchanged(stack);
        let mut fresh = MAX_DEPTH;
        let mut frame =
            Frame { sp: from.sp, bp: from.bp, rule: rule_at(from.pc), ..Frame::default() };
        let end = loop {
            let Some(caller) = frame.caller(stack) else {
                break if frame.rule == Rule::OUTERMOST { End::Outermost } else { End::Lost };
            };
            frame = caller;
            while kept > fewest && self.frames[kept - 1].sp < frame.sp {
                kept -= 1;
            }
            if kept > fewest && self.frames[kept - 1].is(&frame) {
                // This callee may have saved `bp` elsewhere than the last one did.
                let met = &mut self.frames[kept - 1];
                met.bp_slot = if met.bp_matters { frame.bp_slot } else { 0 };
                return self.extend(kept, fresh);
            }
            if fresh == 0 {
                fresh = MAX_DEPTH - KEPT_WHEN_TOO_DEEP;
                break End::TooDeep;
            }
            fresh -= 1;
            kept = kept.min(fresh);
            frame.rule = rule_at(frame.pc);
            self.frames[fresh] = frame;
        };
        self.end = end;
        self.extend(0, fresh)
    }

    /// How many of the last stack's outer frames still have their words in place. If unwinding meets one
    /// of them, it would read just those words from there on. The loads here do not wait for each other.
    #[inline(always)]
    fn unchanged(&self, stack: &impl Stack) -> usize {
        let mut count = 0;
        while count < self.depth {
            let frame = &self.frames[count % MAX_DEPTH];
            let same_pc = matches!(stack.word(frame.sp - 8), Some(pc) if pc == frame.pc);
            if !same_pc || frame.bp_slot != 0 && stack.word(frame.bp_slot) != Some(frame.bp) {
                break;
            }
            count += 1;
        }
        count
    }

    /// Moves the frames from `fresh` on to follow the `kept` ones, and returns the hash of them all.
    #[inline(always)]
    fn extend(&mut self, kept: usize, mut fresh: usize) -> u64 {
        let (mut hash, mut bp_matters) = match kept.checked_sub(1) {
            Some(last) => (self.frames[last].hash, self.frames[last].bp_matters),
            None => (self.end as u64, false),
        };
        self.depth = kept;
        while fresh < MAX_DEPTH {
            let frame = self.frames[fresh];
            hash = mix(hash, frame.pc);
            bp_matters = frame.rule.needs_bp() | (bp_matters & (frame.rule.bp_offset() == 0));
            let bp_slot = if bp_matters { frame.bp_slot } else { 0 };
            self.frames[self.depth % MAX_DEPTH] = Frame { hash, bp_matters, bp_slot, ..frame };
            self.depth += 1;
            fresh += 1;
        }
        hash
    }
}

impl Frame {
    #[inline(always)]
    fn caller(&self, stack: &impl Stack) -> Option<Self> {
        let base = if self.rule.needs_bp() { self.bp } else { self.sp };
        let sp = base.wrapping_add(self.rule.frame_size());
        if sp <= self.sp {
            return None;
        }
        let pc = stack.word(sp.wrapping_sub(8))?;
        // Whether a frame saves `bp` is hard to predict, so one that does not reads `pc` again.
        let saves_bp = self.rule.bp_offset() != 0;
        let slot = sp.wrapping_sub(self.rule.bp_offset().max(8));
        let saved = stack.word(slot)?;
        let (bp, bp_slot) = if saves_bp { (saved, slot) } else { (self.bp, 0) };
        Some(Self { pc, sp, bp, bp_slot, ..Self::default() })
    }

    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        self.sp == other.sp && self.pc == other.pc && (!self.bp_matters || self.bp == other.bp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOP: u64 = 1 << 20;

    /// An invented thread. Function `pc` has a frame of `pc % 4 + 2` words. Those from 8 save `bp`, and
    /// those from 12 point it at their frame and take some more of the stack. Nothing is ever wiped.
    struct Machine {
        words: Vec<u64>,
        calls: Vec<Position>,
    }

    fn rule_at(pc: u64) -> Rule {
        let size = 8 * (pc as i64 % 4 + 2);
        match pc {
            0 => Some(Rule::OUTERMOST),
            1..8 => Rule::new(false, size, 0),
            8..12 => Rule::new(false, size, 16),
            _ => Rule::new(true, 16, 16),
        }
        .unwrap()
    }

    impl Stack for Machine {
        fn word(&self, address: u64) -> Option<u64> {
            self.words.get(address as usize / 8).copied()
        }
    }

    impl Machine {
        fn call(&mut self, random: &mut fastrand::Rng) {
            let (caller, pc) = (self.calls[self.calls.len() - 1], random.u64(1..14));
            self.words[caller.sp as usize / 8 - 1] = caller.pc;
            let mut callee = Position { pc, sp: caller.sp - 8 * (pc % 4 + 2), bp: caller.bp };
            if pc >= 8 {
                self.words[caller.sp as usize / 8 - 2] = caller.bp;
                callee.bp = random.u64(..);
            }
            if pc >= 12 {
                callee.bp = caller.sp - 16;
                callee.sp -= 8 * random.u64(0..8);
            }
            self.calls.push(callee);
        }
    }

    /// Checks the unwinder after each of many random series of calls and returns.
    fn wander(
        seed: u64,
        rounds: usize,
        mut next_depths: impl FnMut(&mut fastrand::Rng, usize) -> (usize, usize),
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let outermost = Position { pc: 0, sp: TOP, bp: 0 };
        let mut machine = Machine { words: vec![0; TOP as usize / 8], calls: vec![outermost] };
        let mut unwinder = Unwinder::new().unwrap();
        for _ in 0..rounds {
            let (shared, depth) = next_depths(&mut random, machine.calls.len());
            machine.calls.truncate(shared.max(1));
            while machine.calls.len() < depth.max(2) {
                machine.call(&mut random);
            }
            let (from, callers) = machine.calls.split_last().unwrap();
            let hash = unwinder.walk(*from, &machine, rule_at);
            let expected: Vec<_> = callers.iter().rev().map(|call| call.pc).collect();
            let found: Vec<_> = unwinder.stack().collect();
            if unwinder.is_cut() {
                assert!(expected.starts_with(&found) && found.len() > FEWEST_WHEN_TOO_DEEP);
            } else {
                assert_eq!(found, expected);
                assert_eq!(hash, expected.into_iter().rev().fold(End::Outermost as u64, mix));
            }
        }
    }

    #[test]
    fn stale_words_never_pass_for_frames() {
        wander(1, 200_000, |random, _| (random.usize(1..8), random.usize(2..9)));
    }

    #[test]
    fn a_deep_stack_keeps_its_inner_frames() {
        wander(2, 2000, |random, depth| {
            let shared = depth.saturating_sub(random.usize(0..300)).min(3000);
            (shared, shared + random.usize(0..300))
        });
    }
}
