//! Scales, bias and activations, against f64 and the C library's functions.

use fastrand::Rng;
use symheap_core::{Activation, Bf16, DType};
use symheap_matmul::{Epilogue, Matrix, Scales};
use symheap_simd::Isa;

use crate::{random_values, same_bits};

unsafe extern "C" {
    safe fn erfc(x: f64) -> f64;
}

fn exact(activation: Activation, x: f64) -> f64 {
    let cubic = (8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
    match activation {
        Activation::Gelu => x * erfc(-x / 2f64.sqrt()) / 2.0,
        Activation::GeluTanh => x / (1.0 + (-cubic).exp()),
        _ => x / (1.0 + (-x).exp()),
    }
}

fn activated(isa: Isa, activation: Activation, inputs: &[f32]) -> Vec<f32> {
    let mut values = inputs.to_vec();
    let (data, len) = (values.as_mut_ptr().cast::<u8>(), values.len());
    let sums = Matrix::strided(data, DType::F32, [1, len], [len, 1]);
    let epilogue = Epilogue { activation: Some(activation), ..Epilogue::NONE };
    // SAFETY: the values replace themselves.
    unsafe { epilogue.apply(isa, sums, data, DType::F32, len) };
    values
}

#[test]
fn activations_are_as_accurate_as_stated_and_the_same_on_every_instruction_set() {
    let dense = (-100_000..100_000).map(|step| step as f32 * 1.003e-3);
    let sparse = (0..u32::MAX).step_by(40_009).map(f32::from_bits).filter(|x| x.is_normal());
    let inputs = Vec::from_iter(dense.chain(sparse));
    for &activation in Activation::ALL {
        let results = activated(Isa::best(), activation, &inputs);
        for (&x, &got) in inputs.iter().zip(&results) {
            let want = exact(activation, x.into());
            let error = (f64::from(got) - want).abs();
            let is_close = want.abs() <= 1e-30 || error <= 2e-5 * want.abs();
            let slack = f64::from(x.abs()) * 2f64.powi(-21);
            assert!(is_close && error <= slack, "{activation}({x}) is {want}, not {got}");
        }
        for isa in Isa::available() {
            assert!(same_bits(&activated(isa, activation, &inputs), &results), "{isa:?}");
            let edges = [f32::INFINITY, f32::NEG_INFINITY, -f32::NAN, 0.0, -0.0];
            let limits = [f32::INFINITY, -0.0, f32::from_bits(0x7fc0_0000), 0.0, -0.0];
            assert!(same_bits(&activated(isa, activation, &edges), &limits), "{activation}");
        }
    }
}

#[test]
fn a_part_of_a_product_is_scaled_then_biased_then_activated_then_rounded() {
    let (rng, [rows, cols], [top, left]) = (&mut Rng::with_seed(4), [3, 2100], [2, 5]);
    let [sums, of_rows, of_cols, bias] =
        [rows * cols, top + rows, left + cols, left + cols].map(|len| random_values(rng, len));
    let bias = Vec::from_iter(bias.into_iter().map(Bf16::from_f32));
    let kinds =
        |all: &[f32]| [Scales::One, Scales::Tensor(all.as_ptr()), Scales::Each(all.as_ptr())];
    for (isa, case) in Isa::available().flat_map(|isa| (0..18).map(move |case| (isa, case))) {
        let (row_kind, col_kind, is_whole) = (case % 3, case / 3 % 3, case >= 9);
        let epilogue = Epilogue {
            row_scales: kinds(&of_rows)[row_kind],
            col_scales: kinds(&of_cols)[col_kind],
            bias: is_whole.then_some((bias.as_ptr().cast(), DType::Bf16)),
            activation: is_whole.then_some(Activation::Silu),
        };
        let mut out = vec![7_u16; rows * (cols + 1)];
        let matrix = Matrix::strided(sums.as_ptr().cast(), DType::F32, [rows, cols], [cols, 1]);
        let to = out.as_mut_ptr().cast();
        // SAFETY: all are as long as the shape needs.
        unsafe { epilogue.at(top, left).apply(isa, matrix, to, DType::Bf16, cols + 1) };
        for (row, got) in out.chunks(cols + 1).enumerate() {
            let before = |col: usize| {
                let scaled = sums[row * cols + col]
                    * [1.0, of_rows[0], of_rows[top + row]][row_kind]
                    * [1.0, of_cols[0], of_cols[left + col]][col_kind];
                if is_whole { scaled + bias[left + col].to_f32() } else { scaled }
            };
            let before = Vec::from_iter((0..cols).map(before));
            let after = if is_whole { activated(isa, Activation::Silu, &before) } else { before };
            let want = after.into_iter().map(|value| Bf16::from_f32(value).to_bits()).chain([7]);
            assert!(want.eq(got.iter().copied()), "{isa:?}, case {case}, row {row}");
        }
    }
}
