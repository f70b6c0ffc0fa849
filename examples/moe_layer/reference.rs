//! The same layer in one process, a token at a time and with the weighted sum in `f64`.

use crate::model::{Expert, HIDDEN, Model};

pub fn forward(model: &Model, tokens: &[f32]) -> Vec<f64> {
    let experts: Vec<_> = (0..model.experts).map(|id| model.expert(id)).collect();
    let mut output = vec![0.0; tokens.len()];
    for (token, sums) in tokens.chunks(HIDDEN).zip(output.chunks_mut(HIDDEN)) {
        let mut add = |expert: &Expert, weight: f32| {
            let mut result = token.to_vec();
            expert.apply(&mut result);
            for (sum, element) in sums.iter_mut().zip(result) {
                *sum += f64::from(weight) * f64::from(element);
            }
        };
        add(&model.shared, 1.0);
        model.route(token).into_iter().for_each(|(id, weight)| add(&experts[id], weight));
    }
    output
}

/// The largest difference, as a fraction of the largest expected element. Any NaN makes it NaN.
pub fn error_of(found: &[f32], expected: &[f64]) -> f64 {
    let differences = found.iter().zip(expected).map(|(&a, b)| (f64::from(a) - b).abs());
    let worst = differences.max_by(f64::total_cmp).unwrap_or(0.0);
    worst / expected.iter().fold(0.0, |largest, element| element.abs().max(largest))
}
