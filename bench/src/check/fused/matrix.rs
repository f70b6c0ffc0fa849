//! Matrices in f64, and how far a product in a narrower type may be from theirs.

use std::ops::Range;

use fastrand::Rng;
use symheap::{Activation, DType};

use super::operand::Operand;
use crate::activation::{self, activate};
use crate::check::bits::{fraction_bits, from_float, poison, show, to_float};

/// Row-major and dense.
#[derive(Clone)]
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    values: Vec<f64>,
}

impl Matrix {
    pub fn from_fn(rows: usize, cols: usize, mut value: impl FnMut(usize, usize) -> f64) -> Self {
        let values = (0..rows * cols).map(|index| value(index / cols, index % cols)).collect();
        Self { rows, cols, values }
    }

    /// Values between -1 and 1 that `dtype` holds exactly.
    pub fn random(rng: &mut Rng, dtype: DType, rows: usize, cols: usize) -> Self {
        Self::from_fn(rows, cols, |_, _| to_float(dtype, from_float(dtype, 2.0 * rng.f64() - 1.0)))
    }

    pub fn transposed(&self) -> Self {
        Self::from_fn(self.cols, self.rows, |row, col| self.row(col)[row])
    }

    pub fn columns(&self, cols: Range<usize>) -> Self {
        Self::from_fn(self.rows, cols.len(), |row, col| self.row(row)[cols.start + col])
    }

    /// These rows of each of the `batches` matrices that this one stacks.
    pub fn rows_of_each(&self, batches: usize, rows: Range<usize>) -> Self {
        Self::from_fn(batches * rows.len(), self.cols, |row, col| {
            let batch = row / rows.len();
            self.row(batch * (self.rows / batches) + rows.start + row % rows.len())[col]
        })
    }

    /// With `gap` poisoned elements after each row.
    pub fn stored(&self, dtype: DType, gap: usize) -> Vec<u64> {
        let mut bits = Vec::with_capacity(self.rows * (self.cols + gap));
        for row in 0..self.rows {
            bits.extend(self.row(row).iter().map(|&value| from_float(dtype, value)));
            bits.resize(bits.len() + gap, poison(dtype));
        }
        bits
    }

    pub fn at(&self, row: usize, col: usize) -> f64 {
        self.row(row)[col]
    }

    fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.cols..][..self.cols]
    }
}

/// A sum of products, and what bounds the error of computing it in f32.
pub struct Estimate {
    pub rows: usize,
    pub cols: usize,
    sums: Vec<f64>,
    magnitudes: Vec<f64>,
    terms: usize,
    activation: Option<Activation>,
}

impl Estimate {
    pub fn new(rows: usize, cols: usize, activation: Option<Activation>) -> Self {
        let zeros = vec![0.0; rows * cols];
        Self { rows, cols, sums: zeros.clone(), magnitudes: zeros, terms: 0, activation }
    }

    pub fn add_product(&mut self, a: &Operand, b: &Operand) {
        // Multiplying by each scale rounds as an addition does.
        self.terms += 2 * usize::from(a.scales.is_some());
        self.add(&a.scaled(), &b.scaled());
    }

    fn add(&mut self, a: &Matrix, b: &Matrix) {
        self.terms += a.cols;
        for row in 0..self.rows {
            let cells = row * self.cols..(row + 1) * self.cols;
            let (sums, magnitudes) = (&mut self.sums[cells.clone()], &mut self.magnitudes[cells]);
            for (depth, a) in a.row(row).iter().enumerate() {
                for ((sum, magnitude), b) in sums.iter_mut().zip(&mut *magnitudes).zip(b.row(depth))
                {
                    *sum += a * b;
                    *magnitude += (a * b).abs();
                }
            }
        }
    }

    pub fn add_bias(&mut self, bias: &Operand) {
        self.add(&Matrix::from_fn(self.rows, 1, |_, _| 1.0), &bias.values);
    }

    /// Describes the first element that is too far off, or the first gap that was written.
    pub fn first_error(
        &self,
        (dtype, truncates): (DType, bool),
        stored: &[u64],
        gap: usize,
    ) -> Option<String> {
        stored.iter().enumerate().find_map(|(index, &bits)| {
            let (row, col) = (index / (self.cols + gap), index % (self.cols + gap));
            let wrong = |expected: String| {
                format!("row {row}, column {col} is {}, not {expected}", show(dtype, bits))
            };
            if col >= self.cols {
                return (bits != poison(dtype)).then(|| wrong("an untouched gap".to_owned()));
            }
            let cell = row * self.cols + col;
            let exact = activate(self.activation, self.sums[cell]);
            let tolerance = self.tolerance((dtype, truncates), cell, exact);
            let is_close = (to_float(dtype, bits) - exact).abs() <= tolerance;
            (!is_close).then(|| wrong(format!("{exact} ± {tolerance:.1e}")))
        })
    }

    /// The worst that adding the terms in f32 can do in any order, `(terms + 1) × 2^-24 × Σ|term|`,
    /// then the activation's own error, and one rounding to `dtype`. Tensor cores, which multiply
    /// all but f32, truncate their sums, which doubles the first.
    fn tolerance(&self, (dtype, truncates): (DType, bool), cell: usize, exact: f64) -> f64 {
        const F16_SUBNORMAL_ROUNDING: f64 = 1.0 / (1 << 25) as f64;
        let rounding = |dtype| 0.5_f64.powi(fraction_bits(dtype) as i32 + 1);
        let each = rounding(DType::F32) * if truncates { 2.0 } else { 1.0 };
        let mut summing = (self.terms + 1) as f64 * each * self.magnitudes[cell];
        if self.activation.is_some() {
            summing =
                activation::STEEPEST * summing + activation::TOLERANCE * self.sums[cell].abs();
        }
        let floor = if dtype == DType::F16 { F16_SUBNORMAL_ROUNDING } else { 0.0 };
        summing + (rounding(dtype) * (exact.abs() + summing)).max(floor)
    }
}
