//! symheap's driver for AMD GPUs, on HIP 6 and 7.
//!
//! Internal: use the `symheap` crate.

mod blas;
mod hip;
mod import;
mod release;
#[doc(hidden)]
pub mod sys;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use symheap_core::{Fault, Result};
use symheap_gpu::{Api, Compiler, Library};

const ROCM: &str = "/opt/rocm/lib";

const OPTIONS: [&str; 4] = [
    "-std=c++17",
    "-O3",
    "-fno-gpu-flush-denormals-to-zero",
    "-fhip-fp32-correctly-rounded-divide-sqrt",
];

/// Loads the driver, once for the process. The error says what is missing.
pub fn load() -> Result<Arc<dyn Api>> {
    static LOADED: OnceLock<Result<Arc<dyn Api>>> = OnceLock::new();
    LOADED.get_or_init(|| Ok(Arc::new(hip::Hip::load()?))).clone()
}

/// Compiles kernels for an architecture such as `gfx942`. Needs no GPU.
pub fn compile(name: &str, source: &str, architecture: &str) -> Result<Vec<u8>, Fault> {
    hiprtc(architecture)?.compile(name, source)
}

fn hiprtc(architecture: &str) -> Result<Compiler, Fault> {
    let mut options = vec![format!("--offload-arch={architecture}")];
    options.extend(OPTIONS.map(String::from));
    let names = ["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"];
    let library = Library::open(&names, &[Path::new(ROCM)]);
    library.and_then(|library| Compiler::new(&library, &sys::HIPRTC, options)).map_err(|cause| {
        let remedy = "install ROCm's HIP runtime, and put its lib folder on LD_LIBRARY_PATH";
        Fault::new("load hiprtc, which compiles kernels", format!("{cause}; {remedy}"))
    })
}
