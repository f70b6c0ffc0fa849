//! Matrix products by muBLAS.

use symheap_core::Fault;
use symheap_gpu::BlasApi;

/// Called with the GPU's context bound.
pub(crate) fn load() -> Result<Box<dyn BlasApi>, Fault> {
    Err(Fault::new("load muBLAS", "this build does not support it"))
}
