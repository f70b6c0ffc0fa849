//! NVIDIA's management library.

use nvml_wrapper::Nvml;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{
    NVML_GPU_FABRIC_STATE_COMPLETED, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, nvmlGpuFabricInfo_v2_t,
    nvmlGpuFabricInfo_v3_t,
};
use symheap_gpu::Device;
use uuid::Uuid;

use super::Fabric;

const NO_FABRIC: &str = "NVML says that the GPU is on no fabric";

pub fn fabric(device: &Device) -> Result<Fabric, String> {
    // NVML counts its users, so this one's shutdown leaves a framework's alone.
    let nvml = Nvml::init().map_err(|error| match error {
        NvmlError::LibloadingError(error) => format!(
            "libnvidia-ml.so.1 cannot be loaded ({error}); it comes with the NVIDIA driver, and \
             reaches a container that has `utility` in NVIDIA_DRIVER_CAPABILITIES"
        ),
        error => format!("NVML does not start ({error}); see whether `nvidia-smi` works"),
    })?;
    // A MIG instance has a UUID of its own, and its parent's address.
    let gpu = nvml
        .device_by_uuid(format!("GPU-{}", Uuid::from_bytes(device.uuid)))
        .or_else(|_| nvml.device_by_pci_bus_id(device.pci.as_str()))
        .map_err(|error| format!("NVML does not find {device} ({error}); see `nvidia-smi -L`"))?;
    let info = query(&gpu, 3, size_of::<nvmlGpuFabricInfo_v3_t>())
        .or_else(|_| query(&gpu, 2, size_of::<nvmlGpuFabricInfo_v2_t>()))
        .map_err(|error| match error {
            NvmlError::NotSupported => NO_FABRIC.to_owned(),
            NvmlError::FailedToLoadSymbol(_) => {
                "NVML has no nvmlDeviceGetGpuFabricInfoV; install driver 550 or later".to_owned()
            }
            error => format!("NVML's fabric query fails ({error}); see `nvidia-smi -q`"),
        })?;
    judge(&info)
}

/// Version 2 of the struct is the start of version 3.
fn query(
    gpu: &nvml_wrapper::Device,
    version: u32,
    bytes: usize,
) -> Result<nvmlGpuFabricInfo_v3_t, NvmlError> {
    let get = nvml_sym(gpu.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref())?;
    let mut info = nvmlGpuFabricInfo_v3_t { version: bytes as u32 | version << 24, ..BLANK };
    // SAFETY: the handle lives as long as `gpu`, and `info` has at least the size that it states.
    nvml_try(unsafe { get(gpu.handle(), &mut info) }).map(|()| info)
}

const BLANK: nvmlGpuFabricInfo_v3_t = nvmlGpuFabricInfo_v3_t {
    version: 0,
    clusterUuid: [0; 16],
    status: 0,
    cliqueId: 0,
    state: 0,
    healthMask: 0,
    healthSummary: 0,
};

fn judge(info: &nvmlGpuFabricInfo_v3_t) -> Result<Fabric, String> {
    let remedy = "see whether nvidia-fabricmanager runs";
    match (u32::from(info.state), nvml_try(info.status)) {
        (NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, _) => Err(NO_FABRIC.to_owned()),
        // GPUs on the switches of a single host register too, with no cluster.
        (NVML_GPU_FABRIC_STATE_COMPLETED, Ok(())) if info.clusterUuid == [0; 16] => {
            Err("NVML gives a cluster UUID of zeros".to_owned())
        }
        (NVML_GPU_FABRIC_STATE_COMPLETED, Ok(())) => {
            Ok(Fabric { cluster: info.clusterUuid, partition: info.cliqueId })
        }
        (NVML_GPU_FABRIC_STATE_COMPLETED, Err(error)) => {
            Err(format!("the GPU failed to join its fabric ({error}); {remedy}"))
        }
        _ => Err(format!("the GPU has not joined its fabric yet; {remedy}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_completed_registration_with_a_uuid_names_a_fabric() {
        let cluster = 1_u128.to_be_bytes();
        let good = nvmlGpuFabricInfo_v3_t { clusterUuid: cluster, state: 3, ..BLANK };
        assert_eq!(judge(&good), Ok(Fabric { cluster, partition: 0 }));
        for (bad, reason) in [
            (nvmlGpuFabricInfo_v3_t { clusterUuid: [0; 16], ..good }, "zeros"),
            (nvmlGpuFabricInfo_v3_t { state: 0, ..good }, "no fabric"),
            (nvmlGpuFabricInfo_v3_t { state: 2, ..good }, "not joined"),
            (nvmlGpuFabricInfo_v3_t { status: 10, ..good }, "failed to join"),
        ] {
            assert!(judge(&bad).is_err_and(|text| text.contains(reason)), "{bad:?}");
        }
    }
}
