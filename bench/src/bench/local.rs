//! The matmul that a program without fused ops would call: on a GPU, that of the vendor's BLAS.

use std::sync::Arc;

use symheap::{Matmul, Team};
use symheap_gpu::{Blas, Gemm, Strided};

use super::args::Args;
use super::operands::Operands;
use super::queue::Queue;
use super::shape::Shape;
use super::tensor::Tensor;
use crate::output::note;
use crate::stop::Stop;

pub enum LocalMatmul {
    Blas(Arc<Blas>),
    /// This rank by itself: a fused op on it is just the matmul.
    Own(Team),
}

impl LocalMatmul {
    pub fn new(queue: &Queue, args: &Args) -> Result<Self, Stop> {
        let (world, me) = (queue.world, queue.world.rank());
        // The drivers call no BLAS in FP8.
        match world.gpu().filter(|_| args.fp8.is_none()).map(|gpu| gpu.driver().blas()) {
            Some(Ok(blas)) => return Ok(Self::Blas(blas)),
            Some(Err(fault)) if me == 0 => {
                note(format!("the unfused and local times use symheap's own matmul: {fault}"));
            }
            _ => {}
        }
        world.subset([me]).map(Self::Own).map_err(Stop::local)
    }

    /// Queues `c = a × weights`.
    ///
    /// # Safety
    /// The tensors differ, and nothing else uses them until it has run.
    pub unsafe fn multiply(
        &self,
        a: &Tensor,
        operands: &Operands,
        c: &Tensor,
        queue: &Queue,
    ) -> Result<(), Stop> {
        let Shape { m, n, k } = operands.shape;
        let (input, product) =
            (operands.input(a.first(m * k)), operands.product(c.first(m * n), n));
        let queued = match self {
            // SAFETY: passed on to the caller.
            Self::Own(alone) => unsafe {
                let matmul = Matmul::new(m, k);
                alone.all_gather_matmul_raw(&matmul, input, &[product], None, queue.stream())
            },
            Self::Blas(blas) => {
                let (dtype, c_dtype, b_transposed) = (a.dtype, c.dtype, false);
                let [a, b, c] = [(a, k), (&operands.weights, n), (c, n)]
                    .map(|(tensor, stride)| Strided { address: tensor.address(), stride });
                let gemm =
                    Gemm { m, n, k, dtype, a, b, b_transposed, c, c_dtype, accumulate: false };
                // SAFETY: `first` has checked the lengths; the rest is the caller's promise.
                let queued = unsafe { blas.multiply(&gemm, queue.vendor_stream()) };
                queued.map_err(|fault| fault.on(queue.world.rank()))
            }
        };
        queued.map_err(Stop::local)
    }
}
