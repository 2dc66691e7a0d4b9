//! Unwinds with cached rules, and only as far as the part that the thread's last stack still shares.

use std::hint::select_unpredictable;

use super::rule::Rule;
use crate::hash::mix;
use crate::sys::arena;
use crate::sys::registers::Position;
use crate::sys::stack::{Stack, Trail};
use crate::unwind::MAX_DEPTH;

/// Of a stack that is too deep, this many frames are kept, which leaves room for it to grow.
const KEPT_WHEN_TOO_DEEP: usize = MAX_DEPTH / 2;
/// What is left of such a stack is not reused once it has shrunk to this.
pub const FEWEST_WHEN_TOO_DEEP: usize = MAX_DEPTH / 4;

const PLACES: usize = 2048;

pub struct Walker {
    /// The last stack, outermost first. While unwinding, new frames gather at the far end.
    frames: &'static mut [Frame; MAX_DEPTH],
    depth: usize,
    end: End,
    /// The words of the stack that led to those frames, each with its address, outermost first. If
    /// unwinding meets one of the frames, it would read just these from there on.
    trail: Trail,
    /// The frame that was last seen at each place of the stack: only a hint.
    by_place: &'static mut [u16; PLACES],
}

/// All that unwinding has read.
pub struct Proof<'a> {
    /// Each after its address, as is the next.
    pub words: &'a [(u64, u64)],
    pub return_address: (u64, u64),
    pub bp_matters: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Outermost = 1,
    Lost,
    TooDeep,
}

/// A function that waits for a call to return. Its callee's rule says where `pc` was read from.
#[derive(Clone, Copy, Default)]
struct Frame {
    pc: u64,
    sp: u64,
    /// 0 unless it leads to some caller. Otherwise it is a register like any other.
    bp: u64,
    outer: Outer,
    rule: Rule,
    /// How much of the trail belongs to this frame and all outside it.
    trail: u32,
}

/// What the hash of a stack needs of the frames outside some frame. Sites fold recursion, and so does this
/// where it goes through only one or two addresses: a tree's million stacks have a few hashes.
#[derive(Clone, Copy, Default)]
struct Outer {
    /// The nearest address that is not the frame's own.
    nearest: u64,
    /// A hash of those further out.
    rest: u64,
}

impl Walker {
    pub fn new() -> Option<Self> {
        let (frames, trail, by_place) = (arena::array()?, Trail::new()?, arena::array()?);
        Some(Self { frames, depth: 0, end: End::Outermost, trail, by_place })
    }

    /// The return addresses, innermost first.
    pub fn stack(&self) -> impl Iterator<Item = u64> {
        self.frames[..self.depth].iter().rev().map(|frame| frame.pc)
    }

    pub fn is_cut(&self) -> bool {
        self.end != End::Outermost
    }

    /// Of the walk just made. None if more than the words decided where the stack ends.
    pub fn proof(&mut self, from: Position, rule: Rule) -> Option<Proof<'_>> {
        let depth = self.depth;
        if !(1..MAX_DEPTH).contains(&depth) || self.frames[0].rule.frame_size() != 0 {
            return None;
        }
        // The function that started the walk has no frame otherwise.
        self.frames[MAX_DEPTH - 1] = Frame { pc: from.pc, sp: from.sp, rule, ..Frame::default() };
        self.extend(depth, MAX_DEPTH - 1);
        self.depth = depth;
        let caller = self.frames[depth - 1];
        Some(Proof {
            words: self.trail.words(),
            return_address: (caller.sp - rule.pc_offset(), caller.pc),
            bp_matters: self.frames[depth].bp != 0,
        })
    }

    /// Starts at the caller of the function that `from` describes, and returns a hash of the stack.
    #[inline(always)]
    pub fn walk(
        &mut self,
        from: Position,
        stack: &impl Stack,
        rule_at: impl Fn(u64) -> Rule,
    ) -> u64 {
        let fewest = if self.end == End::TooDeep { FEWEST_WHEN_TOO_DEEP } else { 0 };
        let (mut old, mut fresh) = (self.depth, MAX_DEPTH);
        let mut intact = None;
        let (mut sp, mut rule) = (from.sp, rule_at(from.pc));
        // Few frames need `bp`, so only the address at which it was last saved is carried along.
        let mut bp_saved_at = 0;
        let bp = |saved_at| if saved_at == 0 { Some(from.bp) } else { stack.word(saved_at) };
        self.end = loop {
            let base = if rule.needs_bp() { bp(bp_saved_at).unwrap_or(0) } else { sp };
            let above = base.wrapping_add(rule.frame_size());
            let pc =
                if above > sp { stack.word(above.wrapping_sub(rule.pc_offset())) } else { None };
            let Some(pc) = pc else {
                break if rule == Rule::OUTERMOST { End::Outermost } else { End::Lost };
            };
            let saved_at = above.wrapping_sub(rule.bp_offset());
            sp = above;
            bp_saved_at = select_unpredictable(rule.bp_offset() != 0, saved_at, bp_saved_at);

            let index = self.by_place[place(sp)] as usize % MAX_DEPTH;
            let met = &self.frames[index];
            if (met.sp == sp) & (met.pc == pc) & (index < old) & (index >= fewest)
                && (met.bp == 0 || bp(bp_saved_at) == Some(met.bp))
            {
                let trail = met.trail as usize;
                if trail <= *intact.get_or_insert_with(|| stack.unchanged(&self.trail, trail)) {
                    return self.extend(index + 1, fresh);
                }
            }
            if fresh == 0 {
                fresh = MAX_DEPTH - KEPT_WHEN_TOO_DEEP;
                break End::TooDeep;
            }
            fresh -= 1;
            old = if old < fresh { old } else { fresh };
            rule = rule_at(pc);
            let frame = &mut self.frames[fresh % MAX_DEPTH];
            (frame.pc, frame.sp, frame.rule) = (pc, sp, rule);
        };
        self.extend(0, fresh)
    }

    /// Moves the frames from `fresh` on to follow the `kept` ones, and returns the hash of them all.
    #[inline(always)]
    fn extend(&mut self, kept: usize, fresh: usize) -> u64 {
        self.depth = kept + MAX_DEPTH - fresh;
        if kept == 0 {
            let Frame { pc, sp, rule, .. } = self.frames[fresh % MAX_DEPTH];
            self.frames[0] = Frame {
                pc,
                sp,
                bp: 0,
                outer: Outer { nearest: 0, rest: self.end as u64 },
                rule,
                trail: 0,
            };
            self.by_place[place(sp)] = 0;
        }
        let mut index = if kept == 0 { 1 } else { kept };
        let mut caller = self.frames[(index - 1) % MAX_DEPTH];
        while index < self.depth {
            let Frame { pc, sp, rule, .. } = self.frames[(index + fresh - kept) % MAX_DEPTH];
            let (mut trail, mut bp) = (caller.trail as usize, caller.bp);
            let mut word = (caller.sp.wrapping_sub(rule.pc_offset()), caller.pc);
            if bp != 0 && rule.bp_offset() != 0 {
                let saved = (caller.sp.wrapping_sub(rule.bp_offset()), bp);
                trail = self.trail.follow(trail, word.max(saved));
                (word, bp) = (word.min(saved), 0);
            }
            if rule.needs_bp() {
                bp = caller.sp.wrapping_sub(rule.frame_size());
            }
            let trail = self.trail.follow(trail, word) as u32;
            caller = Frame { pc, sp, bp, outer: caller.outside(pc), rule, trail };
            self.frames[index % MAX_DEPTH] = caller;
            self.by_place[place(sp)] = index as u16;
            index += 1;
        }
        if self.depth == 0 { 0 } else { caller.hash() }
    }
}

impl Frame {
    /// For its callee, which is at `pc`.
    #[inline(always)]
    fn outside(&self, pc: u64) -> Outer {
        let Outer { nearest, rest } = self.outer;
        let is_repeated = (pc == self.pc) | (pc == nearest);
        Outer {
            nearest: select_unpredictable(pc == self.pc, nearest, self.pc),
            rest: select_unpredictable(is_repeated, rest, mix(rest, nearest)),
        }
    }

    /// Of this frame and all outside it.
    #[inline(always)]
    fn hash(&self) -> u64 {
        mix(mix(self.outer.rest, self.outer.nearest), self.pc)
    }
}

#[inline(always)]
fn place(sp: u64) -> usize {
    (sp / 16) as usize % PLACES
}
