//! A rank's matrices, from where the caller has them to where kernels find them.

use symheap_core::{Activation, DType, Result};

use super::Problem;
use super::parameters::{self, Matrix};
use crate::device::{Access, Area, DeviceSession};
use crate::fused::{Product, Scales, Target};

/// One rank's matrices, wherever they are.
pub struct Operands<'a> {
    pub input: symheap_matmul::Matrix,
    pub products: &'a [Product],
    pub gathered: Option<Target>,
}

/// All but the products, in memory that the GPU reaches.
pub struct Borrowed {
    pub input: Matrix,
    pub scales: Option<Scales>,
    pub gathered: Option<Matrix>,
}

/// As `Activation` of `kernels/matmul/job.h`.
fn code(activation: Option<Activation>) -> u8 {
    let all = [Activation::Gelu, Activation::GeluTanh, Activation::Silu];
    all.iter().position(|&it| Some(it) == activation).map_or(0, |index| index as u8 + 1)
}

impl DeviceSession {
    /// Lists the products as kernels find them, with each output from this rank's part on.
    ///
    /// # Safety
    /// The operands are valid until the call has run.
    pub(super) unsafe fn borrow_operands(
        &mut self,
        problem: &Problem<'_>,
        &Operands { input, products, gathered }: &Operands<'_>,
        is_one_shot: bool,
    ) -> Result<Borrowed> {
        let (me, out) = (self.team.group.me(), problem.recipe.output);
        let borrow = |session: &mut Self, target, shape, dtype, access| {
            // SAFETY: passed on to the caller.
            unsafe { session.borrow_rows(target, shape, dtype, access) }
        };
        let line = |session: &mut Self, address, len, dtype| {
            let target = Target { address, stride: len };
            borrow(session, target, (1, len), dtype, Access::Read).map(|line| line.address)
        };
        let scales = |session: &mut Self, scales: Scales, lines| {
            let len = if scales.is_per_line { lines } else { 1 };
            line(session, scales.address, len, DType::F32)
                .map(|address| Scales { address, ..scales })
        };
        let whole = (problem.rows, problem.cols);
        let mut gathered =
            gathered.map(|to| borrow(self, to, whole, problem.dtype, Access::Write)).transpose()?;
        self.fused.products.clear();
        for product in products {
            let (weights, n) = (product.weights, product.weights.cols);
            let shape = match problem.is_replicated() {
                true => whole,
                false if problem.is_gather() => (problem.rows, n),
                false => problem.owned(me),
            };
            let mut output = borrow(self, product.output, shape, out, Access::Write)?;
            if problem.is_replicated() && !problem.gathers() && !is_one_shot {
                let start = problem.shard(me).start;
                gathered = Some(output);
                output = match problem.is_by_rows() {
                    true => output.from(start, 0),
                    false => output.from(0, start * out.size()),
                };
            }
            // SAFETY: passed on to the caller.
            let (stored, is_transposed) = unsafe { self.borrow_stored(weights) }?;
            let of_weights = product.scales.map(|[_, it]| scales(self, it, n)).transpose()?;
            let bias = product.bias.map(|address| line(self, address, n, out)).transpose()?;
            self.fused.products.push(parameters::Product {
                weights: stored,
                output,
                bias: bias.unwrap_or(0),
                scales: of_weights.map_or(0, |scales| scales.address),
                cols: n as u32,
                is_transposed: is_transposed.into(),
                activation: code(product.activation),
                has_scale_per_col: of_weights.is_some_and(|scales| scales.is_per_line).into(),
                is_e5m2: (weights.dtype == DType::F8E5M2).into(),
            });
        }
        let rows = if problem.is_gather() { problem.rows } else { input.rows };
        let of_input = products.first().and_then(|product| product.scales);
        let scales = of_input.map(|[it, _]| scales(self, it, rows)).transpose()?;
        let target = Target { address: input.data as usize, stride: input.row_stride };
        let input = borrow(self, target, (input.rows, input.cols), input.dtype, Access::Read)?;
        Ok(Borrowed { input, scales, gathered })
    }

    /// The rows that `weights` are stored as, and whether those are their columns.
    ///
    /// # Safety
    /// The weights are valid until the call has run.
    pub(super) unsafe fn borrow_stored(
        &mut self,
        weights: symheap_matmul::Matrix,
    ) -> Result<(Matrix, bool)> {
        let is_transposed = weights.col_stride != 1;
        let (stride, shape) = match is_transposed {
            true => (weights.col_stride, (weights.cols, weights.rows)),
            false => (weights.row_stride, (weights.rows, weights.cols)),
        };
        let target = Target { address: weights.data as usize, stride };
        // SAFETY: passed on to the caller.
        let stored = unsafe { self.borrow_rows(target, shape, weights.dtype, Access::Read) }?;
        Ok((stored, is_transposed))
    }

    unsafe fn borrow_rows(
        &mut self,
        Target { address, stride }: Target,
        (rows, cols): (usize, usize),
        dtype: DType,
        access: Access,
    ) -> Result<Matrix> {
        let (row_bytes, pitch) = (cols * dtype.size(), stride * dtype.size());
        // SAFETY: passed on to the caller.
        let address = unsafe { self.borrow(Area { address, row_bytes, rows, pitch }, access) }?;
        Ok(Matrix { address, pitch })
    }
}
