//! What all ranks know of a fused call, and what follows from that alone.

use std::ops::Range;

use symheap_core::DType;

use crate::fused::{Axis, Recipe, Sharding};
use crate::header::{Kind, Signature};
use crate::partition::even_shard;
use crate::plan::Algorithm;

/// From this many bytes of the matrix that travels, BLAS gains more than its extra launches cost.
const BLAS_BYTES: usize = 8 << 20;

/// BLAS is near its best on this many rows at a time.
const BLAS_ROWS: usize = 256;

/// The shape of a fused op, as far as the ranks share it.
#[derive(Clone, Copy, Debug)]
pub struct Problem<'a> {
    /// `AllGatherMatmul` or `MatmulReduceScatter`.
    pub kind: Kind,
    /// The type of A.
    pub dtype: DType,
    /// The other types, and what else the ranks compare.
    pub recipe: Recipe,
    /// How the matrix that travels is cut: the gathered A, or the sum.
    pub sharding: Sharding<'a>,
    /// Its rows, over all batches.
    pub rows: usize,
    /// Its columns.
    pub cols: usize,
    /// The members of the team.
    pub size: usize,
}

/// What the copy-engine algorithm moves, and multiplies, in one go.
pub(super) struct Step {
    /// The members whose parts it has, counted from this rank.
    pub turns: Range<usize>,
    /// The batches that it has of them; with shards along K, the rows.
    pub span: Range<usize>,
}

impl Step {
    pub fn is_own(&self) -> bool {
        self.turns == (0..1)
    }
}

impl Problem<'_> {
    pub(super) fn is_gather(&self) -> bool {
        self.kind == Kind::AllGatherMatmul
    }

    pub(super) fn is_by_rows(&self) -> bool {
        self.sharding.axis == Axis::Rows
    }

    pub(super) fn shard(&self, member: usize) -> Range<usize> {
        self.sharding.shard(member, self.size)
    }

    /// The rows and columns that `member` owns.
    pub(crate) fn owned(&self, member: usize) -> (usize, usize) {
        match self.shard(member).len() {
            len if self.is_by_rows() => (self.sharding.batches * len, self.cols),
            len => (self.rows, len),
        }
    }

    /// The bytes between rows of `cols` in the workspace. Long rows start on cache lines.
    pub(super) fn pitch(&self, cols: usize) -> usize {
        let bytes = cols * if self.is_gather() { self.dtype.size() } else { DType::F32.size() };
        bytes.next_multiple_of(if bytes >= 1024 { 128 } else { 32 })
    }

    pub(crate) fn signature(&self, algorithm: Algorithm) -> Signature {
        let shared = [self.rows / self.sharding.batches, self.cols];
        self.sharding.signature(self.kind, (self.dtype, self.recipe), algorithm, shared, self.size)
    }

    /// What every rank's workspace must hold.
    pub(super) fn workspace_bytes(&self, algorithm: Algorithm, has_far: bool) -> usize {
        let shards = (0..self.size).map(|member| self.owned(member));
        let longest = shards.map(|(rows, cols)| rows * self.pitch(cols)).max().unwrap_or(0);
        let whole = self.rows * self.pitch(self.cols);
        match algorithm {
            _ if self.size == 1 => 0,
            Algorithm::Pull if self.is_gather() && !has_far => longest,
            _ if self.is_gather() => whole,
            Algorithm::Pull => whole,
            Algorithm::Staged => self.size * longest,
            _ => whole + self.size * longest,
        }
    }

    /// The lengths of the runs of rows that are cut into tiles. A pulled tile has one owner.
    pub(super) fn runs_of_rows(&self, is_staged: bool) -> impl Iterator<Item = usize> + Clone {
        let is_per_member = self.is_gather() && self.is_by_rows() && !is_staged;
        let run = move |member| if is_per_member { self.owned(member).0 } else { self.rows };
        (0..if is_per_member { self.size } else { 1 }).map(run)
    }

    /// A member at a time, where its rows make good products. Otherwise a few slabs of all.
    pub(super) fn steps(&self) -> impl Iterator<Item = Step> + use<> {
        let (Sharding { total, batches, .. }, size) = (self.sharding, self.size);
        let is_by_member = self.is_by_rows() && (batches == 1 || total >= BLAS_ROWS * size);
        let units = if self.is_by_rows() { batches } else { self.rows };
        let slabs = (self.rows / (2 * BLAS_ROWS)).min(units).clamp(1, size);
        (0..if is_by_member { size } else { slabs }).map(move |index| match is_by_member {
            true => Step { turns: index..index + 1, span: 0..batches },
            false => Step { turns: 0..size, span: even_shard(units, index, slabs) },
        })
    }

    /// The runs of rows that a step multiplies, whose first turn is `member`'s.
    pub(super) fn rows_of(&self, step: &Step, member: usize) -> impl Iterator<Item = Range<usize>> {
        let unit = if self.is_by_rows() { self.sharding.total } else { 1 };
        let Range { start, end } = step.span;
        let (runs, rows) = match step.turns.len() == self.size {
            true => (1, start * unit..end * unit),
            false => (end, self.shard(member)),
        };
        (0..runs).map(move |run| run * unit + rows.start..run * unit + rows.end)
    }

    /// Whether copy engines and BLAS are likely to be fastest.
    pub(super) fn suits_blas(&self) -> bool {
        self.rows >= BLAS_ROWS * self.size
            && self.rows * self.cols * self.dtype.size() >= BLAS_BYTES
    }

    /// The better of the two kernels. No cache keeps a peer's memory, so a pulled shard would
    /// travel once for each column of tiles; and pulled partials travel only after the last tile.
    pub(super) fn best_kernel(&self) -> Algorithm {
        if self.size == 1 { Algorithm::Pull } else { Algorithm::Staged }
    }
}
