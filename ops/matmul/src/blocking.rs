//! How a product is cut up for caches and threads. No choice here changes a bit of the result.

use std::ops::Range;

use crate::kernels::Kernels;
use crate::operands::Matrix;

/// The most rows of a block of B.
pub const MAX_DEPTH: usize = 512;

/// Up to this many rows of A, reading B costs more than multiplying by it.
const FEW_ROWS: usize = 24;

/// The elements of a block that stays in the L1 cache.
const L1_BLOCK_LEN: usize = 4096;

/// The multiply-adds that repay waking a thread.
const WORK_PER_THREAD: usize = 1 << 22;

/// Packing an element takes about as long as this many multiply-adds.
const PACKING_COST: usize = 8;

/// The largest block of B to pack at a time.
#[derive(Clone, Copy, Debug)]
pub struct Blocking {
    /// At most [`MAX_DEPTH`].
    pub depth: usize,
    /// Whole panels, with `depth * cols` at most [`Kernels::block_len`].
    pub cols: usize,
}

impl Blocking {
    /// The blocking for `rows` rows of A times `b`, which is not empty.
    pub fn new(kernels: &Kernels, rows: usize, b: &Matrix) -> Self {
        let (depth, len) = match (rows <= FEW_ROWS, b.is_row_major()) {
            // A square block rereads A and C the least.
            (false, _) => (kernels.block_len.isqrt().min(MAX_DEPTH), kernels.block_len),
            // These follow B through memory in long runs.
            (true, true) => (16, L1_BLOCK_LEN),
            (true, false) => (MAX_DEPTH, MAX_DEPTH * kernels.tile_cols),
        };
        let panels = len / depth / kernels.tile_cols;
        Self {
            depth: even_piece(b.rows, depth, 16),
            cols: even_piece(b.cols, panels * kernels.tile_cols, kernels.tile_cols),
        }
    }
}

/// The multiple of `unit` that cuts `total` into as few pieces as `limit` does, but evenly.
fn even_piece(total: usize, limit: usize, unit: usize) -> usize {
    let units = total.div_ceil(unit);
    units.div_ceil(units.div_ceil(limit / unit)) * unit
}

/// `range` in pieces of `len`, of which the last may be shorter.
pub fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = range.end;
    range.step_by(len).map(move |start| start..end.min(start + len))
}

/// A rectangle of C. Rows are counted through all strips.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

/// A division of C into one [`Part`] for each thread.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    rows: usize,
    cols: usize,
    part_rows: usize,
    part_cols: usize,
}

impl Grid {
    /// The quickest division of `rows` rows of A times `b` among at most `threads`. None is zero.
    pub fn new(kernels: &Kernels, rows: usize, b: &Matrix, threads: usize) -> Self {
        let cols = b.cols;
        let work = (rows + PACKING_COST).saturating_mul(cols).saturating_mul(b.rows);
        let threads = threads.min(work / WORK_PER_THREAD).max(1);
        let with_row_parts = |row_parts: usize| Self {
            rows,
            cols,
            part_rows: rows.div_ceil(row_parts),
            part_cols: cols.div_ceil(threads / row_parts).next_multiple_of(kernels.tile_cols),
        };
        // Threads side by side each pack all of A; threads above each other each pack all of B.
        let cost = |grid: &Self| (grid.part_rows + PACKING_COST) * (grid.part_cols + PACKING_COST);
        (1..=threads).map(with_row_parts).min_by_key(cost).unwrap_or(with_row_parts(1))
    }

    pub fn part_count(&self) -> usize {
        self.rows.div_ceil(self.part_rows) * self.cols.div_ceil(self.part_cols)
    }

    pub fn part(&self, index: usize) -> Part {
        let across = self.cols.div_ceil(self.part_cols);
        let (top, left) = (index / across * self.part_rows, index % across * self.part_cols);
        Part {
            rows: top..self.rows.min(top + self.part_rows),
            cols: left..self.cols.min(left + self.part_cols),
        }
    }
}
