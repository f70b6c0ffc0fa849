//! x86-64 with AVX-512 F, BW, DQ and VL.

use std::arch::x86_64::*;

use bytemuck::must_cast;
use symheap_core::{DType, Op};

use super::{NAN_F32, NAN_F64, Vector, lanes, two_halves};
use crate::kernel::{Job, Kernel};

#[derive(Clone, Copy)]
pub(crate) struct Avx512(pub(super) __m512i);

/// Word indices for a permutation: each of `first`, `first + step`, ... taken `repeat` times.
const fn words(first: usize, step: usize, repeat: usize) -> __m512i {
    let mut indices = [0_u16; 32];
    let mut word = 0;
    while word < indices.len() {
        indices[word] = (first + word / repeat * step) as u16;
        word += 1;
    }
    must_cast(indices)
}

/// A mask of the first `bytes` bytes.
#[inline(always)]
fn first(bytes: usize) -> __mmask64 {
    !u64::MAX.unbounded_shl(bytes as u32)
}

/// The high word of every 32-bit lane.
const HIGH_WORDS: __mmask32 = 0xaaaa_aaaa;

impl Avx512 {
    /// Rounds the high words of floats by their low words, ties to even.
    #[inline(always)]
    fn round(self, dropped: Self) -> Self {
        // SAFETY: `self` proves that the CPU has the instructions.
        Self(unsafe {
            let one = _mm512_set1_epi16(1);
            // An odd number's last bit lifts a tie above one half.
            let dropped = _mm512_or_si512(dropped.0, _mm512_and_si512(self.0, one));
            let goes_up = _mm512_cmpgt_epu16_mask(dropped, _mm512_set1_epi16(i16::MIN));
            _mm512_mask_add_epi16(self.0, goes_up, self.0, one)
        })
    }
}

impl Vector for Avx512 {
    const BYTES: usize = 64;

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn run<K: Kernel>(job: &Job) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(job) }
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm512_loadu_si512(from.cast()) })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, bytes: usize) -> Self {
        // SAFETY: the caller's promise; masked bytes are not accessed.
        Self(unsafe { _mm512_maskz_loadu_epi8(first(bytes), from.cast()) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { _mm512_storeu_si512(to.cast(), self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise; masked bytes are not accessed.
        unsafe { _mm512_mask_storeu_epi8(to.cast(), first(bytes), self.0) }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { _mm512_stream_si512(to.cast(), self.0) }
    }

    #[inline(always)]
    fn combine(self, other: Self, lane: DType, op: Op) -> Self {
        use DType::*;
        // VRANGE orders the zeros, but prefers a number to a NaN.
        const LEAST: i32 = 0b0100;
        const GREATEST: i32 = 0b0101;
        let (a, b) = (self, other);
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            macro_rules! nan_or {
                ($range:expr, $compare:ident, $nan:expr) => {{
                    let (a, b) = (must_cast(a.0), must_cast(b.0));
                    Self(must_cast($range(must_cast($nan), $compare::<_CMP_ORD_Q>(a, b), a, b)))
                }};
            }
            match (op, lane) {
                (Op::Sum, F64) => lanes!(_mm512_add_pd, a, b),
                (Op::Sum, F32) => lanes!(_mm512_add_ps, a, b),
                (Op::Sum, U8) => lanes!(_mm512_add_epi8, a, b),
                (Op::Sum, U16) => lanes!(_mm512_add_epi16, a, b),
                (Op::Sum, U32) => lanes!(_mm512_add_epi32, a, b),
                (Op::Sum, U64) => lanes!(_mm512_add_epi64, a, b),

                (Op::Product, F64) => lanes!(_mm512_mul_pd, a, b),
                (Op::Product, F32) => lanes!(_mm512_mul_ps, a, b),
                (Op::Product, U8) => {
                    let even = _mm512_mullo_epi16(a.0, b.0);
                    let odd_of_b = _mm512_and_si512(b.0, _mm512_set1_epi16(!0xff));
                    let odd = _mm512_mullo_epi16(_mm512_srli_epi16::<8>(a.0), odd_of_b);
                    Self(_mm512_mask_blend_epi8(0xaaaa_aaaa_aaaa_aaaa, even, odd))
                }
                (Op::Product, U16) => lanes!(_mm512_mullo_epi16, a, b),
                (Op::Product, U32) => lanes!(_mm512_mullo_epi32, a, b),
                (Op::Product, U64) => lanes!(_mm512_mullo_epi64, a, b),

                (Op::Min, F64) => {
                    nan_or!(_mm512_mask_range_pd::<LEAST>, _mm512_cmp_pd_mask, [NAN_F64; 8])
                }
                (Op::Min, F32) => {
                    nan_or!(_mm512_mask_range_ps::<LEAST>, _mm512_cmp_ps_mask, [NAN_F32; 16])
                }
                (Op::Min, I8) => lanes!(_mm512_min_epi8, a, b),
                (Op::Min, U8) => lanes!(_mm512_min_epu8, a, b),
                (Op::Min, I16) => lanes!(_mm512_min_epi16, a, b),
                (Op::Min, U16) => lanes!(_mm512_min_epu16, a, b),
                (Op::Min, I32) => lanes!(_mm512_min_epi32, a, b),
                (Op::Min, U32) => lanes!(_mm512_min_epu32, a, b),
                (Op::Min, I64) => lanes!(_mm512_min_epi64, a, b),
                (Op::Min, U64) => lanes!(_mm512_min_epu64, a, b),

                (Op::Max, F64) => {
                    nan_or!(_mm512_mask_range_pd::<GREATEST>, _mm512_cmp_pd_mask, [NAN_F64; 8])
                }
                (Op::Max, F32) => {
                    nan_or!(_mm512_mask_range_ps::<GREATEST>, _mm512_cmp_ps_mask, [NAN_F32; 16])
                }
                (Op::Max, I8) => lanes!(_mm512_max_epi8, a, b),
                (Op::Max, U8) => lanes!(_mm512_max_epu8, a, b),
                (Op::Max, I16) => lanes!(_mm512_max_epi16, a, b),
                (Op::Max, U16) => lanes!(_mm512_max_epu16, a, b),
                (Op::Max, I32) => lanes!(_mm512_max_epi32, a, b),
                (Op::Max, U32) => lanes!(_mm512_max_epu32, a, b),
                (Op::Max, I64) => lanes!(_mm512_max_epi64, a, b),
                (Op::Max, U64) => lanes!(_mm512_max_epu64, a, b),

                (Op::And, _) => lanes!(_mm512_and_si512, a, b),
                (Op::Or, _) => lanes!(_mm512_or_si512, a, b),
                (Op::Xor, _) => lanes!(_mm512_xor_si512, a, b),
                _ => unreachable!(),
            }
        }
    }

    #[inline(always)]
    fn divide(self, divisor: f64, lane: DType) -> Self {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            match lane {
                DType::F64 => lanes!(_mm512_div_pd, self, Self(must_cast([divisor; 8]))),
                _ => lanes!(_mm512_div_ps, self, Self(must_cast([divisor as f32; 16]))),
            }
        }
    }

    #[inline(always)]
    fn canonical(self, lane: DType) -> Self {
        // SAFETY: `self` proves that the CPU has the instructions.
        Self(unsafe {
            if lane == DType::F64 {
                let nans = _mm512_cmp_pd_mask::<_CMP_UNORD_Q>(must_cast(self.0), must_cast(self.0));
                _mm512_mask_mov_epi64(self.0, nans, must_cast([NAN_F64; 8]))
            } else {
                let nans = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(must_cast(self.0), must_cast(self.0));
                _mm512_mask_mov_epi32(self.0, nans, must_cast([NAN_F32; 16]))
            }
        })
    }

    #[inline(always)]
    fn widen(self, dtype: DType) -> [Self; 2] {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            if dtype == DType::F16 {
                let [low, high]: [__m256i; 2] = must_cast(self.0);
                [Self(must_cast(_mm512_cvtph_ps(low))), Self(must_cast(_mm512_cvtph_ps(high)))]
            } else {
                [
                    Self(_mm512_maskz_permutexvar_epi16(
                        HIGH_WORDS,
                        const { words(0, 1, 2) },
                        self.0,
                    )),
                    Self(_mm512_maskz_permutexvar_epi16(
                        HIGH_WORDS,
                        const { words(16, 1, 2) },
                        self.0,
                    )),
                ]
            }
        }
    }

    #[inline(always)]
    fn narrow([low, high]: [Self; 2], dtype: DType) -> Self {
        // SAFETY: the arguments prove that the CPU has the instructions.
        Self(unsafe {
            if dtype == DType::F16 {
                let low = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(must_cast(low.0));
                let high = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(must_cast(high.0));
                _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
            } else {
                // By hand, since VCVTNE2PS2BF16 flushes subnormals.
                let kept = _mm512_permutex2var_epi16(low.0, const { words(1, 2, 1) }, high.0);
                let dropped = _mm512_permutex2var_epi16(low.0, const { words(0, 2, 1) }, high.0);
                Self(kept).round(Self(dropped)).0
            }
        })
    }

    #[inline(always)]
    fn split_bf16(self) -> [Self; 2] {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            let odd = _mm512_and_si512(self.0, _mm512_set1_epi32(!0xffff));
            [Self(_mm512_slli_epi32::<16>(self.0)), Self(odd)]
        }
    }

    #[inline(always)]
    fn join_bf16([even, odd]: [Self; 2]) -> Self {
        const SWAP_WORDS: __m512i =
            must_cast([[2_u8, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13]; 4]);
        const LOW_WORDS: __mmask64 = 0x3333_3333_3333_3333;
        // SAFETY: the arguments prove that the CPU has the instructions.
        unsafe {
            let kept = _mm512_mask_shuffle_epi8(odd.0, LOW_WORDS, even.0, SWAP_WORDS);
            let dropped = _mm512_mask_shuffle_epi8(even.0, !LOW_WORDS, odd.0, SWAP_WORDS);
            Self(kept).round(Self(dropped))
        }
    }

    #[inline(always)]
    unsafe fn sum_two_halves(
        dtype: DType,
        operands: [*const u8; 2],
        outs: (*mut u8, Option<isize>),
        bytes: usize,
    ) -> usize {
        // SAFETY: the caller's promise, and this path requires all that the AVX2 one does.
        unsafe { two_halves::sum::<Self>(dtype, operands, outs, bytes) }
    }

    #[inline(always)]
    fn holds_nan([a, b]: [Self; 2], lane: DType) -> bool {
        // SAFETY: the arguments prove that the CPU has the instructions.
        unsafe {
            match lane {
                DType::F64 => {
                    _mm512_cmp_pd_mask::<_CMP_UNORD_Q>(must_cast(a.0), must_cast(b.0)) != 0
                }
                _ => _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(must_cast(a.0), must_cast(b.0)) != 0,
            }
        }
    }
}
