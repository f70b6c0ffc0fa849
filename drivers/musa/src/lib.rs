//! symheap's driver for Moore Threads GPUs.
//!
//! Internal: use the `symheap` crate.

mod blas;
#[doc(hidden)]
pub mod sys;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use symheap_core::{Fault, Result};
use symheap_gpu::twin::Dialect;
use symheap_gpu::{Api, Compiler, Library, Vendor};

const SDK: &str = "/usr/local/musa/lib";

static MUSA: Dialect = Dialect {
    vendor: Vendor::Musa,
    libraries: &["libmusa.so.1", "libmusa.so"],
    directories: &[SDK],
    naming: sys::DRIVER,
    // Releases number themselves in different ways. An old one shows by the functions it lacks.
    oldest_version: 0,
    architecture_prefix: "mp_",
    ticks_per_second: None,
    tells_write_order: false,
    io_hazard: Some(
        "mapping a NIC's register breaks some releases of MUSA, and none is known to be safe",
    ),
    compiler: |architecture, _| mtrtc(architecture),
    blas: blas::load,
};

/// Loads the driver, once for the process. The error says what is missing.
pub fn load() -> Result<Arc<dyn Api>> {
    static LOADED: OnceLock<Result<Arc<dyn Api>>> = OnceLock::new();
    LOADED.get_or_init(|| MUSA.load()).clone()
}

/// Compiles kernels for an architecture such as `mp_31`. Needs no GPU and no driver.
pub fn compile(name: &str, source: &str, architecture: &str) -> Result<Vec<u8>, Fault> {
    mtrtc(architecture)?.compile(name, source)
}

fn mtrtc(architecture: &str) -> Result<Compiler, Fault> {
    // mtrtc knows few options, and one that it refuses can corrupt the process's heap.
    let options = vec![format!("--gpu-architecture={architecture}"), "--ftz=false".to_owned()];
    let names = ["libmtrtc.so", "libmtrtc.so.5", "libmtrtc.so.5.2.0"];
    let library = Library::open(&names, &[Path::new(SDK)]);
    library.and_then(|library| Compiler::new(&library, &sys::MTRTC, options)).map_err(|cause| {
        let remedy = "install MUSA SDK 5.1 or later, and put its lib folder on LD_LIBRARY_PATH";
        Fault::new("load mtrtc, which compiles kernels", format!("{cause}; {remedy}"))
    })
}
