//! NVIDIA's names, and its part of the interface. The rest is in `symheap_gpu::{sys, twin::sys}`.

#![allow(missing_docs)]

use std::ffi::c_int;

use symheap_gpu::sys::{Calls, CompilerCalls};
use symheap_gpu::twin::sys::TwinCalls;
use symheap_gpu::{Naming, Signature, function_table};

use crate::blas::sys::{BlasCalls, CUBLASLT};

pub const DRIVER: Naming = Naming { prefix: "cu", versioned: true, renamed: &[] };

/// NVRTC, when it gives machine code.
pub const NVRTC: Naming = Naming {
    prefix: "nvrtc",
    versioned: true,
    renamed: &[("GetCodeSize", &["nvrtcGetCUBINSize"]), ("GetCode", &["nvrtcGetCUBIN"])],
};

/// NVRTC, when it gives PTX.
pub const NVRTC_PTX: Naming = Naming {
    renamed: &[("GetCodeSize", &["nvrtcGetPTXSize"]), ("GetCode", &["nvrtcGetPTX"])],
    ..NVRTC
};

function_table! {
    /// What only NVRTC has.
    pub struct NvrtcCalls {
        required architecture_count = "GetNumSupportedArchs"(count: *mut c_int);
        required architectures = "GetSupportedArchs"(capabilities: *mut c_int);
    }
}

/// Every function that this driver may call.
pub fn signatures() -> Vec<Signature> {
    [
        Calls::signatures(&DRIVER),
        TwinCalls::signatures(&DRIVER),
        CompilerCalls::signatures(&NVRTC),
        CompilerCalls::signatures(&NVRTC_PTX),
        NvrtcCalls::signatures(&NVRTC),
        BlasCalls::signatures(&CUBLASLT),
    ]
    .concat()
}
