//! The matmul that a program without fused ops would call: on a GPU, that of the vendor's BLAS.

use std::sync::Arc;

use symheap::{Matmul, Product, Team};
use symheap_gpu::{Blas, Gemm, Strided};

use super::memory::Array;
use super::number::Number;
use super::queue::Queue;
use super::shape::Shape;
use crate::output::note;
use crate::stop::Stop;

pub enum LocalMatmul {
    Blas(Arc<Blas>),
    /// This rank by itself: a fused op on it is just the matmul.
    Own(Team),
}

impl LocalMatmul {
    pub fn new(queue: &Queue) -> Result<Self, Stop> {
        let (world, me) = (queue.world, queue.world.rank());
        match world.gpu().map(|gpu| gpu.driver().blas()) {
            Some(Ok(blas)) => return Ok(Self::Blas(blas)),
            Some(Err(fault)) if me == 0 => {
                note(format!("the unfused and local times use symheap's own matmul: {fault}"));
            }
            _ => {}
        }
        world.subset([me]).map(Self::Own).map_err(Stop::local)
    }

    /// Queues `c = a × b`.
    ///
    /// # Safety
    /// The arrays differ, and nothing else uses them until it has run.
    pub unsafe fn multiply<T: Number>(
        &self,
        Shape { m, n, k }: Shape,
        [a, b, c]: [&Array<T>; 3],
        queue: &Queue,
    ) -> Result<(), Stop> {
        let (input, product) = (a.raw(m * k), Product::new(b.raw(k * n), c.raw(m * n), n));
        let queued = match self {
            // SAFETY: passed on to the caller.
            Self::Own(alone) => unsafe {
                let matmul = Matmul::new(m, k);
                alone.all_gather_matmul_raw(&matmul, input, &[product], None, queue.stream())
            },
            Self::Blas(blas) => {
                let [a, b, c] = [(a, k), (b, n), (c, n)]
                    .map(|(array, stride)| Strided { address: array.as_ptr() as usize, stride });
                let (dtype, c_dtype, b_transposed) = (T::DTYPE, T::DTYPE, false);
                let gemm =
                    Gemm { m, n, k, dtype, a, b, b_transposed, c, c_dtype, accumulate: false };
                // SAFETY: `raw` has checked the lengths; the rest is the caller's promise.
                let queued = unsafe { blas.multiply(&gemm, queue.vendor_stream()) };
                queued.map_err(|fault| fault.on(queue.world.rank()))
            }
        };
        queued.map_err(Stop::local)
    }
}
