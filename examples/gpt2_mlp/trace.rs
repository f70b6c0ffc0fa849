//! What a pass gives, and how far two passes are apart.

/// Matrices of tokens × width.
pub struct Trace {
    /// What each layer adds. The residual's outliers would hide a mistake in a quiet layer.
    pub mlp_outputs: Vec<Vec<f64>>,
    /// What is left after the last layer.
    pub residual: Vec<f64>,
}

impl Trace {
    /// The worst error in any matrix, as a fraction of that matrix's largest element, or NaN.
    pub fn error_against(&self, reference: &Self) -> f64 {
        largest(self.matrices().zip(reference.matrices()).map(|(found, expected)| {
            let error = largest(found.iter().zip(expected).map(|(a, b)| a - b));
            error / largest(expected.iter().copied()).max(f64::MIN_POSITIVE)
        }))
    }

    fn matrices(&self) -> impl Iterator<Item = &Vec<f64>> {
        self.mlp_outputs.iter().chain([&self.residual])
    }
}

/// By magnitude. `total_cmp` puts NaN on top, where `f64::max` would drop it.
fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}
