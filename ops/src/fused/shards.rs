//! The shards of a matrix that all ranks gather: their shapes and slots, and their products.

use std::ops::Range;

use symheap_core::{DType, Fault};
use symheap_matmul::{Matrix, Mode};

use super::landing::tally_bytes;
use super::{
    Axis, GatherMatmul, Product, SUM, Sharding, Target, Workspace, batches, copy_matrix, row_major,
    rows_of,
};
use crate::header::Kind;
use crate::plan::Algorithm;

/// Where a call's shards are.
pub struct Shards<'a> {
    pub call: &'a GatherMatmul<'a>,
    pub kind: Kind,
    /// The type of the products' outputs.
    pub output: DType,
    pub me: usize,
    pub size: usize,
    /// The address of the local slots, which can hold a dense copy of each shard.
    pub slots: usize,
    /// The address of the f32 sums of outputs that have a narrower type.
    pub spare: usize,
}

/// What a gather needs of the shared workspace, in bytes.
pub struct Room {
    /// From its start to the slots.
    pub front: usize,
    /// From the slots to the one of this rank.
    pub own_at: usize,
    pub bytes: usize,
}

/// Some rows of a member's shard, counted through its batches.
#[derive(Clone)]
pub struct Piece {
    pub member: usize,
    pub shard: Matrix,
    pub rows: Range<usize>,
}

impl Shards<'_> {
    /// The rows of the gathered A.
    pub fn rows(&self) -> usize {
        let Sharding { axis, total, batches, .. } = self.call.sharding;
        if axis == Axis::Rows { batches * total } else { self.call.shard.rows }
    }

    /// The columns of the gathered A.
    pub fn cols(&self) -> usize {
        if self.call.sharding.axis == Axis::Rows {
            self.call.shard.cols
        } else {
            self.call.sharding.total
        }
    }

    fn range(&self, member: usize) -> Range<usize> {
        self.call.sharding.shard(member, self.size)
    }

    /// The bytes of a member's slot, counted from the first slot.
    pub fn slot(&self, member: usize) -> Range<usize> {
        let across = match self.call.sharding.axis {
            Axis::Rows => self.call.sharding.batches * self.cols(),
            Axis::K | Axis::Columns => self.rows(),
        };
        let (range, unit) = (self.range(member), across * self.call.shard.dtype.size());
        range.start * unit..range.end * unit
    }

    /// Shards that are read in place need no slots, but ours if it `is_copied` there.
    pub fn room(&self, algorithm: Algorithm, all_mapped: bool, is_copied: bool) -> Room {
        let (own, is_pulled) = (self.slot(self.me), algorithm == Algorithm::Pull);
        let front = if is_pulled { 0 } else { tally_bytes(self.size) };
        let (slots, own_at) = match (is_pulled && all_mapped) || self.size == 1 {
            true => (if is_copied { own.len() } else { 0 }, 0),
            false => (self.slot(self.size - 1).end, own.start),
        };
        Room { front, own_at, bytes: front + slots }
    }

    fn dense(&self, member: usize, address: usize) -> Matrix {
        let (rows, cols) = match self.call.sharding.axis {
            Axis::Rows => (self.call.sharding.batches * self.range(member).len(), self.cols()),
            Axis::K | Axis::Columns => (self.rows(), self.range(member).len()),
        };
        row_major(address, self.call.shard.dtype, rows, cols, cols)
    }

    /// A member's shard in the slots that start at `slots`.
    pub fn in_slots(&self, member: usize, slots: usize) -> Matrix {
        self.dense(member, slots + self.slot(member).start)
    }

    /// Pairs each batch of a piece with the first of the same rows in a gathered matrix.
    fn batches(&self, piece: Piece) -> impl Iterator<Item = (Matrix, usize)> + use<> {
        let (total, own) = (self.call.sharding.total, self.range(piece.member));
        batches(piece.rows, own.len()).map(move |(batch, rows)| {
            let first = rows.start + batch * (total - own.len()) + own.start;
            (rows_of(piece.shard, rows), first)
        })
    }

    /// Each product, and where its f32 sums go: into the output itself, or to the spare ones.
    pub fn sums(&self) -> impl Iterator<Item = (&Product, Target)> {
        let mut spare = self.spare;
        self.call.products.iter().map(move |product| {
            let own = Target { address: spare, stride: product.weights.cols };
            spare += self.rows() * own.stride * SUM;
            (product, if self.output == DType::F32 { product.output } else { own })
        })
    }

    pub fn spare_sums(&self) -> usize {
        let cols: usize = self.call.products.iter().map(|product| product.weights.cols).sum();
        if self.output == DType::F32 { 0 } else { self.rows() * cols }
    }

    /// Multiplies the pieces, and keeps them if the call does. Pieces of rows share one pass over
    /// the weights. Along K, each row must come first from this rank, and then from the next.
    ///
    /// # Safety
    /// The pieces' rows are readable, and the call's matrices valid.
    pub unsafe fn multiply(
        &self,
        workspace: &mut Workspace,
        pieces: impl Iterator<Item = Piece> + Clone,
    ) -> Result<(), Fault> {
        let pieces = pieces.filter(|piece| !piece.rows.is_empty());
        let (by_rows, size) = (self.call.sharding.axis == Axis::Rows, self.call.shard.dtype.size());
        let batches = || pieces.clone().flat_map(|piece| self.batches(piece));
        // SAFETY: each piece's rows or columns lie within the caller's valid matrices.
        unsafe {
            for (product, sums) in self.sums() {
                let sums_at = |row| sums.at(row, 0, SUM);
                if by_rows {
                    let parts = batches().map(|(a, row)| (a, sums_at(row)));
                    workspace.multiply(parts, product.weights, Mode::Overwrite)?;
                    continue;
                }
                for Piece { member, shard, rows } in pieces.clone() {
                    let mode = if member == self.me { Mode::Overwrite } else { Mode::Accumulate };
                    let weights = rows_of(product.weights, self.range(member));
                    let part = (rows_of(shard, rows.clone()), sums_at(rows.start));
                    workspace.multiply([part].into_iter(), weights, mode)?;
                }
            }
            match self.call.gathered {
                Some(gathered) if by_rows => {
                    batches().for_each(|(a, row)| copy_matrix(a, gathered.at(row, 0, size)));
                }
                Some(gathered) => pieces.for_each(|Piece { member, shard, rows }| {
                    let to = gathered.at(rows.start, self.range(member).start, size);
                    copy_matrix(rows_of(shard, rows), to);
                }),
                None => {}
            }
        }
        Ok(())
    }
}
