//! The `f32` steps between the matmuls.

use std::f32::consts::{FRAC_2_PI, LN_2, LOG2_E};

use crate::model::NORM_EPSILON;

/// Normalises each row of `input`, whose rows are as long as `scale`.
pub fn layer_norm(input: &[f32], scale: &[f32], bias: &[f32], output: &mut [f32]) {
    for (row, output) in input.chunks(scale.len()).zip(output.chunks_mut(scale.len())) {
        let mean = mean_of(row, |x| x);
        let factor = (mean_of(row, |x| (x - mean).powi(2)) + NORM_EPSILON).sqrt().recip();
        for ((output, x), (scale, bias)) in output.iter_mut().zip(row).zip(scale.iter().zip(bias)) {
            *output = (x - mean) * factor * scale + bias;
        }
    }
}

/// Keeps several sums, because the compiler may not reorder a single one to vectorise it.
fn mean_of(row: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let (chunks, rest) = row.as_chunks::<16>();
    let mut sums = [0.0; 16];
    for chunk in chunks {
        sums.iter_mut().zip(chunk).for_each(|(sum, &x)| *sum += term(x));
    }
    sums.into_iter().chain(rest.iter().map(|&x| term(x))).sum::<f32>() / row.len() as f32
}

/// GPT-2's `x/2 · (1 + tanh(u))`, in the equal form `x / (1 + exp(-2u))`.
pub fn gelu(values: &mut [f32]) {
    for x in values {
        let u = FRAC_2_PI.sqrt() * (*x + 0.044715 * x.powi(3));
        // The sigmoid is flat beyond this, and subnormal results would slow the next matmul.
        *x /= 1.0 + exp((-2.0 * u).clamp(-40.0, 40.0));
    }
}

/// `2^n · exp(rest)` for `|x|` up to 80. Unlike [`f32::exp`] it has no call, so it vectorises.
fn exp(x: f32) -> f32 {
    // Adding this rounds to a whole number, and leaves it in the low bits as a biased exponent.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    let rounded = x * LOG2_E + ROUNDER;
    let power_of_two = f32::from_bits(rounded.to_bits() << 23);
    let rest = x - (rounded - ROUNDER) * LN_2;
    let taylor_terms = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    power_of_two * taylor_terms.iter().fold(1.0 / 720.0, |sum, term| sum * rest + term)
}
