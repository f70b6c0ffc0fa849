//! Every atomic, from the two that a NIC has: add, and compare-and-swap, both on 64 bits.

use symheap_core::{AtomicOp, Word};

use crate::queue_pair::Verb;

pub const BYTES: usize = size_of::<u64>();

/// An atomic on all or half of an aligned 64-bit word.
#[derive(Clone, Copy)]
pub struct Change {
    op: AtomicOp,
    word: Word,
    /// Of the half, in bits.
    shift: u32,
    /// What the 64 bits are believed to hold.
    guess: u64,
}

impl Change {
    pub fn new(op: AtomicOp, word: Word, offset: usize) -> Self {
        let is_high = offset.is_multiple_of(BYTES) == cfg!(target_endian = "big");
        Self { op, word, shift: if word == Word::Four && is_high { 32 } else { 0 }, guess: 0 }
    }

    pub fn is_aligned_at(self, offset: usize) -> bool {
        offset.is_multiple_of(self.word.bytes())
    }

    /// Whether its first request is always its last.
    pub fn is_native(self) -> bool {
        self.word == Word::Eight && !matches!(self.op, AtomicOp::Swap(_))
    }

    /// The next request.
    pub fn verb(self) -> Verb {
        let (old, new) = match self.op {
            AtomicOp::Add(value) if self.is_native() => return Verb::FetchAdd(value),
            AtomicOp::Add(value) => {
                (self.part(self.guess), self.part(self.guess).wrapping_add(value))
            }
            AtomicOp::Swap(value) => (self.part(self.guess), value),
            AtomicOp::CompareSwap { expected, new } => (expected, new),
        };
        let with = |part: u64| self.guess & !self.mask() | (part << self.shift) & self.mask();
        Verb::CompareSwap { expected: with(old), new: with(new) }
    }

    /// Takes what the request `found`. Gives the previous value, or `None` if it must be tried again.
    pub fn settle(&mut self, found: u64) -> Option<u64> {
        let Verb::CompareSwap { expected, .. } = self.verb() else { return Some(found) };
        let is_refused = matches!(self.op, AtomicOp::CompareSwap { .. })
            && self.part(found) != self.part(expected);
        self.guess = found;
        (found == expected || is_refused).then_some(self.part(found))
    }

    fn mask(self) -> u64 {
        u64::MAX >> (u64::BITS as usize - 8 * self.word.bytes()) << self.shift
    }

    fn part(self, whole: u64) -> u64 {
        (whole & self.mask()) >> self.shift
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a NIC would do.
    fn run(mut change: Change, memory: &mut u64) -> u64 {
        let attempt = |_| {
            let found = *memory;
            match change.verb() {
                Verb::FetchAdd(value) => *memory = found.wrapping_add(value),
                Verb::CompareSwap { expected, new } if expected == found => *memory = new,
                _ => {}
            }
            change.settle(found)
        };
        (0..2).find_map(attempt).expect("with no rival, the second attempt knows the word")
    }

    #[test]
    fn each_atomic_does_what_the_cpus_does_to_its_own_bytes_alone() {
        let values = [0, 1, 0xffff_ffff, 0xffff_ffff_0000_0001, u64::MAX];
        let pairs = || values.into_iter().flat_map(|a| values.map(|b| (a, b)));
        for (start, (a, b)) in pairs().flat_map(|pair| values.map(|start| (start, pair))) {
            let swap_if = AtomicOp::CompareSwap { expected: a, new: b };
            for op in [AtomicOp::Add(a), AtomicOp::Swap(a), swap_if] {
                for (word, offset) in [(Word::Eight, 0), (Word::Four, 0), (Word::Four, 4)] {
                    let (mut ours, mut cpus) = (start, start);
                    // SAFETY: the word is within `cpus`, and aligned.
                    let previous = unsafe { op.apply(&raw mut cpus as usize + offset, word) };
                    let got = run(Change::new(op, word, 64 + offset), &mut ours);
                    assert_eq!((got, ours), (previous, cpus), "{op:?} at {offset} of {start:#x}");
                }
            }
        }
    }
}
