//! Pairs of bf16, with AVX512-BF16.
//!
//! Every unsafe function here requires AVX-512 F, BW, DQ and VL, and those for bands require it too.

use std::arch::x86_64::*;
use std::hint::black_box;
use std::mem::transmute;
use std::sync::LazyLock;

use symheap_core::Cpu;
use symheap_simd::prefetch_l1;

use super::{Grain, PairKernels};
use crate::operands::Matrix;
use crate::pack::{COLUMN_LOOKAHEAD, ROWS_AT_ONCE, transpose_square};
use crate::product::STREAM_LOOKAHEAD;
use crate::tile::{self, Arithmetic, Band};
use crate::vector::Vector;

pub const LANES: usize = <__m512>::LANES;
pub const VECTORS: usize = 4;

/// The columns of a panel, as for f32.
pub const WIDTH: usize = VECTORS * LANES;

/// The elements in a register.
const HALVES: usize = 2 * LANES;

pub const KERNELS: PairKernels = PairKernels {
    pair_row,
    pack_b,
    grain_of_sums,
    block_len: (512 << 10) / size_of::<f32>(),
    band_rows: tile::MAX_TILE_ROWS,
    group: 1,
    quick_band: any_band::<Quick>,
    careful_band: any_band::<Careful>,
    band_in_place: None,
};

/// The kernels, if this CPU, which has AVX-512, can run them and gains by them.
///
/// AMD's cores start a `VDPBF16PS` as often as a multiply-add. Intel's Xeons are reported to
/// start one in two cycles, in which time they start four multiply-adds.
pub fn kernels() -> Option<&'static PairKernels> {
    static SUITS: LazyLock<bool> = LazyLock::new(|| {
        Cpu::this().is_amd
            && is_x86_feature_detected!("avx512bf16")
            // SAFETY: the CPU has the instruction.
            && unsafe { adds_high_halves_first() }
    });
    SUITS.then_some(&KERNELS)
}

/// Whether (1 + 2²⁴) − 2²⁴ is 0, which it is in no other order and with no fewer roundings.
#[target_feature(enable = "avx512f,avx512bf16")]
unsafe fn adds_high_halves_first() -> bool {
    let [sum, a, b] = black_box([0x3f80_0000, 0x4b80_cb80, 0x3f80_3f80].map(f32::from_bits));
    // SAFETY: the terms are the same.
    _mm512_cvtss_f32(unsafe { Quick::add(Vector::splat(sum), Vector::splat(a), Vector::splat(b)) })
        == 0.0
}

/// Both halves in one instruction.
struct Quick;

impl Arithmetic<__m512> for Quick {
    #[inline(always)]
    unsafe fn add(sum: __m512, a: __m512, b: __m512) -> __m512 {
        // SAFETY: the caller promises the instruction, and any bits are valid in either type.
        unsafe {
            _mm512_dpbf16_ps(
                sum,
                transmute::<__m512, __m512bh>(a),
                transmute::<__m512, __m512bh>(b),
            )
        }
    }
}

/// Each half widened in turn.
pub struct Careful;

impl Arithmetic<__m512> for Careful {
    const PARTS: usize = 2;

    #[inline(always)]
    unsafe fn part(words: __m512, part: usize) -> __m512 {
        // SAFETY: the caller promises the instructions.
        unsafe {
            let words = _mm512_castps_si512(words);
            _mm512_castsi512_ps(match part {
                0 => _mm512_and_si512(words, _mm512_set1_epi32(!0xffff)),
                _ => _mm512_slli_epi32::<16>(words),
            })
        }
    }
}

unsafe fn any_band<M: Arithmetic<__m512>>(any: &Band) {
    let bands: [unsafe fn(&Band); tile::MAX_TILE_ROWS] =
        [band::<M, 1>, band::<M, 2>, band::<M, 3>, band::<M, 4>, band::<M, 5>, band::<M, 6>];
    // SAFETY: the terms are the same.
    unsafe { bands[any.rows.len() - 1](any) }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
unsafe fn band<M: Arithmetic<__m512>, const ROWS: usize>(band: &Band) {
    // SAFETY: the terms are the same.
    unsafe { tile::multiply_tiles::<__m512, f32, M, ROWS, VECTORS>(band, None) }
}

/// A mask of the first `count` elements of a register, or of all.
pub fn first(count: usize) -> u32 {
    !u32::MAX.unbounded_shl(count.min(HALVES) as u32)
}

/// Loads elements, and keeps one less than the least magnitude in each lane, so that zero is most.
struct Reader(__m512i);

impl Reader {
    #[target_feature(enable = "avx512f")]
    fn new() -> Self {
        Self(_mm512_set1_epi16(-1))
    }

    /// Reads up to `count` elements, and fills the register with `padding`.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn read(&mut self, from: *const i16, count: usize, padding: i16) -> __m512i {
        // SAFETY: masked elements are not accessed.
        let halves =
            unsafe { _mm512_mask_loadu_epi16(_mm512_set1_epi16(padding), first(count), from) };
        let magnitudes = _mm512_and_si512(halves, _mm512_set1_epi16(i16::MAX));
        self.0 = _mm512_min_epu16(self.0, _mm512_sub_epi16(magnitudes, _mm512_set1_epi16(1)));
        halves
    }

    /// The same for elements in order of `k`, which it pairs.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn read_pairs(&mut self, from: *const i16, count: usize, padding: i16) -> __m512 {
        // SAFETY: the terms are the same.
        _mm512_castsi512_ps(_mm512_rol_epi32::<16>(unsafe { self.read(from, count, padding) }))
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512bw")]
    fn grain(self) -> Grain {
        let in_high_halves = _mm512_min_epu16(self.0, _mm512_slli_epi32::<16>(self.0));
        let least = (_mm512_reduce_min_epu32(in_high_halves) >> 16) as u16;
        Grain::of(least.wrapping_add(1).into(), 7)
    }
}

/// # Safety
/// The elements are readable, and `to` has room for their pairs in whole vectors.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn pair_row(from: *const u8, to: *mut f32, len: usize) -> Grain {
    const MINUS_ZERO: i16 = i16::MIN;
    let (from, mut reader) = (from.cast::<i16>(), Reader::new());
    for k in (0..len).step_by(HALVES) {
        // SAFETY: reads stop at `len`, and the vector starts before it.
        unsafe { reader.read_pairs(from.add(k), len - k, MINUS_ZERO).store(to.add(k / 2)) };
    }
    reader.grain()
}

/// # Safety
/// The sums are readable.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn grain_of_sums(from: *const f32, len: usize) -> Grain {
    let mut least = _mm512_set1_epi32(-1);
    for col in (0..len).step_by(LANES) {
        // SAFETY: masked elements are not accessed.
        let sums = unsafe { _mm512_maskz_loadu_ps(first(len - col) as u16, from.add(col)) };
        let magnitudes = _mm512_castps_si512(_mm512_abs_ps(sums));
        least = _mm512_min_epu32(least, _mm512_sub_epi32(magnitudes, _mm512_set1_epi32(1)));
    }
    Grain::of(_mm512_reduce_min_epu32(least).wrapping_add(1), f32::MANTISSA_DIGITS - 1)
}

/// # Safety
/// `block` is strided and readable, and `to` has room for whole panels of `depth` pairs, which
/// are no fewer than it has.
unsafe fn pack_b(block: &Matrix, to: *mut f32, depth: usize) -> Grain {
    // SAFETY: the terms are the same.
    unsafe {
        match block.is_row_major() {
            true => panels_from_rows(*block, to, depth),
            false => panels_from_columns(*block, to, depth),
        }
    }
}

/// The indices that pair up two rows, from column `left` of a register on.
const fn pairing(left: usize) -> __m512i {
    let (mut indices, mut col) = ([[0_u16; 2]; LANES], 0);
    while col < LANES {
        indices[col] = [(HALVES + left + col) as u16, (left + col) as u16];
        col += 1;
    }
    // SAFETY: any bits are valid.
    unsafe { transmute(indices) }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn panels_from_rows(b: Matrix, to: *mut f32, depth: usize) -> Grain {
    let mut reader = Reader::new();
    // A panel of a `Packed` is one stream, and other rows are a stream each.
    let lookahead = if b.row_stride == WIDTH { STREAM_LOOKAHEAD } else { COLUMN_LOOKAHEAD };
    for top in (0..b.rows).step_by(ROWS_AT_ONCE) {
        for left in (0..b.cols).step_by(WIDTH) {
            for k in (top..b.rows.min(top + ROWS_AT_ONCE)).step_by(2) {
                for col in [0, HALVES] {
                    let from = b.data.cast::<i16>().wrapping_add(k * b.row_stride + left + col);
                    let below = from.wrapping_add(b.row_stride);
                    let count = b.cols.saturating_sub(left + col);
                    [from, below]
                        .map(|it| it.wrapping_byte_add(lookahead))
                        .into_iter()
                        .for_each(prefetch_l1);
                    // SAFETY: reads stop at the block's edges, and the writes lie in its panel.
                    unsafe {
                        let upper = reader.read(from, count, 0);
                        let lower = reader.read(below, if k + 1 < b.rows { count } else { 0 }, 0);
                        let to = to.add(left * depth + k / 2 * WIDTH + col);
                        for (at, indices) in const { [(0, pairing(0)), (LANES, pairing(LANES))] } {
                            let pairs = _mm512_permutex2var_epi16(upper, indices, lower);
                            _mm512_castsi512_ps(pairs).store(to.add(at));
                        }
                    }
                }
            }
        }
    }
    reader.grain()
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn panels_from_columns(b: Matrix, to: *mut f32, depth: usize) -> Grain {
    let (pairs, mut reader) = (b.rows.div_ceil(2), Reader::new());
    for left in (0..b.cols.next_multiple_of(WIDTH)).step_by(LANES) {
        for top in (0..pairs).step_by(LANES) {
            // SAFETY: reads stop at the block's edges, and the square's rows lie in its panel.
            unsafe {
                let mut square = [_mm512_setzero_ps(); LANES];
                for (col, vector) in (left..).zip(&mut square) {
                    let from = b.data.cast::<i16>().wrapping_add(col * b.col_stride + 2 * top);
                    prefetch_l1(from.wrapping_byte_add(COLUMN_LOOKAHEAD));
                    let count = if col < b.cols { b.rows - 2 * top } else { 0 };
                    *vector = reader.read_pairs(from, count, 0);
                }
                let to = to.add((left - left % WIDTH) * depth + top * WIDTH + left % WIDTH);
                for (row, vector) in transpose_square(square).into_iter().enumerate() {
                    if top + row < pairs {
                        vector.store(to.add(row * WIDTH));
                    }
                }
            }
        }
    }
    reader.grain()
}
