//! symheap's driver for NVIDIA GPUs, on CUDA 12 and 13.
//!
//! Internal: use the `symheap` crate.

mod agreement;
mod blas;
mod nvrtc;
#[doc(hidden)]
pub mod sys;

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use symheap_core::{Fault, Result};
use symheap_gpu::twin::Dialect;
use symheap_gpu::{Api, Vendor};

static CUDA: Dialect = Dialect {
    vendor: Vendor::Nvidia,
    // Not `libcuda.so`, which is often the toolkit's stub.
    libraries: &["libcuda.so.1"],
    directories: &[],
    naming: sys::DRIVER,
    oldest_version: 12_000,
    architecture_prefix: "sm_",
    ticks_per_second: Some(1_000_000_000),
    tells_write_order: true,
    io_hazard: None,
    compiler: nvrtc::find,
    blas: blas::load,
};

/// Loads the driver, once for the process. The error says what is missing.
pub fn load() -> Result<Arc<dyn Api>> {
    static LOADED: OnceLock<Result<Arc<dyn Api>>> = OnceLock::new();
    LOADED.get_or_init(|| CUDA.load()).clone()
}

/// Compiles kernels for an architecture such as `sm_90`. Needs no GPU and no driver.
pub fn compile(name: &str, source: &str, architecture: &str) -> Result<Vec<u8>, Fault> {
    nvrtc::find(architecture, c_int::MAX)?.compile(name, source)
}
