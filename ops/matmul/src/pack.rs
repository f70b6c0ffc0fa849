//! Copies pieces of A and B into the f32 layouts that the register tile reads.
//!
//! Packed A is rows of [`A_STRIDE`] elements. Packed B is *panels*, one after another: a panel is
//! the block's rows, cut to a tile's width and padded with zeros.

use std::ptr;

use symheap_core::{Bf16, DType, F16};

use crate::blocking::MAX_DEPTH;
use crate::operands::{Matrix, Row};
use crate::vector::{MAX_LANES, Vector};

/// Elements between rows of packed A. The extra line puts the rows in different cache sets.
pub const A_STRIDE: usize = MAX_DEPTH + MAX_LANES;

/// An input type.
trait Element: Copy + Default {
    /// Widens one vector's worth of elements, on the terms of [`Vector`].
    unsafe fn load<V: Vector>(from: *const Self) -> V;

    /// Widens the first `count` elements, or a vector's worth if that is less. Other lanes are zero.
    #[inline(always)]
    unsafe fn load_at_most<V: Vector>(from: *const Self, count: usize) -> V {
        // SAFETY: no more than `count` elements are read, and `padded` spans any vector.
        unsafe {
            if count >= V::LANES {
                return Self::load(from);
            }
            let mut padded = [Self::default(); MAX_LANES];
            let bytes = count * size_of::<Self>();
            ptr::copy_nonoverlapping(from.cast::<u8>(), padded.as_mut_ptr().cast(), bytes);
            Self::load(padded.as_ptr())
        }
    }
}

macro_rules! element {
    ($type:ty, $load:ident) => {
        impl Element for $type {
            #[inline(always)]
            unsafe fn load<V: Vector>(from: *const Self) -> V {
                // SAFETY: the terms are the same.
                unsafe { V::$load(from.cast()) }
            }
        }
    };
}

element!(f32, load);
element!(F16, load_f16);
element!(Bf16, load_bf16);

/// Packs `depth` elements from each of `rows`.
///
/// # Safety
/// The CPU has `V`. The elements are readable, `depth` is at most [`MAX_DEPTH`], and `to` has room
/// for [`A_STRIDE`] elements a row.
#[inline(always)]
pub unsafe fn pack_a<V: Vector>(rows: &[Row], dtype: DType, depth: usize, to: *mut f32) {
    // SAFETY: the terms are the same.
    unsafe {
        match dtype {
            DType::F16 => widen_rows::<V, F16>(rows, depth, to),
            DType::Bf16 => widen_rows::<V, Bf16>(rows, depth, to),
            _ => widen_rows::<V, f32>(rows, depth, to),
        }
    }
}

#[inline(always)]
unsafe fn widen_rows<V: Vector, E: Element>(rows: &[Row], depth: usize, to: *mut f32) {
    let whole = depth - depth % V::LANES;
    for (index, row) in rows.iter().enumerate() {
        // SAFETY: reads stop at `depth`, and `A_STRIDE` leaves room for the last vector's padding.
        unsafe {
            let (from, to) = (row.a.cast::<E>(), to.add(index * A_STRIDE));
            for vector in 0..depth / V::LANES {
                E::load::<V>(from.add(vector * V::LANES)).store(to.add(vector * V::LANES));
            }
            if whole < depth {
                E::load_at_most::<V>(from.add(whole), depth - whole).store(to.add(whole));
            }
        }
    }
}

/// Packs `block` into panels that are `VECTORS` vectors wide.
///
/// # Safety
/// The CPU has `V`. `block` is readable, and `to` has room for it, widened to whole panels.
#[inline(always)]
pub unsafe fn pack_b<V: Vector, const VECTORS: usize>(block: &Matrix, to: *mut f32) {
    // SAFETY: the terms are the same.
    unsafe {
        match (block.dtype, block.is_row_major()) {
            (DType::F16, true) => panels_from_rows::<V, F16, VECTORS>(*block, to),
            (DType::F16, false) => panels_from_columns::<V, F16, VECTORS>(*block, to),
            (DType::Bf16, true) => panels_from_rows::<V, Bf16, VECTORS>(*block, to),
            (DType::Bf16, false) => panels_from_columns::<V, Bf16, VECTORS>(*block, to),
            (_, true) => panels_from_rows::<V, f32, VECTORS>(*block, to),
            (_, false) => panels_from_columns::<V, f32, VECTORS>(*block, to),
        }
    }
}

#[inline(always)]
unsafe fn panels_from_rows<V: Vector, E: Element, const VECTORS: usize>(b: Matrix, to: *mut f32) {
    // Few enough rows for the hardware to prefetch each, and enough to write in long runs.
    const ROWS_AT_ONCE: usize = 8;
    let width = VECTORS * V::LANES;
    for top in (0..b.rows).step_by(ROWS_AT_ONCE) {
        for left in (0..b.cols).step_by(width) {
            for k in top..b.rows.min(top + ROWS_AT_ONCE) {
                for vector in 0..VECTORS {
                    let col = left + vector * V::LANES;
                    let from = b.data.cast::<E>().wrapping_add(k * b.row_stride + col);
                    // SAFETY: reads stop at the row's end, and the vector lies in its panel.
                    unsafe {
                        let to = to.add(left * b.rows + k * width + vector * V::LANES);
                        E::load_at_most::<V>(from, b.cols.saturating_sub(col)).store(to);
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn panels_from_columns<V: Vector, E: Element, const VECTORS: usize>(
    b: Matrix,
    to: *mut f32,
) {
    let width = VECTORS * V::LANES;
    for left in (0..b.cols.next_multiple_of(width)).step_by(V::LANES) {
        let cols = b.cols.saturating_sub(left);
        for top in (0..b.rows).step_by(V::LANES) {
            let rows = b.rows - top;
            let from = b.data.cast::<E>().wrapping_add(left * b.col_stride + top);
            // SAFETY: `rows` and `cols` end with the block, and the square lies in its panel.
            unsafe {
                let to = to.add((left - left % width) * b.rows + top * width + left % width);
                if rows >= V::LANES && cols >= V::LANES {
                    // Constant bounds keep the whole square in registers.
                    transpose::<V, E>(from, b.col_stride, V::LANES, V::LANES, to, width);
                } else {
                    transpose::<V, E>(from, b.col_stride, rows, cols, to, width);
                }
            }
        }
    }
}

/// Turns up to `LANES` columns of up to `LANES` elements into rows, padded with zeros.
#[inline(always)]
unsafe fn transpose<V: Vector, E: Element>(
    from: *const E,
    col_stride: usize,
    rows: usize,
    cols: usize,
    to: *mut f32,
    row_stride: usize,
) {
    // SAFETY: only `rows` elements of `cols` columns are read, and only `rows` rows are written.
    unsafe {
        let mut square = [V::splat(0.0); MAX_LANES];
        for (col, vector) in square[..cols.min(V::LANES)].iter_mut().enumerate() {
            *vector = E::load_at_most(from.add(col * col_stride), rows);
        }
        // A perfect shuffle rotates the bits of an element's index by one, so these swap its halves.
        for _ in 0..V::LANES.ilog2() {
            let before = square;
            for pair in 0..V::LANES / 2 {
                [square[2 * pair], square[2 * pair + 1]] =
                    before[pair].interleave(before[pair + V::LANES / 2]);
            }
        }
        for (row, vector) in square[..rows.min(V::LANES)].iter().enumerate() {
            vector.store(to.add(row * row_stride));
        }
    }
}
