//! What CUDA and MUSA have in common beyond [`crate::sys`].

#![allow(missing_docs)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::function_table;
use crate::sys::AllocationProperties;

function_table! {
    /// The calls that have one shape in CUDA and MUSA, and another or none in HIP.
    pub struct TwinCalls {
        required error_text = "GetErrorString"(status: c_int, text: *mut *const c_char);
        required retain_context = "DevicePrimaryCtxRetain"(context: *mut usize, device: c_int);
        required release_context = "DevicePrimaryCtxRelease_v2"(device: c_int);
        required current_context = "CtxGetCurrent"(context: *mut usize);
        required current_device = "CtxGetDevice"(device: *mut c_int);
        required push_context = "CtxPushCurrent_v2"(context: usize);
        required pop_context = "CtxPopCurrent_v2"(context: *mut usize);
        required pointer_attributes = "PointerGetAttributes"(
            count: c_uint, attributes: *mut c_int, values: *mut *mut c_void, address: usize,
        );
        required copy = "MemcpyAsync"(to: usize, from: usize, bytes: usize, stream: usize);
        required copy_rows = "Memcpy2DAsync_v2"(copy: *const RowCopy, stream: usize);
        required function_attribute = "FuncGetAttribute"(
            value: *mut c_int, attribute: c_int, function: usize,
        );
        required set_function_attribute = "FuncSetAttribute"(
            function: usize, attribute: c_int, value: c_int,
        );
        optional retain_allocation = "MemRetainAllocationHandle"(
            allocation: *mut usize, address: usize,
        );
        optional allocation_properties = "MemGetAllocationPropertiesFromHandle"(
            properties: *mut AllocationProperties, allocation: usize,
        );
        optional record_with_flags = "EventRecordWithFlags"(
            event: usize, stream: usize, flags: c_uint,
        );

        // From CUDA 12.4.
        optional function_count = "ModuleGetFunctionCount"(count: *mut c_uint, module: usize);
        optional functions = "ModuleEnumerateFunctions"(
            functions: *mut usize, count: c_uint, module: usize,
        );
        optional load_function = "FuncLoad"(function: usize);
    }
}

#[doc(alias("CUDA_MEMCPY2D", "MUSA_MEMCPY2D"))]
#[derive(Default)]
#[repr(C)]
pub struct RowCopy {
    pub from_x: usize,
    pub from_y: usize,
    pub from_kind: c_int,
    pub from_host: usize,
    pub from_device: usize,
    pub from_array: usize,
    pub from_pitch: usize,
    pub to_x: usize,
    pub to_y: usize,
    pub to_kind: c_int,
    pub to_host: usize,
    pub to_device: usize,
    pub to_array: usize,
    pub to_pitch: usize,
    pub row_bytes: usize,
    pub rows: usize,
}

#[doc(alias = "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK")]
#[doc(alias = "MU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK")]
pub const SHARED_BYTES: c_int = 8;
#[doc(alias("CU_DEVICE_ATTRIBUTE_WARP_SIZE", "MU_DEVICE_ATTRIBUTE_WARP_SIZE"))]
pub const WARP: c_int = 10;
#[doc(alias("CU_DEVICE_ATTRIBUTE_CLOCK_RATE", "MU_DEVICE_ATTRIBUTE_CLOCK_RATE"))]
pub const CLOCK_KHZ: c_int = 13;
#[doc(alias = "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT")]
#[doc(alias = "MU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT")]
pub const MULTIPROCESSORS: c_int = 16;
#[doc(alias = "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR")]
#[doc(alias = "MU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR")]
pub const MAJOR: c_int = 75;
#[doc(alias = "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR")]
#[doc(alias = "MU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR")]
pub const MINOR: c_int = 76;
#[doc(alias = "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")]
#[doc(alias = "MU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")]
pub const OPT_IN_SHARED_BYTES: c_int = 97;
#[doc(alias = "CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED")]
#[doc(alias = "MU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED")]
pub const HAS_VIRTUAL_MEMORY: c_int = 102;
#[doc(alias = "CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED")]
#[doc(alias = "MU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED")]
pub const HAS_DESCRIPTORS: c_int = 103;
#[doc(alias = "CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED")]
#[doc(alias = "MU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_MUSA_VMM_SUPPORTED")]
pub const HAS_RDMA_TO_VIRTUAL_MEMORY: c_int = 110;
#[doc(alias = "CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED")]
#[doc(alias = "MU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED")]
pub const HAS_RDMA: c_int = 116;
#[doc(alias = "CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING")]
pub const RDMA_WRITES_ORDERING: c_int = 118;
#[doc(alias = "CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER")]
pub const ORDERED_FOR_OWNER: c_int = 100;
#[doc(alias("CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED", "MU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED"))]
pub const HAS_DMA_BUFS: c_int = 124;
#[doc(alias = "CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED")]
#[doc(alias = "MU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED")]
pub const HAS_FABRIC_HANDLES: c_int = 128;
#[doc(alias = "CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED")]
#[doc(alias = "MU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED")]
pub const PEER_ATOMICS: c_int = 3;

#[doc(alias("CU_POINTER_ATTRIBUTE_MEMORY_TYPE", "MU_POINTER_ATTRIBUTE_MEMORY_TYPE"))]
pub const POINTER_MEMORY_TYPE: c_int = 2;
#[doc(alias("CU_POINTER_ATTRIBUTE_DEVICE_POINTER", "MU_POINTER_ATTRIBUTE_DEVICE_POINTER"))]
pub const POINTER_DEVICE_ADDRESS: c_int = 3;
#[doc(alias("CU_POINTER_ATTRIBUTE_IS_MANAGED", "MU_POINTER_ATTRIBUTE_IS_MANAGED"))]
pub const POINTER_IS_MANAGED: c_int = 8;
#[doc(alias("CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL", "MU_POINTER_ATTRIBUTE_DEVICE_ORDINAL"))]
pub const POINTER_DEVICE: c_int = 9;
#[doc(alias("CU_MEMORYTYPE_HOST", "MU_MEMORYTYPE_HOST"))]
pub const MEMORY_HOST: c_int = 1;
#[doc(alias("CU_MEMORYTYPE_DEVICE", "MU_MEMORYTYPE_DEVICE"))]
pub const MEMORY_DEVICE: c_int = 2;
#[doc(alias("CU_MEMORYTYPE_UNIFIED", "MU_MEMORYTYPE_UNIFIED"))]
pub const MEMORY_UNIFIED: c_int = 4;

#[doc(alias("CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES", "MU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES"))]
pub const STATIC_SHARED_BYTES: c_int = 1;
#[doc(alias = "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES")]
#[doc(alias = "MU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES")]
pub const DYNAMIC_SHARED_LIMIT: c_int = 8;
#[doc(alias("CU_EVENT_RECORD_EXTERNAL", "MU_EVENT_RECORD_EXTERNAL"))]
pub const RECORD_EXTERNAL: c_uint = 1;
#[doc(alias("CU_EVENT_WAIT_EXTERNAL", "MU_EVENT_WAIT_EXTERNAL"))]
pub const WAIT_EXTERNAL: c_uint = 1;
