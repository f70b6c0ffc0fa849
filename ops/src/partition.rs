//! A buffer cut into one block per rank.

use std::ops::Range;

/// Adjacent blocks of the given lengths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// One more than there are blocks. They saturate, so an absurd total fits no buffer.
    starts: Vec<usize>,
    longest: usize,
    digest: u64,
}

impl Partition {
    /// Blocks of `counts` elements.
    pub fn new(counts: &[usize]) -> Self {
        let mut starts = vec![0_usize];
        for &count in counts {
            starts.push(starts[starts.len() - 1].saturating_add(count));
        }
        let longest = counts.iter().copied().max().unwrap_or(0);
        Self { starts, longest, digest: digest(counts.iter().map(|&count| count as u64)) }
    }

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.starts.len() - 1
    }

    /// The elements of all blocks.
    pub fn total(&self) -> usize {
        self.starts[self.blocks()]
    }

    /// The elements of the longest block.
    pub fn longest(&self) -> usize {
        self.longest
    }

    /// Where a block lies.
    pub fn range(&self, block: usize) -> Range<usize> {
        self.starts[block]..self.starts[block + 1]
    }

    /// Stands for the counts in a header; zero if they are all equal.
    pub(crate) fn digest(&self) -> u64 {
        if self.longest.checked_mul(self.blocks()) == Some(self.total()) { 0 } else { self.digest }
    }
}

/// A member's part of `total`, where lower members get one more if it does not divide.
pub fn even_shard(total: usize, member: usize, size: usize) -> Range<usize> {
    let start = |member: usize| total / size * member + (total % size).min(member);
    start(member.min(size))..start(member.saturating_add(1).min(size))
}

/// A non-zero checksum that is the same in every build.
pub fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let mix = |sum: u64, word: u64| {
        let product = (sum ^ word).wrapping_mul(ODD);
        product ^ (product >> 29)
    };
    words.into_iter().fold(ODD, mix).max(1)
}
