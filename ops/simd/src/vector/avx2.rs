//! x86-64 with AVX2 and F16C.

use std::arch::x86_64::*;

use bytemuck::must_cast;
use symheap_core::{DType, Op};

use super::{NAN_F32, NAN_F64, Vector, lanes, short, two_halves};
use crate::kernel::{Job, Kernel};

#[derive(Clone, Copy)]
pub(crate) struct Avx2(pub(super) __m256i);

/// Swaps the middle quarters, as unpacking and packing work within each half of a register.
const SWAP_MIDDLE: i32 = 0b11_01_10_00;

impl Avx2 {
    /// Rounds the high words of floats by their low words, ties to even.
    #[inline(always)]
    fn round(self, dropped: Self) -> Self {
        // SAFETY: `self` proves that the CPU has the instructions.
        Self(unsafe {
            let one = _mm256_set1_epi16(1);
            // An odd number's last bit lifts a tie above one half.
            let dropped = _mm256_or_si256(dropped.0, _mm256_and_si256(self.0, one));
            _mm256_add_epi16(self.0, _mm256_srli_epi16::<15>(_mm256_subs_epu16(dropped, one)))
        })
    }

    /// Takes the bytes of `other` where `mask` is set.
    #[inline(always)]
    fn replace(self, mask: Self, other: Self) -> Self {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe { lanes!(_mm256_blendv_epi8, self, other, mask) }
    }

    /// A mask of the lanes of i64 or u64 that are greater than those of `other`.
    #[inline(always)]
    fn exceeds(self, other: Self, lane: DType) -> Self {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            let bias = _mm256_set1_epi64x(if lane == DType::U64 { i64::MIN } else { 0 });
            Self(_mm256_cmpgt_epi64(
                _mm256_xor_si256(self.0, bias),
                _mm256_xor_si256(other.0, bias),
            ))
        }
    }

    /// A mask of the lanes of f32 or f64 in which either is NaN.
    #[inline(always)]
    fn unordered(self, other: Self, lane: DType) -> Self {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            match lane {
                DType::F64 => lanes!(_mm256_cmp_pd::<_CMP_UNORD_Q>, self, other),
                _ => lanes!(_mm256_cmp_ps::<_CMP_UNORD_Q>, self, other),
            }
        }
    }
}

impl Vector for Avx2 {
    const BYTES: usize = 32;

    #[target_feature(enable = "avx2,f16c")]
    unsafe fn run<K: Kernel>(job: &Job) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(job) }
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm256_loadu_si256(from.cast()) })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, bytes: usize) -> Self {
        // SAFETY: the caller's promise; the halves add up to `bytes`.
        Self(unsafe {
            if bytes <= 16 {
                _mm256_zextsi128_si256(must_cast(short::read(from, bytes)))
            } else {
                let high = must_cast(short::read(from.add(16), bytes - 16));
                _mm256_set_m128i(high, _mm_loadu_si128(from.cast()))
            }
        })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { _mm256_storeu_si256(to.cast(), self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, bytes: usize) {
        let [low, high]: [__m128i; 2] = must_cast(self.0);
        // SAFETY: the caller's promise; the halves add up to `bytes`.
        unsafe {
            if bytes <= 16 {
                short::write(must_cast(low), to, bytes);
            } else {
                _mm_storeu_si128(to.cast(), low);
                short::write(must_cast(high), to.add(16), bytes - 16);
            }
        }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { _mm256_stream_si256(to.cast(), self.0) }
    }

    #[inline(always)]
    fn combine(self, other: Self, lane: DType, op: Op) -> Self {
        use DType::*;
        let (a, b) = (self, other);
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            // Given two zeros or a NaN, a float min or max returns its second operand. Asked both
            // ways round it returns both: or keeps a minus sign and a NaN, and keeps a plus sign.
            macro_rules! least {
                ($min:ident) => {
                    lanes!(_mm256_or_si256, lanes!($min, a, b), lanes!($min, b, a))
                };
            }
            macro_rules! greatest {
                ($max:ident) => {{
                    let number = lanes!(_mm256_and_si256, lanes!($max, a, b), lanes!($max, b, a));
                    lanes!(_mm256_or_si256, number, a.unordered(b, lane))
                }};
            }
            match (op, lane) {
                (Op::Sum, F64) => lanes!(_mm256_add_pd, a, b),
                (Op::Sum, F32) => lanes!(_mm256_add_ps, a, b),
                (Op::Sum, U8) => lanes!(_mm256_add_epi8, a, b),
                (Op::Sum, U16) => lanes!(_mm256_add_epi16, a, b),
                (Op::Sum, U32) => lanes!(_mm256_add_epi32, a, b),
                (Op::Sum, U64) => lanes!(_mm256_add_epi64, a, b),

                (Op::Product, F64) => lanes!(_mm256_mul_pd, a, b),
                (Op::Product, F32) => lanes!(_mm256_mul_ps, a, b),
                (Op::Product, U8) => {
                    let odd_bytes = _mm256_set1_epi16(!0xff);
                    let even = _mm256_andnot_si256(odd_bytes, _mm256_mullo_epi16(a.0, b.0));
                    let odd_of_b = _mm256_and_si256(b.0, odd_bytes);
                    let odd = _mm256_mullo_epi16(_mm256_srli_epi16::<8>(a.0), odd_of_b);
                    Self(_mm256_or_si256(even, odd))
                }
                (Op::Product, U16) => lanes!(_mm256_mullo_epi16, a, b),
                (Op::Product, U32) => lanes!(_mm256_mullo_epi32, a, b),
                (Op::Product, U64) => {
                    let high_by_low = _mm256_mul_epu32(_mm256_srli_epi64::<32>(a.0), b.0);
                    let low_by_high = _mm256_mul_epu32(a.0, _mm256_srli_epi64::<32>(b.0));
                    let cross = _mm256_slli_epi64::<32>(_mm256_add_epi64(high_by_low, low_by_high));
                    Self(_mm256_add_epi64(_mm256_mul_epu32(a.0, b.0), cross))
                }

                (Op::Min, F64) => least!(_mm256_min_pd),
                (Op::Min, F32) => least!(_mm256_min_ps),
                (Op::Min, I8) => lanes!(_mm256_min_epi8, a, b),
                (Op::Min, U8) => lanes!(_mm256_min_epu8, a, b),
                (Op::Min, I16) => lanes!(_mm256_min_epi16, a, b),
                (Op::Min, U16) => lanes!(_mm256_min_epu16, a, b),
                (Op::Min, I32) => lanes!(_mm256_min_epi32, a, b),
                (Op::Min, U32) => lanes!(_mm256_min_epu32, a, b),
                (Op::Min, I64 | U64) => a.replace(a.exceeds(b, lane), b),

                (Op::Max, F64) => greatest!(_mm256_max_pd),
                (Op::Max, F32) => greatest!(_mm256_max_ps),
                (Op::Max, I8) => lanes!(_mm256_max_epi8, a, b),
                (Op::Max, U8) => lanes!(_mm256_max_epu8, a, b),
                (Op::Max, I16) => lanes!(_mm256_max_epi16, a, b),
                (Op::Max, U16) => lanes!(_mm256_max_epu16, a, b),
                (Op::Max, I32) => lanes!(_mm256_max_epi32, a, b),
                (Op::Max, U32) => lanes!(_mm256_max_epu32, a, b),
                (Op::Max, I64 | U64) => a.replace(b.exceeds(a, lane), b),

                (Op::And, _) => lanes!(_mm256_and_si256, a, b),
                (Op::Or, _) => lanes!(_mm256_or_si256, a, b),
                (Op::Xor, _) => lanes!(_mm256_xor_si256, a, b),
                _ => unreachable!(),
            }
        }
    }

    #[inline(always)]
    fn divide(self, divisor: f64, lane: DType) -> Self {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            match lane {
                DType::F64 => lanes!(_mm256_div_pd, self, Self(must_cast([divisor; 4]))),
                _ => lanes!(_mm256_div_ps, self, Self(must_cast([divisor as f32; 8]))),
            }
        }
    }

    #[inline(always)]
    fn canonical(self, lane: DType) -> Self {
        let nan =
            if lane == DType::F64 { must_cast([NAN_F64; 4]) } else { must_cast([NAN_F32; 8]) };
        self.replace(self.unordered(self, lane), Self(nan))
    }

    #[inline(always)]
    fn widen(self, dtype: DType) -> [Self; 2] {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            if dtype == DType::F16 {
                let [low, high]: [__m128i; 2] = must_cast(self.0);
                [Self(must_cast(_mm256_cvtph_ps(low))), Self(must_cast(_mm256_cvtph_ps(high)))]
            } else {
                let words = _mm256_permute4x64_epi64::<SWAP_MIDDLE>(self.0);
                let zero = _mm256_setzero_si256();
                [Self(_mm256_unpacklo_epi16(zero, words)), Self(_mm256_unpackhi_epi16(zero, words))]
            }
        }
    }

    #[inline(always)]
    fn narrow([low, high]: [Self; 2], dtype: DType) -> Self {
        const LOW_THEN_HIGH_WORDS: __m256i =
            must_cast([[0_u8, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]; 2]);
        // SAFETY: the arguments prove that the CPU has the instructions.
        Self(unsafe {
            if dtype == DType::F16 {
                let low = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(must_cast(low.0));
                let high = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(must_cast(high.0));
                _mm256_set_m128i(high, low)
            } else {
                let low = _mm256_shuffle_epi8(low.0, LOW_THEN_HIGH_WORDS);
                let high = _mm256_shuffle_epi8(high.0, LOW_THEN_HIGH_WORDS);
                let kept = _mm256_unpackhi_epi64(low, high);
                let dropped = _mm256_unpacklo_epi64(low, high);
                _mm256_permute4x64_epi64::<SWAP_MIDDLE>(Self(kept).round(Self(dropped)).0)
            }
        })
    }

    #[inline(always)]
    fn split_bf16(self) -> [Self; 2] {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            let odd = _mm256_and_si256(self.0, _mm256_set1_epi32(!0xffff));
            [Self(_mm256_slli_epi32::<16>(self.0)), Self(odd)]
        }
    }

    #[inline(always)]
    fn join_bf16([even, odd]: [Self; 2]) -> Self {
        const HIGH_WORDS: i32 = 0xaa;
        // SAFETY: the arguments prove that the CPU has the instructions.
        unsafe {
            let kept = _mm256_blend_epi16::<HIGH_WORDS>(_mm256_srli_epi32::<16>(even.0), odd.0);
            let dropped = _mm256_blend_epi16::<HIGH_WORDS>(even.0, _mm256_slli_epi32::<16>(odd.0));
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
        // SAFETY: the caller's promise, and this path requires FMA too.
        unsafe { two_halves::sum::<Self>(dtype, operands, outs, bytes) }
    }

    #[inline(always)]
    fn holds_nan([a, b]: [Self; 2], lane: DType) -> bool {
        // SAFETY: the arguments prove that the CPU has the instructions.
        unsafe { _mm256_movemask_ps(must_cast(a.unordered(b, lane).0)) != 0 }
    }
}
