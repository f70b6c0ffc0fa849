//! The name that a vendor's management library gives a GPU's fabric.
//!
//! These libraries number all GPUs of a host, whatever the process may see, so a GPU is never
//! looked up by index.

#[cfg(feature = "amd")]
mod amd_smi;
#[cfg(feature = "nvidia")]
mod nvml;

use serde::{Deserialize, Serialize};
use symheap_gpu::{Device, Vendor};

/// NVML's cluster UUID and clique, or AMD SMI's physical and virtual pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fabric {
    pub cluster: [u8; 16],
    pub partition: u32,
}

/// The fabric of `device`, or why it has no name.
pub fn fabric(device: &Device) -> Result<Fabric, String> {
    // Such a GPU reaches no other host, and its ranks are spared the library's slow start.
    if !device.has_fabric_handles {
        return Err("the GPU or its driver has no fabric handles".to_owned());
    }
    match device.vendor {
        #[cfg(feature = "nvidia")]
        Vendor::Nvidia => nvml::fabric(device),
        #[cfg(feature = "amd")]
        Vendor::Amd => amd_smi::fabric(device),
        Vendor::Musa => Err("MUSA's management library names no fabrics".to_owned()),
        #[allow(unreachable_patterns)]
        vendor => Err(format!("symheap was built without its `{vendor}` feature")),
    }
}
