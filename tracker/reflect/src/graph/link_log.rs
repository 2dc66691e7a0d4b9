//! A list of links in about four bytes each. A heap may have several for each block.

use heapsight_format::BlockId;
use heapsight_format::file::Packed;

use super::link::Claim;

/// A link is stored as its difference from the one before: that of its source with two flags, that of
/// its target, and perhaps its label.
#[derive(Default)]
pub struct LinkLog {
    numbers: Packed,
    last: (Claim, BlockId),
    len: usize,
}

/// The target is told from the source, not from the last target.
const NEAR_SOURCE: i64 = 1;
const NEW_LABEL: i64 = 2;
const FLAG_BITS: u32 = 2;

impl LinkLog {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn push(&mut self, claim: Claim, target: BlockId) {
        let (last, last_target) = std::mem::replace(&mut self.last, (claim, target));
        let from_last = i64::from(target.0) - i64::from(last_target.0);
        let from_source = i64::from(target.0) - i64::from(claim.source);
        let (near, step) = if from_source.abs() < from_last.abs() {
            (NEAR_SOURCE, from_source)
        } else {
            (0, from_last)
        };
        let new = if claim.label == last.label { 0 } else { NEW_LABEL };
        let moved = i64::from(claim.source) - i64::from(last.source);
        self.numbers.push(moved << FLAG_BITS | near | new);
        self.numbers.push(step);
        if new != 0 {
            self.numbers.push(claim.label.into());
        }
        self.len += 1;
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Claim, BlockId)> {
        let (mut numbers, mut claim, mut target) = (self.numbers.iter(), Claim::NONE, 0_u32);
        std::iter::from_fn(move || {
            let head = numbers.next()?;
            claim.source = claim.source.wrapping_add((head >> FLAG_BITS) as u32);
            let base = if head & NEAR_SOURCE == 0 { target } else { claim.source };
            target = base.wrapping_add(numbers.next()? as u32);
            if head & NEW_LABEL != 0 {
                claim.label = numbers.next()? as u32;
            }
            Some((claim, BlockId(target)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_back_what_it_got() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut number = || [0, 1, 40, u32::MAX, random.u32(..)][random.usize(..5)];
        let links = Vec::from_iter((0..2000).map(|_| [number(), number(), number()]));
        let mut log = LinkLog::default();
        for &[source, label, target] in &links {
            log.push(Claim { source, label }, BlockId(target));
        }
        assert!(log.iter().map(|(claim, target)| [claim.source, claim.label, target.0]).eq(links));
    }
}
