//! The descriptors of the fused ops.

use std::sync::Arc;

use symheap_core::Result;
use symheap_ops::plan::Algorithm;
use symheap_ops::{Axis, Partition};

use crate::{Element, Input, Output, RawSlice};

/// The shape of a fused op's A, and how the op is sharded. Matrices are row-major, and strides count
/// elements.
///
/// In an all-gather-matmul, A is the gathered matrix, and `m` and `k` are the same on all ranks. In a
/// matmul-reduce-scatter, A is this rank's own, `k` may differ between ranks, and the rows of the
/// sum are sharded.
#[derive(Clone, Debug)]
#[must_use]
pub struct Matmul {
    pub(super) m: usize,
    pub(super) k: usize,
    pub(super) axis: Axis,
    pub(super) shards: Option<Arc<Partition>>,
    pub(super) batches: usize,
    pub(super) input_stride: Option<usize>,
    pub(super) gathered_stride: Option<usize>,
    pub(super) algorithm: Option<Algorithm>,
}

impl Matmul {
    /// The algorithms that the fused ops have on any team.
    pub const ALGORITHMS: &'static [Algorithm] = &[Algorithm::Pull, Algorithm::Staged];

    /// The algorithms that they have on a GPU. The last needs the vendor's BLAS library.
    pub const DEVICE_ALGORITHMS: &'static [Algorithm] =
        &[Algorithm::Pull, Algorithm::Staged, Algorithm::CopyEngine];

    /// An A of `m × k`, with the rows shared out as [`Team::shard`](crate::Team::shard) says.
    pub fn new(m: usize, k: usize) -> Self {
        Self {
            m,
            k,
            axis: Axis::Rows,
            shards: None,
            batches: 1,
            input_stride: None,
            gathered_stride: None,
            algorithm: None,
        }
    }

    /// Shards along `axis`. Only an all-gather-matmul can be sharded along K.
    pub fn axis(self, axis: Axis) -> Self {
        Self { axis, ..self }
    }

    /// Gives rank `r` `counts[r]` of the sharded rows or columns. All pass the same counts.
    pub fn shards(self, counts: &[usize]) -> Self {
        Self { shards: Some(Arc::new(Partition::new(counts))), ..self }
    }

    /// Makes A and C stacks of `batches` matrices, each sharded alike: a tensor `[batches, m, k]`
    /// that is sharded along its middle or its last dimension.
    pub fn batches(self, batches: usize) -> Self {
        Self { batches, ..self }
    }

    /// The leading dimension of this rank's input.
    pub fn input_stride(self, stride: usize) -> Self {
        Self { input_stride: Some(stride), ..self }
    }

    /// The leading dimension of the gathered A, where that is kept.
    pub fn gathered_stride(self, stride: usize) -> Self {
        Self { gathered_stride: Some(stride), ..self }
    }

    /// Uses one of [`Self::ALGORITHMS`] or, on a GPU, of [`Self::DEVICE_ALGORITHMS`], not the one
    /// that suits the team and the shape. All ranks name the same.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm: Some(algorithm), ..self }
    }
}

/// One `C = A × B + bias` of a fused op: weights B of `k × n`, and the output C with `n` columns.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Product<W, C> {
    /// B.
    pub weights: W,
    /// C.
    pub output: C,
    /// One element for each column of C.
    pub bias: Option<W>,
    pub(super) n: usize,
    pub(super) is_transposed: bool,
    pub(super) weight_stride: Option<usize>,
    pub(super) output_stride: Option<usize>,
}

impl<W, C> Product<W, C> {
    /// Dense weights and a dense output, both with `n` columns.
    pub fn new(weights: W, output: C, n: usize) -> Self {
        Self {
            weights,
            output,
            bias: None,
            n,
            is_transposed: false,
            weight_stride: None,
            output_stride: None,
        }
    }

    /// Adds `bias` to each row, in f32 and before rounding.
    pub fn bias(self, bias: W) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// The weights are stored as `n × k`, as those of `torch.nn.Linear` are.
    pub fn transposed(self) -> Self {
        Self { is_transposed: true, ..self }
    }

    /// The leading dimension of the weights as they are stored.
    pub fn weight_stride(self, stride: usize) -> Self {
        Self { weight_stride: Some(stride), ..self }
    }

    /// The leading dimension of the output.
    pub fn output_stride(self, stride: usize) -> Self {
        Self { output_stride: Some(stride), ..self }
    }

    pub(super) fn raw<T: Element>(&mut self) -> Result<Product<RawSlice, RawSlice>>
    where
        W: Input<T>,
        C: Output<T>,
    {
        Ok(Product {
            weights: self.weights.readable()?,
            output: self.output.writable()?,
            bias: self.bias.as_ref().map(W::readable).transpose()?,
            n: self.n,
            is_transposed: self.is_transposed,
            weight_stride: self.weight_stride,
            output_stride: self.output_stride,
        })
    }
}

/// What a started all-gather-matmul gives back: its input, its products and the gathered A.
pub type GatherOperands<I, W, C> = (I, Vec<Product<W, C>>, Option<C>);
