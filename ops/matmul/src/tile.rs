//! The arithmetic: a tile of C held in registers while A and B stream past.

use std::ops::Range;
use std::{array, ptr};

use symheap_core::{Bf16, Cpu, DType, F8E4M3, F8E5M2, F16};
use symheap_simd::{prefetch_l1, prefetch_l2};

use crate::blocking::MAX_DEPTH;
use crate::element::Element;
use crate::operands::{Mode, Row};
use crate::upcoming::Upcoming;
use crate::vector::{LINE, Vector};

/// The rows of the tallest tile.
pub const MAX_TILE_ROWS: usize = 6;

/// The rows of the tallest band, which is one of pairs.
pub const MAX_BAND_ROWS: usize = 32;

/// Steps of `k` after each prefetch from memory. In one burst they would stall the tile.
const STEPS_PER_L2_PREFETCH: usize = 12;

/// The same for the next block of B, which about a hundred rows must be enough to fetch.
const STEPS_PER_B_PREFETCH: usize = 8;

/// Steps of `k` after each prefetch from L2.
const STEPS_PER_L1_PREFETCH: usize = 4;

/// Steps of `k` in one turn of the loop over a dense panel.
const DENSE_STEPS: usize = 4;
const _: () = assert!(
    STEPS_PER_L2_PREFETCH.is_multiple_of(DENSE_STEPS)
        && STEPS_PER_B_PREFETCH.is_multiple_of(DENSE_STEPS)
        && STEPS_PER_L1_PREFETCH.is_multiple_of(DENSE_STEPS)
);

/// A block of B as *panels*, each as wide as a tile. Strides count elements.
#[derive(Clone, Copy)]
pub struct Panels {
    pub data: *const u8,
    pub dtype: DType,
    pub depth: usize,
    /// The columns that count. The last panel is readable to its full width even so.
    pub cols: usize,
    pub row_stride: usize,
    pub panel_stride: usize,
    /// From the element in use to the one to prefetch.
    pub lookahead: usize,
}

/// A few rows times one block of B: a row of tiles.
pub struct Band<'a> {
    /// Each `a` points at f32 elements from the block's first row, each `c` at its first column.
    pub rows: &'a [Row],
    /// The rows that come next, to prefetch.
    pub next: &'a [Row],
    pub b: &'a Panels,
    pub mode: Mode,
    /// The block that comes next, to prefetch.
    pub upcoming: &'a Upcoming,
}

/// How the lanes of A and B are multiplied into sums, and in what steps, on the terms of [`Vector`].
pub trait Arithmetic<V: Vector> {
    /// The products that a lane takes, one after the other.
    const PARTS: usize = 1;

    /// Steps of `k` in one turn of the loop. For several, the panel is dense and has whole turns.
    const STEPS: usize = 1;

    /// The most cache lines that are prefetched of each row of the panel.
    const PREFETCHED_LINES: usize = usize::MAX;

    /// The factors of one of a lane's products.
    #[inline(always)]
    unsafe fn part(lanes: V, _part: usize) -> V {
        lanes
    }

    #[inline(always)]
    unsafe fn add(sum: V, a: V, b: V) -> V {
        // SAFETY: the terms are the same.
        unsafe { sum.add_product(a, b) }
    }
}

/// A lane is one f32.
struct Plain;

impl<V: Vector> Arithmetic<V> for Plain {}

/// The same with the fewest instructions, which set the pace when another thread shares the core.
struct Dense<const PREFETCHED_LINES: usize>;

impl<V: Vector, const LINES: usize> Arithmetic<V> for Dense<LINES> {
    const STEPS: usize = DENSE_STEPS;
    const PREFETCHED_LINES: usize = LINES;
}

/// Computes `band` with tiles of `ROWS` rows and `VECTORS` vectors.
///
/// # Safety
/// The CPU has `V`. The panels are readable and of this tile's width. There are `ROWS` rows, each
/// with `depth` readable elements of A and `cols` elements of C that nothing else uses.
#[inline(always)]
pub unsafe fn multiply_band<V: Vector, const ROWS: usize, const VECTORS: usize>(band: &Band) {
    let is_dense =
        band.b.row_stride == VECTORS * V::LANES && band.b.depth.is_multiple_of(DENSE_STEPS);
    // SAFETY: the terms are the same.
    unsafe {
        match band.b.dtype {
            DType::F8E4M3 => multiply_tiles::<V, F8E4M3, Plain, ROWS, VECTORS>(band, None),
            DType::F8E5M2 => multiply_tiles::<V, F8E5M2, Plain, ROWS, VECTORS>(band, None),
            DType::F16 => multiply_tiles::<V, F16, Plain, ROWS, VECTORS>(band, None),
            DType::Bf16 => multiply_tiles::<V, Bf16, Plain, ROWS, VECTORS>(band, None),
            _ if const { ROWS < MAX_TILE_ROWS } || !is_dense => {
                multiply_tiles::<V, f32, Plain, ROWS, VECTORS>(band, None)
            }
            _ if Cpu::this().is_amd => {
                multiply_tiles::<V, f32, Dense<VECTORS>, ROWS, VECTORS>(band, None)
            }
            // Intel's own prefetcher brings the other lines in time.
            _ => multiply_tiles::<V, f32, Dense<1>, ROWS, VECTORS>(band, None),
        }
    }
}

/// [`multiply_band`] for panels of f32, which it also copies.
///
/// # Safety
/// The same, and `to` has room for them as dense panels.
#[inline(always)]
pub unsafe fn multiply_and_pack<V: Vector, const ROWS: usize, const VECTORS: usize>(
    band: &Band,
    to: *mut f32,
) {
    // SAFETY: the terms are the same.
    unsafe { multiply_tiles::<V, f32, Plain, ROWS, VECTORS>(band, Some(to)) }
}

/// [`multiply_band`] for panels of `E`, whatever their `dtype` says.
#[inline(always)]
pub unsafe fn multiply_tiles<
    V: Vector,
    E: Element,
    M: Arithmetic<V>,
    const ROWS: usize,
    const VECTORS: usize,
>(
    band: &Band,
    copy: Option<*mut f32>,
) {
    let (&Band { next, b: &b, mode, .. }, width) = (band, VECTORS * V::LANES);
    let rows: [Row; ROWS] = array::from_fn(|row| band.rows[row]);
    // A shallow block has too few steps to hide prefetches between. A narrow one serves few rows,
    // which are in the cache. One that streams from L3 is so deep that they cost more than they save.
    let least_depth = 2 * next.len() * STEPS_PER_L2_PREFETCH + ROWS * STEPS_PER_L1_PREFETCH;
    let deep = size_of::<E>() == size_of::<f32>() && (least_depth..=MAX_DEPTH).contains(&b.depth);
    for (panel, left) in (0..b.cols).step_by(width).enumerate() {
        let cols = width.min(b.cols - left);
        let copy = copy.map(|to| to.wrapping_add(left * b.depth));
        let panel = (b.data.cast::<E>().wrapping_add(panel * b.panel_stride), copy);
        // SAFETY: the tile's `cols` columns lie in C, and the steps cover `0..depth` once.
        unsafe {
            let mut tile = Tile([[V::splat(0.0); VECTORS]; ROWS]);
            if mode == Mode::Accumulate {
                tile.load(&rows, left, cols);
            }
            let mut k = 0;
            if deep {
                // Tile by tile, this fetches the next band's C and the start of its A.
                for index in 0..2 * next.len() {
                    let Row { a, c } = next[index / 2];
                    let start = if index % 2 == 0 { a.cast() } else { c.cast_const() };
                    lines(start.wrapping_add(left), width).for_each(prefetch_l2);
                    k = tile.add_steps::<E, M>(&rows, panel, &b, k..k + STEPS_PER_L2_PREFETCH);
                }
                let last = b.depth - ROWS * STEPS_PER_L1_PREFETCH;
                while k + STEPS_PER_B_PREFETCH <= last && band.upcoming.fetch_some() {
                    k = tile.add_steps::<E, M>(&rows, panel, &b, k..k + STEPS_PER_B_PREFETCH);
                }
                // The next tile waits for its C. Fetched any sooner, B would push it out of L1.
                k = tile.add_steps::<E, M>(&rows, panel, &b, k..last);
                for (index, row) in band.rows.iter().enumerate().take(ROWS) {
                    let c = match next.get(index) {
                        Some(below) if left + width >= b.cols => below.c,
                        _ => row.c.wrapping_add(left + width),
                    };
                    lines(c, width).for_each(prefetch_l1);
                    k = tile.add_steps::<E, M>(&rows, panel, &b, k..k + STEPS_PER_L1_PREFETCH);
                }
            }
            tile.add_steps::<E, M>(&rows, panel, &b, k..b.depth);
            tile.store(&rows, left, cols);
        }
    }
}

/// An address in each cache line that `len` elements can touch, however they are aligned.
#[inline(always)]
fn lines(start: *const f32, len: usize) -> impl Iterator<Item = *const f32> {
    let count = (len * size_of::<f32>()).div_ceil(LINE) + 1;
    (0..count).map(move |line| start.wrapping_byte_add(line * LINE))
}

/// Sums in registers. The methods have the terms of [`multiply_band`].
struct Tile<V, const ROWS: usize, const VECTORS: usize>([[V; VECTORS]; ROWS]);

impl<V: Vector, const ROWS: usize, const VECTORS: usize> Tile<V, ROWS, VECTORS> {
    /// For each of `ks`, adds the outer product of that column of A and that row of `panel`.
    /// Stores that row in `copy` too, if there is one. Returns the next `k`. The steps are whole turns.
    #[inline(always)]
    unsafe fn add_steps<E: Element, M: Arithmetic<V>>(
        &mut self,
        rows: &[Row; ROWS],
        (panel, copy): (*const E, Option<*mut f32>),
        b: &Panels,
        ks: Range<usize>,
    ) -> usize {
        let row_stride = if M::STEPS > 1 { VECTORS * V::LANES } else { b.row_stride };
        let mut k = ks.start;
        while k < ks.end {
            let from = panel.wrapping_add(k * row_stride);
            let ahead = from.wrapping_add(b.lookahead);
            let a = rows.map(|row| row.a.cast::<f32>().wrapping_add(k));
            for step in 0..M::STEPS {
                let [from, ahead] = [from, ahead].map(|it| it.wrapping_add(step * row_stride));
                let copy = copy.map(|to| to.wrapping_add((k + step) * VECTORS * V::LANES));
                // SAFETY: `k + step` is less than the depth of the rows and the panel.
                unsafe { self.add_step::<E, M>(a.map(|a| a.add(step)), [from, ahead], copy) };
            }
            k += M::STEPS;
        }
        ks.end
    }

    /// One of [`Self::add_steps`], given the addresses of A's column, the panel's row and the row to
    /// prefetch.
    #[inline(always)]
    unsafe fn add_step<E: Element, M: Arithmetic<V>>(
        &mut self,
        column: [*const f32; ROWS],
        [from, ahead]: [*const E; 2],
        copy: Option<*mut f32>,
    ) {
        let lines = (VECTORS * V::LANES * size_of::<E>()).div_ceil(LINE);
        for line in 0..lines.min(M::PREFETCHED_LINES) {
            prefetch_l1(ahead.wrapping_byte_add(line * LINE));
        }
        // SAFETY: the column and the row are readable, and `copy` has room for the row.
        unsafe {
            for part in 0..M::PARTS {
                let mut b = [V::splat(0.0); VECTORS];
                for (vector, b) in b.iter_mut().enumerate() {
                    *b = M::part(E::load(from.add(vector * V::LANES)), part);
                    if let Some(copy) = copy {
                        b.store(copy.add(vector * V::LANES));
                    }
                }
                for (sums, a) in self.0.iter_mut().zip(column) {
                    let a = M::part(V::splat(a.read_unaligned()), part);
                    for (sum, b) in sums.iter_mut().zip(b) {
                        *sum = M::add(*sum, a, b);
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn load(&mut self, rows: &[Row; ROWS], left: usize, cols: usize) {
        // SAFETY: each row of C has `cols` elements from `left`, and the tile at least as many.
        unsafe {
            if cols == VECTORS * V::LANES {
                for (sums, row) in self.0.iter_mut().zip(rows) {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = V::load(row.c.add(left + vector * V::LANES));
                    }
                }
            } else {
                // A copy of variable length into the tile itself would keep it out of registers.
                let mut ragged = self.0;
                for (ragged, row) in ragged.iter_mut().zip(rows) {
                    ptr::copy_nonoverlapping(row.c.add(left), ragged.as_mut_ptr().cast(), cols);
                }
                self.0 = ragged;
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, rows: &[Row; ROWS], left: usize, cols: usize) {
        // SAFETY: each row of C has `cols` elements from `left`, and the tile at least as many.
        unsafe {
            if cols == VECTORS * V::LANES {
                for (sums, row) in self.0.iter().zip(rows) {
                    for (vector, sum) in sums.iter().enumerate() {
                        sum.store(row.c.add(left + vector * V::LANES));
                    }
                }
            } else {
                let ragged = self.0;
                for (ragged, row) in ragged.iter().zip(rows) {
                    ptr::copy_nonoverlapping(ragged.as_ptr().cast(), row.c.add(left), cols);
                }
            }
        }
    }
}
