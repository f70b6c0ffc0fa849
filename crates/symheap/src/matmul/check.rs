//! Checks a fused op's buffers against its descriptors.

use std::time::Duration;

use symheap_core::{DType, MemoryKind};
use symheap_matmul::Matrix;
use symheap_ops::device::Problem;
use symheap_ops::{Axis, Kind, Sharding, Target};

use super::{Matmul, Product};
use crate::{RawSlice, Team};

/// These keep a shape within its header, and its bytes from overflowing.
const MOST_PER_DIMENSION: usize = u32::MAX as usize;
const MOST_ELEMENTS: usize = 1 << 40;
const MOST_BATCHES: usize = 1 << 20;

impl Matmul {
    /// What all ranks share of a call on `team`. A sum that is scattered has `n` columns.
    pub(super) fn problem(
        &self,
        team: &Team,
        (kind, dtype): (Kind, DType),
        n: usize,
    ) -> Result<Problem<'_>, String> {
        let sharding = self.sharding(team.size(), team.timeout(), team.memory_kind())?;
        let (rows, is_gather) = (self.batches * self.m, kind == Kind::AllGatherMatmul);
        if !is_gather && self.axis != Axis::Rows {
            return Err(format!("it shards rows, not {}", self.axis));
        } else if !is_gather {
            check_size("the sum", rows, n)?;
        }
        if !matches!(dtype, DType::F32 | DType::F16 | DType::Bf16) {
            return Err(format!("its elements are {dtype}, and it takes f32, f16 or bf16"));
        }
        let cols = if is_gather { self.k } else { n };
        Ok(Problem { kind, dtype, sharding, rows, cols, size: team.size() })
    }

    fn sharding(
        &self,
        size: usize,
        timeout: Duration,
        memory: MemoryKind,
    ) -> Result<Sharding<'_>, String> {
        let Self { axis, batches, algorithm, .. } = *self;
        let (total, shards) =
            (if axis == Axis::Rows { self.m } else { self.k }, self.shards.as_deref());
        if !(1..=MOST_BATCHES).contains(&batches) {
            return Err(format!("it has {batches} batches, and takes 1 to {MOST_BATCHES}"));
        }
        check_size("A", self.m.saturating_mul(batches), self.k)?;
        let (offered, names) = match memory {
            MemoryKind::Host => (Self::ALGORITHMS, "on the host; use pull or staged"),
            _ => (Self::DEVICE_ALGORITHMS, "on a GPU; use pull, staged or copy-engine"),
        };
        if let Some(algorithm) = algorithm.filter(|algorithm| !offered.contains(algorithm)) {
            return Err(format!("it has no {algorithm} algorithm {names}"));
        }
        match shards {
            Some(shards) if shards.blocks() != size => {
                Err(format!("there are {} shards for {size} ranks", shards.blocks()))
            }
            Some(shards) if shards.total() != total => {
                Err(format!("the shards add up to {}, not {total}", shards.total()))
            }
            _ => Ok(Sharding { axis, total, shards, batches, algorithm, timeout }),
        }
    }
}

impl Product<RawSlice, RawSlice> {
    /// For an A of `k` columns, and an output of `rows`.
    pub(super) fn check(
        &self,
        dtype: DType,
        rows: usize,
        k: usize,
    ) -> Result<symheap_ops::Product, String> {
        let weights = if self.is_transposed {
            let stored =
                matrix("weight matrix", self.weights, dtype, (self.n, k), self.weight_stride)?;
            Matrix { rows: k, cols: self.n, row_stride: 1, col_stride: stored.row_stride, ..stored }
        } else {
            matrix("weight matrix", self.weights, dtype, (k, self.n), self.weight_stride)?
        };
        let bias =
            self.bias.map(|bias| matrix("bias", bias, dtype, (1, self.n), None)).transpose()?;
        let output = matrix("output", self.output, dtype, (rows, self.n), self.output_stride)?;
        Ok(symheap_ops::Product {
            weights,
            bias: bias.map(|bias| bias.data as usize),
            output: target(output),
        })
    }
}

pub fn check_size(role: &str, rows: usize, cols: usize) -> Result<(), String> {
    match rows.max(cols) <= MOST_PER_DIMENSION && rows * cols <= MOST_ELEMENTS {
        true => Ok(()),
        false => Err(format!(
            "{role} is {rows} × {cols}; the limits are 2^32 - 1 a side and 2^40 elements"
        )),
    }
}

/// A row-major matrix in `data`. A dense one must fill it, which catches most wrong shapes.
pub fn matrix(
    role: &str,
    data: RawSlice,
    dtype: DType,
    (rows, cols): (usize, usize),
    stride: Option<usize>,
) -> Result<Matrix, String> {
    data.check(role, dtype)?;
    check_size(role, rows, cols)?;
    let row_stride = stride.unwrap_or(cols);
    if row_stride < cols {
        return Err(format!(
            "the stride of the {role} is {row_stride}, less than its {cols} columns"
        ));
    }
    let needed = if rows * cols == 0 {
        0
    } else {
        (rows - 1).saturating_mul(row_stride).saturating_add(cols)
    };
    if data.len < needed || (stride.is_none() && data.len != needed) {
        return Err(format!(
            "the {role} has {} elements, and {rows} × {cols} needs {needed}",
            data.len
        ));
    }
    // Where no second row is ever reached, the stride means nothing and may be absurd.
    let row_stride = if rows > 1 && cols > 0 { row_stride } else { cols };
    Ok(Matrix::strided(data.address as *const u8, dtype, [rows, cols], [row_stride, 1]))
}

pub fn target(matrix: Matrix) -> Target {
    Target { address: matrix.data as usize, stride: matrix.row_stride }
}

/// Fails if an output, each product's of `rows` or the gathered A, shares memory with anything.
pub fn check_apart(
    input: Matrix,
    products: &[symheap_ops::Product],
    rows: usize,
    gathered: Option<Matrix>,
) -> Result<(), String> {
    let dense = |address: usize, rows, cols, row_stride| Matrix {
        data: address as *const u8,
        rows,
        cols,
        row_stride,
        ..input
    };
    let outputs = products.iter().map(|product| {
        dense(product.output.address, rows, product.weights.cols, product.output.stride)
    });
    let outputs = outputs.chain(gathered);
    let biases = products
        .iter()
        .filter_map(|product| Some(dense(product.bias?, 1, product.weights.cols, 0)));
    let inputs = products.iter().map(|product| product.weights).chain(biases).chain([input]);
    for (index, output) in outputs.clone().enumerate() {
        if outputs.clone().take(index).chain(inputs.clone()).any(|other| overlap(output, other)) {
            return Err("an output overlaps an input or another output".to_owned());
        }
    }
    Ok(())
}

/// Different columns of one wider matrix do not overlap.
fn overlap(a: Matrix, b: Matrix) -> bool {
    let size = a.dtype.size();
    let [(first, stride, width, end), (second, second_stride, second_width, _)] = {
        let mut both = [a, b].map(|matrix| {
            let is_row_major = matrix.col_stride == 1;
            let (lines, width) =
                if is_row_major { (matrix.rows, matrix.cols) } else { (matrix.cols, matrix.rows) };
            let (start, stride) = (
                matrix.data as usize / size,
                if is_row_major { matrix.row_stride } else { matrix.col_stride },
            );
            (start, stride, width, start + lines.saturating_sub(1) * stride + width)
        });
        both.sort();
        both
    };
    let is_beside = || {
        let column = (second - first) % stride.max(1);
        stride == second_stride && column >= width && column + second_width <= stride
    };
    a.rows * a.cols > 0 && b.rows * b.cols > 0 && second < end && !is_beside()
}
