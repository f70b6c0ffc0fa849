//! Reads a stored tensor, or a part of one, as `f32`.

use std::ops::Range;

use anyhow::{Result, bail};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use symheap::{Bf16, F16};

/// A row-major matrix of finite numbers in a mapped file. A vector is one row.
pub struct Tensor<'file> {
    bytes: &'file [u8],
    columns: usize,
    element_size: usize,
    decode: fn(&[u8], &mut Vec<f32>),
}

impl<'file> Tensor<'file> {
    /// `view` has at least one element.
    pub fn new(name: &str, view: &TensorView<'file>) -> Result<Self> {
        let decode: fn(&[u8], &mut Vec<f32>) = match view.dtype() {
            Dtype::F32 => |bytes, values| decode(bytes, values, f32::from_le_bytes),
            Dtype::F16 => |bytes, values| {
                decode(bytes, values, |bits| F16::from_bits(u16::from_le_bytes(bits)).to_f32());
            },
            Dtype::BF16 => |bytes, values| {
                decode(bytes, values, |bits| Bf16::from_bits(u16::from_le_bytes(bits)).to_f32());
            },
            other => bail!("tensor {name} is {other}, not F32, F16 or BF16"),
        };
        let columns = view.shape().last().copied().unwrap_or(1);
        let element_size = view.dtype().bitsize() / 8;
        let tensor = Self { bytes: view.data(), columns, element_size, decode };
        for row in 0..tensor.row_count() {
            if let Some(value) = tensor.row(row).iter().find(|value| !value.is_finite()) {
                bail!("tensor {name} has {value} in row {row}");
            }
        }
        Ok(tensor)
    }

    pub fn all(&self) -> Vec<f32> {
        self.rows(0..self.row_count())
    }

    pub fn row(&self, row: usize) -> Vec<f32> {
        self.rows(row..row + 1)
    }

    pub fn rows(&self, rows: Range<usize>) -> Vec<f32> {
        self.block(rows, 0..self.columns)
    }

    pub fn columns(&self, columns: Range<usize>) -> Vec<f32> {
        self.block(0..self.row_count(), columns)
    }

    fn row_count(&self) -> usize {
        self.bytes.len() / self.element_size / self.columns
    }

    fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Vec<f32> {
        let mut values = Vec::with_capacity(rows.len() * columns.len());
        for row in rows {
            let offset = |column| (row * self.columns + column) * self.element_size;
            (self.decode)(&self.bytes[offset(columns.start)..offset(columns.end)], &mut values);
        }
        values
    }
}

fn decode<const SIZE: usize>(
    bytes: &[u8],
    values: &mut Vec<f32>,
    convert: impl Fn([u8; SIZE]) -> f32,
) {
    values.extend(bytes.as_chunks().0.iter().copied().map(convert));
}
