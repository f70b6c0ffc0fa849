//! The activations, with no branch, table or fused multiply-add, so that loops over them vectorise
//! and every instruction set gives the same bits.

use std::f32::consts::LOG2_E;

/// From here down every activation is -0. Clamping spares minus infinity a product with zero.
const FLOOR: f32 = -128.0;

/// `(eʳ − 1) / r` for `|r| ≤ ln 2 / 2`, interpolated at Chebyshev nodes to within 2e-8.
const EXP: [f32; 6] = [1.0, 0.5, 0.166_665_05, 0.041_666_465, 0.008_369_154, 0.001_393_364_8];

/// `Φ(−a) · exp(a² / 2) / t` in powers of `t = 1 / (1 + a / 4)`, likewise, to within 2e-7.
const TAIL: [f32; 9] = [
    0.099_825_71,
    0.098_044_26,
    0.107_075_91,
    0.020_027_435,
    0.231_871_89,
    -0.249_225_21,
    0.334_024_76,
    -0.171_137_47,
    0.029_492_697,
];

#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.25 * x.abs());
    let tail = polynomial(TAIL, t) * t * exp_of_minus(0.5 * x * x);
    floored(x) * if x < 0.0 { tail } else { 1.0 - tail }
}

/// `(1 + tanh u) / 2` is the logistic function of `2u`.
#[inline(always)]
pub fn gelu_tanh(x: f32) -> f32 {
    floored(x) * logistic(x * (1.595_769_2 + 0.071_354_814 * x * x))
}

#[inline(always)]
pub fn silu(x: f32) -> f32 {
    floored(x) * logistic(x)
}

#[inline(always)]
fn floored(x: f32) -> f32 {
    if x < FLOOR { FLOOR } else { x }
}

#[inline(always)]
fn logistic(x: f32) -> f32 {
    let small = exp_of_minus(x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// For `x` that is not negative. Zero where the result would be subnormal, which is slow.
#[inline(always)]
fn exp_of_minus(x: f32) -> f32 {
    // Adding it rounds to a whole number, which then is the sum's last bits.
    const ROUNDER: f32 = 12_582_912.0;
    // The first part of ln 2 is short enough that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const LIMIT: f32 = 87.0;
    let clamped = if x < LIMIT { x } else { LIMIT };
    let shifted = ROUNDER - clamped * LOG2_E;
    let power = shifted - ROUNDER;
    let rest = -clamped - power * LN_2[0] - power * LN_2[1];
    let scale = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < LIMIT { (1.0 + rest * polynomial(EXP, rest)) * scale } else { 0.0 }
}

#[inline(always)]
fn polynomial<const TERMS: usize>(coefficients: [f32; TERMS], x: f32) -> f32 {
    let mut sum = coefficients[TERMS - 1];
    for term in (0..TERMS - 1).rev() {
        sum = sum * x + coefficients[term];
    }
    sum
}
