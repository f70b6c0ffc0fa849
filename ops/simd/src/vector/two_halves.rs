//! The sum of two operands of 16-bit floats on x86-64, where converting is nearly all of the work.
//!
//! These loops only note whether there may be a NaN, and a second pass then makes those canonical.

use std::arch::x86_64::*;
use std::hint::black_box;

use bytemuck::must_cast;
use symheap_core::{DType, Op};

use super::{Avx2, Avx512, Vector};
use crate::kernel::LINE;

/// [`Vector::sum_two_halves`].
///
/// # Safety
/// As for that. The CPU has `V`, which is AVX2 with FMA and F16C, or AVX-512.
#[inline(always)]
pub(super) unsafe fn sum<V: Vector>(
    dtype: DType,
    operands: [*const u8; 2],
    (out, twin): (*mut u8, Option<isize>),
    bytes: usize,
) -> usize {
    let lines = bytes / LINE;
    // SAFETY: the caller's promise.
    unsafe {
        match (dtype, twin.map(|twin| [out, out.wrapping_offset(twin)])) {
            _ if lines == 0 => {}
            (DType::F16, None) => sum_f16(operands, [out], lines),
            (DType::F16, Some(outs)) => sum_f16(operands, outs, lines),
            (_, None) if V::BYTES == LINE => sum_bf16(operands, [out], lines),
            (_, Some(outs)) if V::BYTES == LINE => sum_bf16(operands, outs, lines),
            (_, None) => sum_bf16_by_halves(operands, [out], lines),
            (_, Some(outs)) => sum_bf16_by_halves(operands, outs, lines),
        }
    }
    lines * LINE
}

/// Converts straight from memory, and adds on the multipliers, which are otherwise idle.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn sum_f16<const OUTS: usize>(
    [left, right]: [*const u8; 2],
    outs: [*mut u8; OUTS],
    lines: usize,
) {
    // The compiler would turn a multiplication by a one that it sees back into an addition.
    let one = _mm256_set1_ps(black_box(1.0));
    // A NaN among the sums makes these NaN for good, as infinities may.
    let mut witnesses = [one; 2];
    // SAFETY: each line lies within the buffers, and is read before it is written.
    unsafe {
        let load = |from: *const u8| _mm256_cvtph_ps(must_cast(*from.cast::<[u8; 16]>()));
        let sum = |at| _mm256_fmadd_ps(load(left.add(at)), one, load(right.add(at)));
        let round = |sums| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(sums);
        for at in (0..lines).map(|line| line * LINE) {
            let [a, b, c, d] = [sum(at), sum(at + 16), sum(at + 32), sum(at + 48)];
            witnesses = [_mm256_fmadd_ps(a, b, witnesses[0]), _mm256_fmadd_ps(c, d, witnesses[1])];
            let low = _mm256_set_m128i(round(b), round(a));
            let high = _mm256_set_m128i(round(d), round(c));
            for out in outs {
                _mm256_storeu_si256(out.add(at).cast(), low);
                _mm256_storeu_si256(out.add(at + 32).cast(), high);
            }
        }
        if _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(witnesses[0], witnesses[1])) != 0 {
            make_canonical(&outs, lines, [0x7c00, 0x7e00]);
        }
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn sum_bf16<const OUTS: usize>(
    [left, right]: [*const u8; 2],
    outs: [*mut u8; OUTS],
    lines: usize,
) {
    let mut numbers = __mmask16::MAX;
    // SAFETY: each line lies within the buffers, and is read before it is written.
    unsafe {
        for at in (0..lines).map(|line| line * LINE) {
            let (left, right) = (Avx512::load(left.add(at)), Avx512::load(right.add(at)));
            let (left, right) = (left.split_bf16(), right.split_bf16());
            let even = left[0].combine(right[0], DType::F32, Op::Sum);
            let odd = left[1].combine(right[1], DType::F32, Op::Sum);
            numbers =
                _mm512_mask_cmp_ps_mask::<_CMP_ORD_Q>(numbers, must_cast(even.0), must_cast(odd.0));
            // A NaN from bf16 has no low bits, so rounding leaves it one.
            let sums = Avx512::join_bf16([even, odd]);
            for out in outs {
                sums.store(out.add(at));
            }
        }
        if numbers != __mmask16::MAX {
            make_canonical(&outs, lines, [0x7f80, 0x7fc0]);
        }
    }
}

/// As `sum_bf16`, half a line at a time.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn sum_bf16_by_halves<const OUTS: usize>(
    [left, right]: [*const u8; 2],
    outs: [*mut u8; OUTS],
    lines: usize,
) {
    let mut nans = _mm256_setzero_ps();
    // SAFETY: each line lies within the buffers, and is read before it is written.
    unsafe {
        let mut sum = |at| {
            let (left, right) = (Avx2::load(left.add(at)), Avx2::load(right.add(at)));
            let (left, right) = (left.split_bf16(), right.split_bf16());
            let even = left[0].combine(right[0], DType::F32, Op::Sum);
            let odd = left[1].combine(right[1], DType::F32, Op::Sum);
            let found = _mm256_cmp_ps::<_CMP_UNORD_Q>(must_cast(even.0), must_cast(odd.0));
            nans = _mm256_or_ps(nans, found);
            Avx2::join_bf16([even, odd])
        };
        for at in (0..lines).map(|line| line * LINE) {
            let (low, high) = (sum(at), sum(at + Avx2::BYTES));
            for out in outs {
                low.store(out.add(at));
                high.store(out.add(at + Avx2::BYTES));
            }
        }
        if _mm256_movemask_ps(nans) != 0 {
            make_canonical(&outs, lines, [0x7f80, 0x7fc0]);
        }
    }
}

/// # Safety
/// The outputs are equal, and `lines` long.
#[target_feature(enable = "avx2")]
unsafe fn make_canonical(outs: &[*mut u8], lines: usize, [infinity, nan]: [i16; 2]) {
    for at in (0..lines * LINE).step_by(size_of::<__m256i>()) {
        // SAFETY: the caller's promise.
        unsafe {
            let halves = _mm256_loadu_si256(outs[0].add(at).cast());
            let magnitudes = _mm256_and_si256(halves, _mm256_set1_epi16(i16::MAX));
            let nans = _mm256_cmpgt_epi16(magnitudes, _mm256_set1_epi16(infinity));
            let halves = _mm256_blendv_epi8(halves, _mm256_set1_epi16(nan), nans);
            for out in outs {
                _mm256_storeu_si256(out.add(at).cast(), halves);
            }
        }
    }
}
