//! MUSA's names for what is in `symheap_gpu::{sys, twin::sys}`.

#![allow(missing_docs)]

use symheap_gpu::sys::{Calls, CompilerCalls};
use symheap_gpu::twin::sys::TwinCalls;
use symheap_gpu::{Naming, Signature};

use crate::blas::sys::{BlasCalls, MUBLAS};

pub const DRIVER: Naming = Naming {
    prefix: "mu",
    versioned: true,
    renamed: &[
        // Older drivers have these two under their first names only, with the same parameters.
        ("DeviceGetUuid_v2", &["muDeviceGetUuid_v2", "muDeviceGetUuid"]),
        (
            "DevicePrimaryCtxRelease_v2",
            &["muDevicePrimaryCtxRelease_v2", "muDevicePrimaryCtxRelease"],
        ),
        // mtrtc gives nothing but fat binaries.
        ("ModuleLoadData", &["muModuleLoadFatBinary"]),
    ],
};

pub const MTRTC: Naming = Naming {
    prefix: "mtrtc",
    versioned: true,
    renamed: &[("GetCodeSize", &["mtrtcGetFatBinSize"]), ("GetCode", &["mtrtcGetFatBin"])],
};

/// Every function that this driver may call.
pub fn signatures() -> Vec<Signature> {
    [
        Calls::signatures(&DRIVER),
        TwinCalls::signatures(&DRIVER),
        CompilerCalls::signatures(&MTRTC),
        BlasCalls::signatures(&MUBLAS),
    ]
    .concat()
}
