//! The activations in f64, by the C library's functions and with none of the library's code.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use symheap::Activation;

/// How far an activation in f32 may be from the exact one, as a fraction of its argument.
pub const TOLERANCE: f64 = 2e-6;

/// No activation is steeper, so none magnifies an error of its argument by more.
pub const STEEPEST: f64 = 1.13;

// SAFETY: it is C99's `erfc`, which takes any number.
unsafe extern "C" {
    safe fn erfc(x: f64) -> f64;
}

pub fn activate(activation: Option<Activation>, x: f64) -> f64 {
    match activation {
        None => x,
        Some(Activation::Gelu) => 0.5 * x * erfc(-x * FRAC_1_SQRT_2),
        Some(Activation::GeluTanh) => {
            0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
        Some(Activation::Silu) => x / (1.0 + (-x).exp()),
        Some(other) => unreachable!("there is no reference for {other}"),
    }
}
