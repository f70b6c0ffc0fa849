//! The same model as plain `f64` loops in one process. It shares no arithmetic with the ranks.

use std::f64::consts::PI;

use crate::model::{Layer, Model, NORM_EPSILON};
use crate::trace::Trace;

/// Tokens that go through a matrix together, so that it comes from memory less often.
const BLOCK_TOKENS: usize = 16;

pub fn trace(model: &Model, token_ids: &[usize]) -> Trace {
    let embeddings = token_ids.iter().flat_map(|&id| model.embeddings.row(id));
    let mut residual: Vec<f64> = embeddings.map(f64::from).collect();
    let mut mlp_outputs = Vec::new();
    for layer in &model.layers {
        let output = mlp(layer, &residual, model.width);
        residual.iter_mut().zip(&output).for_each(|(x, output)| *x += output);
        mlp_outputs.push(output);
    }
    Trace { mlp_outputs, residual }
}

fn mlp(layer: &Layer, input: &[f64], width: usize) -> Vec<f64> {
    let Layer { norm_scale, norm_bias, fc, fc_bias, proj, proj_bias } = layer;
    let [norm_scale, norm_bias, fc, fc_bias, proj, proj_bias] =
        [norm_scale, norm_bias, fc, fc_bias, proj, proj_bias]
            .map(|tensor| tensor.all().into_iter().map(f64::from).collect::<Vec<_>>());
    let block_output = |block: &[f64]| {
        let normalised: Vec<f64> =
            block.chunks(width).flat_map(|row| layer_norm(row, &norm_scale, &norm_bias)).collect();
        let hidden: Vec<f64> = affine(&normalised, &fc, &fc_bias).into_iter().map(gelu).collect();
        affine(&hidden, &proj, &proj_bias)
    };
    input.chunks(BLOCK_TOKENS * width).flat_map(block_output).collect()
}

fn layer_norm(row: &[f64], scale: &[f64], bias: &[f64]) -> Vec<f64> {
    let mean = row.iter().sum::<f64>() / row.len() as f64;
    let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
    let deviation = (variance + f64::from(NORM_EPSILON)).sqrt();
    (0..row.len()).map(|i| (row[i] - mean) / deviation * scale[i] + bias[i]).collect()
}

/// `input × weights + bias`.
fn affine(input: &[f64], weights: &[f64], bias: &[f64]) -> Vec<f64> {
    let (k, n) = (weights.len() / bias.len(), bias.len());
    let mut output = bias.repeat(input.len() / k);
    for (i, weight_row) in weights.chunks(n).enumerate() {
        for (output_row, input_row) in output.chunks_mut(n).zip(input.chunks(k)) {
            let x = input_row[i];
            output_row.iter_mut().zip(weight_row).for_each(|(sum, weight)| *sum += x * weight);
        }
    }
    output
}

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}
