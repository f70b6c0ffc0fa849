//! Holds the shared tables to cudarc's bindings, at compile time.
//!
//! The calls themselves do not go through cudarc. Its wrappers panic on a missing symbol, return
//! statuses as enums that a newer driver can overrun, and change with the toolkit that another
//! crate builds it for. So only what every CUDA release has is named here.

use std::mem::offset_of;

use cudarc::driver::sys as cuda;
use cudarc::driver::sys::{
    CUdevice_attribute as Attribute, CUfunction_attribute as Function,
    CUpointer_attribute as Pointer, CUresult as Status,
};
use symheap_gpu::sys;
use symheap_gpu::twin::sys as twin;

macro_rules! same_value {
    ($($ours:expr => $theirs:expr,)+) => {
        $(const _: () = assert!($ours as i64 == $theirs as i64);)+
    };
}

same_value! {
    size_of::<sys::AllocationProperties>() => size_of::<cuda::CUmemAllocationProp>(),
    offset_of!(sys::AllocationProperties, location) =>
        offset_of!(cuda::CUmemAllocationProp, location),
    size_of::<sys::Access>() => size_of::<cuda::CUmemAccessDesc>(),
    size_of::<twin::RowCopy>() => size_of::<cuda::CUDA_MEMCPY2D>(),
    offset_of!(twin::RowCopy, from_device) => offset_of!(cuda::CUDA_MEMCPY2D, srcDevice),
    offset_of!(twin::RowCopy, to_device) => offset_of!(cuda::CUDA_MEMCPY2D, dstDevice),

    sys::ALLOCATION_PINNED => cuda::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
    sys::LOCATION_DEVICE => cuda::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
    sys::ACCESS_READ_WRITE => cuda::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    sys::HOST_PORTABLE => cuda::CU_MEMHOSTALLOC_PORTABLE,
    sys::HOST_MAPPED => cuda::CU_MEMHOSTALLOC_DEVICEMAP,
    sys::STREAM_NON_BLOCKING => cuda::CUstream_flags::CU_STREAM_NON_BLOCKING,
    sys::EVENT_WITHOUT_TIMING => cuda::CUevent_flags::CU_EVENT_DISABLE_TIMING,
    sys::CAPTURE_RELAXED => cuda::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
    sys::INVALID_VALUE => Status::CUDA_ERROR_INVALID_VALUE,
    sys::OUT_OF_MEMORY => Status::CUDA_ERROR_OUT_OF_MEMORY,
    sys::NO_DEVICE => Status::CUDA_ERROR_NO_DEVICE,
    sys::NOT_READY => Status::CUDA_ERROR_NOT_READY,
    sys::NOT_SUPPORTED => Status::CUDA_ERROR_NOT_SUPPORTED,

    twin::WARP => Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE,
    twin::MULTIPROCESSORS => Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
    twin::MAJOR => Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    twin::MINOR => Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    twin::OPT_IN_SHARED_BYTES => Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
    twin::POINTER_MEMORY_TYPE => Pointer::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    twin::POINTER_DEVICE_ADDRESS => Pointer::CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
    twin::POINTER_IS_MANAGED => Pointer::CU_POINTER_ATTRIBUTE_IS_MANAGED,
    twin::POINTER_DEVICE => Pointer::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    twin::STATIC_SHARED_BYTES => Function::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
    twin::DYNAMIC_SHARED_LIMIT => Function::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
}
