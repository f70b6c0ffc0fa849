//! Matrix products by the vendor's BLAS.

use std::sync::Arc;

use symheap_core::{DType, Fault};

use crate::{Gpu, Stream, lock};

/// A row-major matrix in device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    /// The first element.
    pub address: usize,
    /// The elements from the start of one row to the start of the next.
    pub stride: usize,
}

/// The product C = A × B, or C += A × B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gemm {
    /// The rows of A and C.
    pub m: usize,
    /// The columns of B and C.
    pub n: usize,
    /// The columns of A, and the rows of B.
    pub k: usize,
    /// The type of A and B.
    pub dtype: DType,
    /// A.
    pub a: Strided,
    /// B.
    pub b: Strided,
    /// Whether B is stored as n × k.
    pub b_transposed: bool,
    /// C.
    pub c: Strided,
    /// The type of C: `dtype` or f32.
    pub c_dtype: DType,
    /// Whether to add to C.
    pub accumulate: bool,
}

/// One vendor's BLAS. It is created, called and dropped with the GPU's context bound.
pub trait BlasApi: Send + Sync {
    /// # Safety
    /// As for [`Blas::multiply`].
    unsafe fn multiply(&self, product: &Gemm, stream: Stream) -> Result<(), Fault>;
}

/// The vendor's BLAS on one GPU.
pub struct Blas {
    api: Arc<dyn BlasApi>,
    gpu: Arc<Gpu>,
}

impl Blas {
    /// Puts a product on `stream`.
    ///
    /// # Safety
    /// The matrices stay valid until it has run, and C overlaps neither A nor B.
    pub unsafe fn multiply(&self, product: &Gemm, stream: Stream) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        self.gpu.with_context(|| unsafe { self.api.multiply(product, stream) })?
    }
}

impl Gpu {
    /// The vendor's BLAS, loaded once for each process and device.
    pub fn blas(self: &Arc<Self>) -> Result<Arc<Blas>, Fault> {
        let mut slot = lock(&self.shared.blas);
        let api = match &*slot {
            Some(api) => api.clone(),
            None => slot.insert(self.with_context(|| self.api().blas())??.into()).clone(),
        };
        Ok(Arc::new(Blas { api, gpu: self.clone() }))
    }
}
