//! HIP's names, and its part of the interface. The rest is in `symheap_gpu::sys`.

#![allow(missing_docs)]

use std::ffi::{c_char, c_int, c_uint};

use symheap_gpu::sys::{Calls, CompilerCalls};
use symheap_gpu::{Naming, Signature, function_table};

use crate::blas::sys::{BlasCalls, ROCBLAS};

pub const RUNTIME: Naming = Naming {
    prefix: "hip",
    versioned: false,
    renamed: &[
        ("DriverGetVersion", &["hipRuntimeGetVersion"]),
        ("DeviceGetCount", &["hipGetDeviceCount"]),
        ("MemHostAlloc", &["hipHostMalloc"]),
        ("MemHostGetDevicePointer_v2", &["hipHostGetDevicePointer"]),
        ("MemFreeHost", &["hipHostFree"]),
        ("MemHostRegister_v2", &["hipHostRegister"]),
        ("MemHostUnregister", &["hipHostUnregister"]),
        ("StreamCreate", &["hipStreamCreateWithFlags"]),
        ("EventCreate", &["hipEventCreateWithFlags"]),
        ("LaunchKernel", &["hipModuleLaunchKernel"]),
        (
            "OccupancyMaxActiveBlocksPerMultiprocessor",
            &["hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"],
        ),
        ("StreamGetCaptureInfo_v2", &["hipStreamGetCaptureInfo_v2"]),
    ],
};

pub const HIPRTC: Naming = Naming { prefix: "hiprtc", versioned: true, renamed: &[] };

function_table! {
    /// The calls whose shape is HIP's own.
    pub struct HipCalls {
        required current_device = "GetDevice"(device: *mut c_int);
        required set_device = "SetDevice"(device: c_int);
        required context_state = "DevicePrimaryCtxGetState"(
            device: c_int, flags: *mut c_uint, is_active: *mut c_int,
        );
        required properties = "GetDevicePropertiesR0600"(
            properties: *mut DeviceProperties, device: c_int,
        );
        required pointer_attributes = "PointerGetAttributes"(
            attributes: *mut PointerAttributes, address: usize,
        );
        required copy = "MemcpyAsync"(
            to: usize, from: usize, bytes: usize, kind: c_int, stream: usize,
        );
        required copy_rows = "Memcpy2DAsync"(
            to: usize, to_pitch: usize, from: usize, from_pitch: usize, row_bytes: usize,
            rows: usize, kind: c_int, stream: usize,
        );
    }
}

#[doc(alias = "hipGetErrorString")]
pub type GetErrorString = unsafe extern "C" fn(status: c_int) -> *const c_char;
#[doc(alias = "hipGetLastError")]
pub type GetLastError = unsafe extern "C" fn() -> c_int;

/// Every function that this driver may call, but for the two above.
pub fn signatures() -> Vec<Signature> {
    [
        Calls::signatures(&RUNTIME),
        HipCalls::signatures(&RUNTIME),
        CompilerCalls::signatures(&HIPRTC),
        BlasCalls::signatures(&ROCBLAS),
    ]
    .concat()
}

/// Only the architecture is read from here. No attribute gives it.
#[doc(alias = "hipDeviceProp_tR0600")]
#[repr(C)]
pub struct DeviceProperties {
    pub before: [u64; 145],
    #[doc(alias = "gcnArchName")]
    pub architecture: [u8; 256],
    pub after: [u64; 7],
}

#[doc(alias = "hipPointerAttribute_t")]
#[derive(Default)]
#[repr(C)]
pub struct PointerAttributes {
    pub kind: c_int,
    pub device: c_int,
    pub device_address: usize,
    pub host_address: usize,
    pub is_managed: c_int,
    pub flags: c_uint,
}

#[doc(alias = "hipDeviceAttributeMultiprocessorCount")]
pub const MULTIPROCESSORS: c_int = 63;
#[doc(alias = "hipDeviceAttributeMaxSharedMemoryPerBlock")]
pub const SHARED_BYTES: c_int = 74;
#[doc(alias = "hipDeviceAttributeWarpSize")]
pub const WARP: c_int = 87;
#[doc(alias = "hipDeviceAttributeVirtualMemoryManagementSupported")]
pub const HAS_VIRTUAL_MEMORY: c_int = 89;
#[doc(alias = "hipDeviceAttributeHandleTypeFabricSupported")]
pub const HAS_FABRIC_HANDLES: c_int = 95;
#[doc(alias = "hipDeviceAttributeWallClockRate")]
pub const WALL_CLOCK_KHZ: c_int = 10_017;
#[doc(alias = "hipDevP2PAttrNativeAtomicSupported")]
pub const PEER_ATOMICS: c_int = 2;
#[doc(alias = "hipMemAllocationTypeUncached")]
pub const ALLOCATION_UNCACHED: c_int = 0x4000_0000;
#[doc(alias = "hipHostMallocCoherent")]
pub const HOST_COHERENT: c_uint = 0x4000_0000;
#[doc(alias = "hipMemoryTypeHost")]
pub const MEMORY_HOST: c_int = 1;
#[doc(alias = "hipMemoryTypeDevice")]
pub const MEMORY_DEVICE: c_int = 2;
#[doc(alias = "hipMemoryTypeManaged")]
pub const MEMORY_MANAGED: c_int = 3;
#[doc(alias = "hipMemcpyDefault")]
pub const COPY_ANY: c_int = 4;
