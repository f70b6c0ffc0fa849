//! One thread's loops over blocks of B and bands of rows.

use std::ops::Range;
use std::{mem, ptr};

use crate::blocking::{Blocking, Part, pieces};
use crate::kernels::Kernels;
use crate::operands::{Matrix, Mode, Row, Strip};
use crate::tile::{Band, MAX_TILE_ROWS};
use crate::workspace::Workspace;

/// The checked operands of one call.
pub struct Product<'a> {
    pub kernels: &'static Kernels,
    pub strips: &'a [Strip],
    pub b: Matrix,
    pub mode: Mode,
}

// SAFETY: its pointers are followed only by unsafe methods, whose callers keep the writes apart.
unsafe impl Sync for Product<'_> {}

impl Product<'_> {
    /// The rows of all strips.
    pub fn row_count(&self) -> usize {
        self.strips.iter().map(|strip| strip.a.rows).sum()
    }

    fn rows(&self, range: Range<usize>) -> impl Iterator<Item = Row> + Clone {
        let all = self.strips.iter().flat_map(|strip| (0..strip.a.rows).map(|row| strip.row(row)));
        all.skip(range.start).take(range.len())
    }

    /// Fills C with zeros.
    ///
    /// # Safety
    /// The operands are as [`crate::Engine::multiply`] requires.
    pub unsafe fn clear(&self) {
        for row in self.rows(0..self.row_count()) {
            // SAFETY: a row of C is writable and as long as one of B.
            unsafe { row.c.write_bytes(0, self.b.cols) };
        }
    }

    /// Computes `part` of C.
    ///
    /// # Safety
    /// The operands are as [`crate::Engine::multiply`] requires, and K is not zero. `part` lies in
    /// C and is not empty, and no other thread works on it.
    pub unsafe fn compute(&self, part: Part, workspace: &mut Workspace) {
        let b = self.b.block(0..self.b.rows, part.cols.clone());
        let blocking = Blocking::new(self.kernels, part.rows.len(), &b);
        let (depths, widths) =
            (pieces(0..b.rows, blocking.depth), pieces(part.cols, blocking.cols));
        let rows = self.rows(part.rows);
        // SAFETY: each block lies in B and fits the workspace, and those above it came before.
        let mut add = |ks, cols| unsafe { self.add_block(rows.clone(), ks, cols, workspace) };
        // Take the blocks in the order in which B lies in memory.
        if b.is_row_major() {
            depths.for_each(|ks| widths.clone().for_each(|cols| add(ks.clone(), cols)));
        } else {
            widths.for_each(|cols| depths.clone().for_each(|ks| add(ks, cols.clone())));
        }
    }

    /// Packs the block of B at `ks` and `cols`, and passes `rows` over it.
    unsafe fn add_block(
        &self,
        rows: impl Iterator<Item = Row>,
        ks: Range<usize>,
        cols: Range<usize>,
        workspace: &mut Workspace,
    ) {
        let Self { kernels, b, .. } = self;
        let (packed_a, packed_b) = (workspace.packed_a(), workspace.packed_b());
        // SAFETY: the block lies in B, and a `Blocking` fits the workspace.
        unsafe { (kernels.pack_b)(&b.block(ks.clone(), cols.clone()), packed_b) };

        let mode = if ks.start == 0 { self.mode } else { Mode::Accumulate };
        let (depth, a_offset) = (ks.len(), ks.start * b.dtype.size());
        let mut rows = rows
            .map(|row| Row { a: row.a.wrapping_add(a_offset), c: row.c.wrapping_add(cols.start) });
        let (mut current, mut next) = (&mut RowGroup::new(), &mut RowGroup::new());
        current.refill(&mut rows, kernels.tile_rows());
        while current.len > 0 {
            next.refill(&mut rows, kernels.tile_rows());
            let (rows, cols) = (current.rows(), cols.len());
            let band = Band { rows, next: next.rows(), packed_a, packed_b, depth, cols, mode };
            // SAFETY: the rows hold `depth` elements of A and `cols` of C, which are this thread's.
            unsafe {
                (kernels.pack_a)(rows, b.dtype, depth, packed_a);
                kernels.bands[rows.len() - 1](&band);
            }
            mem::swap(&mut current, &mut next);
        }
    }
}

/// The rows of one band.
struct RowGroup {
    slots: [Row; MAX_TILE_ROWS],
    len: usize,
}

impl RowGroup {
    fn new() -> Self {
        Self { slots: [Row { a: ptr::null(), c: ptr::null_mut() }; MAX_TILE_ROWS], len: 0 }
    }

    fn refill(&mut self, rows: impl Iterator<Item = Row>, limit: usize) {
        self.len = 0;
        for (slot, row) in self.slots[..limit].iter_mut().zip(rows) {
            *slot = row;
            self.len += 1;
        }
    }

    fn rows(&self) -> &[Row] {
        &self.slots[..self.len]
    }
}
