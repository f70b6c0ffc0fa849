//! How a product is cut up for caches and threads. No choice here changes a bit of the result.

use std::ops::Range;

use symheap_core::{Cpu, DType};

use crate::kernels::Kernels;
use crate::operands::Matrix;
use crate::pairs::PairKernels;
use crate::vector::MAX_LANES;
use crate::workspace::PACKED_B_LEN;

/// The most rows of a block of B, or pairs of rows.
pub const MAX_DEPTH: usize = 512;

/// The same for a block that [streams from L3](streams_from_l3), which is never one of pairs.
pub const STREAMED_DEPTH: usize = 1024;

/// The columns of such a block. More rows of A repay a wider one.
const STREAMED_COLS: [usize; 2] = [128, 448];
const _: () = assert!(STREAMED_DEPTH * STREAMED_COLS[1] <= PACKED_B_LEN);

/// Depths are whole vectors of every instruction set.
const DEPTH_UNIT: usize = MAX_LANES;

/// Up to this many rows of A, reading B costs more than multiplying by it.
const FEW_ROWS: usize = 24;

/// Up to this many, widening FP8 in the tile costs less than doing so once beforehand.
const FEW_ROWS_OF_FP8: usize = 12;

/// Up to this many, widening bf16 in the tile costs less than packing it in pairs.
const FEW_ROWS_OF_PAIRS: usize = 6;

/// The same for a packed B, which the tile reads as one stream.
const FEW_ROWS_OF_PACKED_PAIRS: usize = 12;

/// Up to this many, vectors multiply bf16 as quickly as it can be brought to AMX.
const FEW_ROWS_OF_GROUPS: usize = 6;

/// With fewer rows, B streams. With more, they would push the next block out before its turn.
const ROWS_THAT_HIDE_A_FETCH: Range<usize> = FEW_ROWS + 1..512;

/// The multiply-adds that repay waking a thread.
const WORK_PER_THREAD: usize = 1 << 22;

/// Packing an element takes about as long as this many multiply-adds.
const PACKING_COST: usize = 8;

/// A block of B to take at a time, in place of the one that suits most CPUs. The engine takes the
/// nearest that it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// Its rows.
    pub depth: usize,
    /// Its columns.
    pub cols: usize,
    /// Whether it is read where it lies, and not from a copy that is laid out for the cache.
    pub in_place: bool,
}

/// The largest block of B to take at a time.
#[derive(Clone, Copy)]
pub struct Blocking {
    /// At most [`MAX_DEPTH`] rows of the panels, or without pairs [`STREAMED_DEPTH`].
    pub depth: usize,
    /// Whole panels, which take at most [`PACKED_B_LEN`] lanes.
    pub cols: usize,
    /// Whether B is used too few times to repay packing, and can do without.
    pub in_place: bool,
    /// The kernels for bf16, if it has its own. Unless it is in place, it is packed with
    /// two of its rows in each of the panels'.
    pub pairs: Option<&'static PairKernels>,
    /// Whether to fetch each block while the one before it is multiplied.
    pub fetches_ahead: bool,
    /// Whether the first band packs it as it multiplies, which is free if it is in the cache.
    pub packs_in_passing: bool,
}

impl Blocking {
    /// The blocking for `rows` rows of A times `b`, which is not empty.
    pub fn new(kernels: &Kernels, rows: usize, b: &Matrix, tile: Option<Tile>) -> Self {
        let pairs = if b.dtype == DType::Bf16 { (kernels.pairs)() } else { None };
        let most_in_place = match pairs {
            Some(pairs) if pairs.band_in_place.is_some() => FEW_ROWS_OF_GROUPS,
            Some(_) if b.is_packed() => FEW_ROWS_OF_PACKED_PAIRS,
            Some(_) => FEW_ROWS_OF_PAIRS,
            None if b.dtype.is_fp8() => FEW_ROWS_OF_FP8,
            None => FEW_ROWS,
        };
        let suits = rows <= most_in_place;
        let in_place = match b.dtype {
            DType::F32 if b.is_packed() => true,
            _ => tile.map_or(suits, |tile| tile.in_place) && (b.is_row_major() || b.is_packed()),
        };
        let pairs = pairs.filter(|pairs| !in_place || pairs.band_in_place.is_some());
        let per_lane = if pairs.is_some() { 2 } else { 1 };
        let few_rows = rows <= FEW_ROWS && !(pairs.is_some() && b.is_packed());
        let (block_len, fetches_ahead) = match pairs {
            Some(pairs) => (pairs.block_len, false),
            None => fit_to_l2(Cpu::this().l2_kib, kernels.block_len, rows, b.is_packed()),
        };
        let (depth, len) = match (tile, few_rows, b.is_row_major()) {
            (Some(tile), ..) => {
                let depth = (tile.depth / per_lane).clamp(DEPTH_UNIT, MAX_DEPTH);
                (depth, depth.saturating_mul(tile.cols).min(PACKED_B_LEN))
            }
            (_, false, _) if pairs.is_none() && streams_from_l3(kernels) => {
                (STREAMED_DEPTH, STREAMED_DEPTH * rows.clamp(STREAMED_COLS[0], STREAMED_COLS[1]))
            }
            // Each pass reads A but reads and writes C, so the best block is twice as deep as wide.
            (_, false, _) => ((2 * block_len).isqrt().min(MAX_DEPTH), block_len),
            // These follow B through memory in long runs.
            (_, true, true) if pairs.is_some() && !in_place => {
                (4 * DEPTH_UNIT, kernels.block_len / 2)
            }
            (_, true, true) => (DEPTH_UNIT, kernels.block_len / 2),
            (_, true, false) => (MAX_DEPTH, kernels.tile_cols),
        };
        // Rows of A that are widened take twice the room of pairs.
        let depth = if in_place && pairs.is_some() { depth.min(MAX_DEPTH / 2) } else { depth };
        let depth = even_piece(b.rows.div_ceil(per_lane), depth, DEPTH_UNIT);
        let widest = (len / depth).max(kernels.tile_cols);
        let cols = even_piece(b.cols, widest, kernels.tile_cols);
        let packs_in_passing = fetches_ahead && b.dtype == DType::F32 && b.is_row_major();
        Self { depth: depth * per_lane, cols, in_place, pairs, fetches_ahead, packs_in_passing }
    }
}

/// Whether L3 feeds these kernels at full speed, as on AMD's cores with AVX2. A block need not fit L2
/// then, and a larger one takes fewer passes over A and C.
fn streams_from_l3(kernels: &Kernels) -> bool {
    const AVX2_TILE_COLS: usize = 16;
    kernels.tile_cols <= AVX2_TILE_COLS && Cpu::this().is_amd
}

/// The elements of a block, in place of the `usual`, and whether the next is fetched meanwhile.
fn fit_to_l2(kib: usize, usual: usize, rows: usize, is_packed: bool) -> (usize, bool) {
    const ICE_LAKE: usize = 1280;
    const SAPPHIRE_RAPIDS: usize = 2048;
    let hides_a_fetch = ROWS_THAT_HIDE_A_FETCH.contains(&rows);
    match kib {
        SAPPHIRE_RAPIDS.. => (usual, hides_a_fetch),
        // Two blocks fit only if they are small, which costs more as the rows grow.
        ICE_LAKE.. if hides_a_fetch && is_packed && rows < ROWS_THAT_HIDE_A_FETCH.end / 2 => {
            (usual.min((kib << 10) / 4 / size_of::<f32>()), true)
        }
        _ => (usual, false),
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
        // Threads side by side each read all of A; threads above each other each pack all of B.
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

#[cfg(test)]
mod tests {
    use std::ptr;

    use symheap_simd::Isa;

    use super::*;

    fn matrix(rows: usize, cols: usize, transposed: bool) -> Matrix {
        let (row_stride, col_stride) = if transposed { (1, rows) } else { (cols, 1) };
        Matrix::strided(ptr::null(), DType::F32, [rows, cols], [row_stride, col_stride])
    }

    #[test]
    fn every_block_fits_the_workspace() {
        let mut rng = fastrand::Rng::with_seed(1);
        for kernels in Isa::available().map(Kernels::of) {
            for _ in 0..20_000 {
                let b = matrix(rng.usize(1..2000), rng.usize(1..20_000), rng.bool());
                let b = Matrix { dtype: if rng.bool() { DType::Bf16 } else { b.dtype }, ..b };
                let any = Tile {
                    depth: rng.usize(..1200),
                    cols: rng.usize(..9999),
                    in_place: rng.bool(),
                };
                let tile = rng.bool().then_some(any);
                let rows = rng.usize(1..50) << rng.u32(..6);
                let Blocking { depth, cols, pairs, in_place, .. } =
                    Blocking::new(kernels, rows, &b, tile);
                let is_streamed = tile.is_none() && pairs.is_none() && streams_from_l3(kernels);
                let deepest = if is_streamed { STREAMED_DEPTH } else { MAX_DEPTH };
                assert!(!in_place || depth <= deepest, "{b:?}");
                let depth = if pairs.is_some() { depth / 2 } else { depth };
                let room = pairs.map_or(kernels.block_len, |pairs| pairs.block_len);
                let room = if tile.is_some() || is_streamed { PACKED_B_LEN } else { room };
                assert!(depth <= deepest && cols.is_multiple_of(kernels.tile_cols), "{b:?}");
                assert!((1..=room).contains(&(depth * cols)), "{b:?}");
            }
        }
    }

    #[test]
    fn what_is_in_l2_at_once_leaves_half_of_it_to_a_and_c() {
        let usual = (512 << 10) / size_of::<f32>();
        for kib in [1024, 1280, 2048] {
            for (rows, is_packed) in (1..1000).flat_map(|rows| [(rows, false), (rows, true)]) {
                let (len, fetches_ahead) = fit_to_l2(kib, usual, rows, is_packed);
                let bytes = (len * size_of::<f32>()) << usize::from(fetches_ahead);
                assert!(len <= usual && bytes <= (kib << 10) / 2, "{kib} KiB, {rows} rows");
            }
        }
    }

    #[test]
    fn parts_cover_c_exactly_once() {
        let (mut rng, kernels) = (fastrand::Rng::with_seed(2), Kernels::of(Isa::best()));
        for threads in 0..70 {
            let (rows, cols) = (rng.usize(1..200), rng.usize(1..500));
            let grid = Grid::new(kernels, rows, &matrix(1 << 20, cols, false), threads);
            assert!(grid.part_count() <= threads.max(1));
            let mut visits = vec![vec![0; cols]; rows];
            for part in (0..grid.part_count()).map(|index| grid.part(index)) {
                assert!(!part.rows.is_empty() && !part.cols.is_empty(), "{grid:?}");
                for row in &mut visits[part.rows] {
                    row[part.cols.clone()].iter_mut().for_each(|visits| *visits += 1);
                }
            }
            assert!(visits.iter().flatten().all(|&visits| visits == 1), "{grid:?}");
        }
    }

    #[test]
    fn only_large_products_use_threads() {
        let kernels = Kernels::of(Isa::best());
        let parts = |m, n, k| Grid::new(kernels, m, &matrix(k, n, false), 4).part_count();
        assert_eq!(parts(64, 128, 64), 1);
        assert_eq!([parts(1024, 1024, 1024), parts(1, 4096, 4096), parts(4096, 8, 4096)], [4; 3]);
    }
}
