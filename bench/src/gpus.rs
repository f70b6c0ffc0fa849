//! The vendors' drivers, for what the command must know before it has a world.

use std::sync::Arc;

use symheap::{Error, Rank, Result};
use symheap_core::Fault;
use symheap_gpu::{Api, Device, Vendor};

pub fn load(vendor: Vendor) -> Result<Arc<dyn Api>> {
    match vendor {
        Vendor::Nvidia => symheap_nvidia::load(),
        Vendor::Amd => symheap_amd::load(),
        Vendor::Musa => symheap_musa::load(),
    }
}

/// The GPUs that this process sees.
pub fn visible(vendor: Vendor) -> Result<Vec<Device>, Error> {
    symheap_gpu::devices(&load(vendor)?).map_err(|fault| fault.on(Rank::new(0)))
}

pub fn compile(device: &Device, name: &str, source: &str) -> Result<Vec<u8>, Fault> {
    let compile = match device.vendor {
        Vendor::Nvidia => symheap_nvidia::compile,
        Vendor::Amd => symheap_amd::compile,
        Vendor::Musa => symheap_musa::compile,
    };
    compile(name, source, &device.architecture)
}
