//! Where the f32 partial products of a sum across ranks lie.

use std::ops::Range;

use symheap_core::DType;

use super::{LocalMatmul, SUM, Target, batches};

/// In the shared workspace: this rank's partial rows for each member in turn, and then, unless they
/// can be read in place, a slot for each member's partial rows for this rank.
pub struct Partials<'a> {
    pub call: &'a LocalMatmul<'a>,
    /// The type of the output.
    pub output: DType,
    pub me: usize,
    pub size: usize,
    /// Whether every member sums all rows, so that one block serves them all.
    pub is_whole: bool,
    pub has_slots: bool,
    pub address: usize,
}

impl Partials<'_> {
    pub fn cols(&self) -> usize {
        self.call.product.weights.cols
    }

    fn rows_for(&self, member: usize) -> Range<usize> {
        let sharding = &self.call.sharding;
        if self.is_whole { 0..sharding.total } else { sharding.shard(member, self.size) }
    }

    /// The bytes of the partial rows that are meant for `member`.
    pub fn block(&self, member: usize) -> Range<usize> {
        let (rows, unit) = (self.rows_for(member), self.call.sharding.batches * self.cols() * SUM);
        rows.start * unit..rows.end * unit
    }

    /// Where the slot for what `sender` gives `owner` starts, in the owner's workspace.
    pub fn slot(&self, owner: usize, sender: usize) -> usize {
        self.block(self.size - 1).end + sender * self.block(owner).len()
    }

    pub fn bytes(&self) -> usize {
        self.slot(self.me, if self.has_slots { self.size } else { 0 })
    }

    /// The rows of that block.
    pub fn all_for(&self, member: usize) -> Range<usize> {
        0..self.call.sharding.batches * self.rows_for(member).len()
    }

    /// Pairs the rows of A that make each batch's part of those `rows` of a member's block with
    /// that part.
    pub fn parts(
        &self,
        member: usize,
        rows: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Target)> + Clone {
        let (own, total) = (self.rows_for(member), self.call.sharding.total);
        let block =
            Target { address: self.address + self.block(member).start, stride: self.cols() };
        batches(rows, own.len()).map(move |(batch, rows)| {
            let first = rows.start + batch * (total - own.len()) + own.start;
            (first..first + rows.len(), block.at(rows.start, 0, SUM))
        })
    }
}
