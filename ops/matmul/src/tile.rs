//! The arithmetic: a tile of C held in registers while packed A and B stream past.

use std::ptr;

use crate::operands::{Mode, Row};
use crate::pack::A_STRIDE;
use crate::vector::{LINE, Vector, prefetch_l1, prefetch_l2};

/// The rows of the tallest tile.
pub const MAX_TILE_ROWS: usize = 12;

/// Steps of `k` between two prefetches for the next band. In a burst they would stall the tile.
const STEPS_PER_PREFETCH: usize = 4;

/// How many steps of `k` ahead packed B is fetched from L2.
const B_LOOKAHEAD: usize = 8;

/// A few rows times one packed block of B: a row of tiles.
pub struct Band<'a> {
    /// Where the results go. Each `c` points at the block's first column.
    pub rows: &'a [Row],
    /// The band that comes next, to prefetch.
    pub next: &'a [Row],
    pub packed_a: *const f32,
    pub packed_b: *const f32,
    /// The block's rows.
    pub depth: usize,
    /// The block's columns.
    pub cols: usize,
    pub mode: Mode,
}

/// Computes `band` with tiles of `ROWS` rows and `VECTORS` vectors.
///
/// # Safety
/// The CPU has `V`. The band has `ROWS` rows, each with `cols` elements of C that nothing else
/// uses, and its operands were packed for its shape and this tile width.
#[inline(always)]
pub unsafe fn multiply_band<V: Vector, const ROWS: usize, const VECTORS: usize>(band: &Band) {
    let width = VECTORS * V::LANES;
    for left in (0..band.cols).step_by(width) {
        let cols = width.min(band.cols - left);
        // SAFETY: the tile's `cols` columns lie in C, and its panel in packed B.
        unsafe {
            let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
            if band.mode == Mode::Accumulate {
                load::<V, ROWS, VECTORS>(&mut sums, band.rows, left, cols);
            }
            add_panel(&mut sums, band, left);
            store(&sums, band.rows, left, cols);
        }
    }
}

/// Adds the product of packed A and the panel that starts at column `left`.
#[inline(always)]
unsafe fn add_panel<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    band: &Band,
    left: usize,
) {
    let width = VECTORS * V::LANES;
    // SAFETY: the loops take `depth` steps in all, which is what A's rows and the panel hold.
    unsafe {
        let (mut a, mut b) = (band.packed_a, band.packed_b.add(left * band.depth));
        let prefetched = band.next.len().min(band.depth / (2 * STEPS_PER_PREFETCH));
        // Tile by tile, this covers the next band's C and, in a block no deeper than wide, its A.
        for row in &band.next[..prefetched] {
            for start in [row.c.cast_const().cast(), row.a] {
                for line in 0..size_of::<[V; VECTORS]>().div_ceil(LINE) {
                    prefetch_l2(start.wrapping_add(left * size_of::<f32>() + line * LINE));
                }
                for _ in 0..STEPS_PER_PREFETCH {
                    step(sums, a, b);
                    (a, b) = (a.add(1), b.add(width));
                }
            }
        }
        for _ in prefetched * 2 * STEPS_PER_PREFETCH..band.depth {
            step(sums, a, b);
            (a, b) = (a.add(1), b.add(width));
        }
    }
}

/// Adds the outer product of a column of packed A and a row of a panel.
#[inline(always)]
unsafe fn step<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    a: *const f32,
    b: *const f32,
) {
    for line in 0..size_of::<[V; VECTORS]>() / LINE {
        prefetch_l1(
            b.cast::<[V; VECTORS]>()
                .wrapping_add(B_LOOKAHEAD)
                .wrapping_byte_add(line * LINE)
                .cast(),
        );
    }
    // SAFETY: `a` heads a column of `ROWS` packed rows, and `b` a panel's row.
    unsafe {
        let b = b.cast::<[V; VECTORS]>().read_unaligned();
        for (row, sums) in sums.iter_mut().enumerate() {
            let a = V::splat(a.add(row * A_STRIDE).read());
            for vector in 0..VECTORS {
                sums[vector] = sums[vector].add_product(a, b[vector]);
            }
        }
    }
}

#[inline(always)]
unsafe fn load<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    rows: &[Row],
    left: usize,
    cols: usize,
) {
    // SAFETY: each row of C has `cols` elements from `left`, and a row of the tile at least as many.
    unsafe {
        if cols == VECTORS * V::LANES {
            for (sums, row) in sums.iter_mut().zip(&rows[..ROWS]) {
                *sums = row.c.add(left).cast::<[V; VECTORS]>().read_unaligned();
            }
        } else {
            // A copy of variable length into `sums` itself would keep it out of registers.
            let mut ragged = *sums;
            for (ragged, row) in ragged.iter_mut().zip(rows) {
                ptr::copy_nonoverlapping(row.c.add(left), ragged.as_mut_ptr().cast(), cols);
            }
            *sums = ragged;
        }
    }
}

#[inline(always)]
unsafe fn store<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &[[V; VECTORS]; ROWS],
    rows: &[Row],
    left: usize,
    cols: usize,
) {
    // SAFETY: each row of C has `cols` elements from `left`, and a row of the tile at least as many.
    unsafe {
        if cols == VECTORS * V::LANES {
            for (sums, row) in sums.iter().zip(&rows[..ROWS]) {
                for (vector, sum) in sums.iter().enumerate() {
                    sum.store(row.c.add(left + vector * V::LANES));
                }
            }
        } else {
            let ragged = *sums;
            for (ragged, row) in ragged.iter().zip(rows) {
                ptr::copy_nonoverlapping(ragged.as_ptr().cast(), row.c.add(left), cols);
            }
        }
    }
}
