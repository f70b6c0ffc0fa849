//! Matrix products by rocBLAS.

use symheap_core::Fault;
use symheap_gpu::BlasApi;

/// Called with the GPU's context bound.
pub(crate) fn load() -> Result<Box<dyn BlasApi>, Fault> {
    Err(Fault::new("load rocBLAS", "this build does not support it"))
}
