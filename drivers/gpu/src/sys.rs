//! The part of their interfaces that vendors have in common, with the names that each gives it.
//!
//! Handles and device addresses are `usize`: 64 bits everywhere, be they pointers or integers.

#![allow(missing_docs)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::function_table;

const _: () = assert!(size_of::<usize>() == 8, "GPUs need a 64-bit target");

function_table! {
    /// The calls that have one shape in CUDA, HIP and MUSA.
    pub struct Calls {
        required init = "Init"(flags: c_uint);
        required version = "DriverGetVersion"(version: *mut c_int);
        required device_count = "DeviceGetCount"(count: *mut c_int);
        required device_name = "DeviceGetName"(name: *mut c_char, room: c_int, device: c_int);
        required device_uuid = "DeviceGetUuid_v2"(uuid: *mut [u8; 16], device: c_int);
        required device_pci = "DeviceGetPCIBusId"(pci: *mut c_char, room: c_int, device: c_int);
        required device_memory = "DeviceTotalMem_v2"(bytes: *mut usize, device: c_int);
        required device_attribute = "DeviceGetAttribute"(
            value: *mut c_int, attribute: c_int, device: c_int,
        );
        required can_access_peer = "DeviceCanAccessPeer"(
            can: *mut c_int, device: c_int, peer: c_int,
        );
        required peer_attribute = "DeviceGetP2PAttribute"(
            value: *mut c_int, attribute: c_int, device: c_int, peer: c_int,
        );

        required granularity = "MemGetAllocationGranularity"(
            bytes: *mut usize, properties: *const AllocationProperties, which: c_int,
        );
        required reserve = "MemAddressReserve"(
            address: *mut usize, bytes: usize, alignment: usize, hint: usize, flags: u64,
        );
        required unreserve = "MemAddressFree"(address: usize, bytes: usize);
        required create = "MemCreate"(
            allocation: *mut usize, bytes: usize, properties: *const AllocationProperties,
            flags: u64,
        );
        required release = "MemRelease"(allocation: usize);
        required map = "MemMap"(
            address: usize, bytes: usize, offset: usize, allocation: usize, flags: u64,
        );
        required unmap = "MemUnmap"(address: usize, bytes: usize);
        required set_access = "MemSetAccess"(
            address: usize, bytes: usize, access: *const Access, count: usize,
        );
        required export = "MemExportToShareableHandle"(
            handle: *mut c_void, allocation: usize, handle_type: c_int, flags: u64,
        );
        required import = "MemImportFromShareableHandle"(
            allocation: *mut usize, handle: *mut c_void, handle_type: c_int,
        );
        required address_range = "MemGetAddressRange_v2"(
            base: *mut usize, bytes: *mut usize, address: usize,
        );
        required free_memory = "MemGetInfo_v2"(free: *mut usize, total: *mut usize);
        required host_allocate = "MemHostAlloc"(host: *mut usize, bytes: usize, flags: c_uint);
        required host_device_address = "MemHostGetDevicePointer_v2"(
            address: *mut usize, host: usize, flags: c_uint,
        );
        required host_free = "MemFreeHost"(host: usize);
        required host_register = "MemHostRegister_v2"(host: usize, bytes: usize, flags: c_uint);
        required host_unregister = "MemHostUnregister"(host: usize);
        optional export_range = "MemGetHandleForAddressRange"(
            handle: *mut c_void, address: usize, bytes: usize, handle_type: c_int, flags: u64,
        );
        required fill = "MemsetD8Async"(address: usize, value: u8, bytes: usize, stream: usize);

        required stream_create = "StreamCreate"(stream: *mut usize, flags: c_uint);
        required stream_destroy = "StreamDestroy_v2"(stream: usize);
        required stream_query = "StreamQuery"(stream: usize);
        required stream_synchronize = "StreamSynchronize"(stream: usize);
        required stream_wait = "StreamWaitEvent"(stream: usize, event: usize, flags: c_uint);
        required event_create = "EventCreate"(event: *mut usize, flags: c_uint);
        required event_destroy = "EventDestroy_v2"(event: usize);
        required event_query = "EventQuery"(event: usize);
        required event_record = "EventRecord"(event: usize, stream: usize);

        required module_load = "ModuleLoadData"(module: *mut usize, image: *const c_void);
        required module_unload = "ModuleUnload"(module: usize);
        required module_function = "ModuleGetFunction"(
            function: *mut usize, module: usize, name: *const c_char,
        );
        required occupancy = "OccupancyMaxActiveBlocksPerMultiprocessor"(
            blocks: *mut c_int, function: usize, threads: c_int, shared_bytes: usize,
        );
        required launch = "LaunchKernel"(
            function: usize, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
            stream: usize, arguments: *mut *mut c_void, extra: *mut *mut c_void,
        );

        // Older MUSA drivers have no graphs.
        optional exchange_capture_mode = "ThreadExchangeStreamCaptureMode"(mode: *mut c_int);
        optional capture_info = "StreamGetCaptureInfo_v2"(
            stream: usize, status: *mut c_int, id: *mut u64, graph: *mut usize,
            dependencies: *mut *const usize, count: *mut usize,
        );
        optional begin_capture = "StreamBeginCapture_v2"(stream: usize, mode: c_int);
        optional end_capture = "StreamEndCapture"(stream: usize, graph: *mut usize);
        optional graph_destroy = "GraphDestroy"(graph: usize);
        optional instantiate = "GraphInstantiateWithFlags"(
            executable: *mut usize, graph: usize, flags: u64,
        );
        optional graph_launch = "GraphLaunch"(executable: usize, stream: usize);
        optional executable_destroy = "GraphExecDestroy"(executable: usize);
    }
}

function_table! {
    /// The calls of the run-time compilers. Each vendor renames the two that fetch the code.
    pub struct CompilerCalls {
        optional version = "Version"(major: *mut c_int, minor: *mut c_int);
        required create = "CreateProgram"(
            program: *mut usize, source: *const c_char, name: *const c_char, header_count: c_int,
            headers: *const *const c_char, header_names: *const *const c_char,
        );
        required destroy = "DestroyProgram"(program: *mut usize);
        required compile = "CompileProgram"(
            program: usize, count: c_int, options: *const *const c_char,
        );
        required log_size = "GetProgramLogSize"(program: usize, bytes: *mut usize);
        required log = "GetProgramLog"(program: usize, log: *mut c_char);
        required code_size = "GetCodeSize"(program: usize, bytes: *mut usize);
        required code = "GetCode"(program: usize, code: *mut c_char);
    }
}

#[doc(alias("CUmemLocation", "hipMemLocation", "MUmemLocation"))]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Location {
    pub kind: c_int,
    pub id: c_int,
}

#[doc(alias("CUmemAllocationProp", "hipMemAllocationProp", "MUmemAllocationProp"))]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct AllocationProperties {
    pub kind: c_int,
    pub handle_types: c_int,
    pub location: Location,
    pub windows_metadata: usize,
    pub flags: [u8; 8],
}

#[doc(alias("CUmemAccessDesc", "hipMemAccessDesc", "MUmemAccessDesc"))]
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: c_int,
}

#[doc(alias("CUmemFabricHandle", "hipMemFabricHandle_t", "MUmemFabricHandle"))]
#[repr(C)]
pub struct FabricHandle {
    pub data: [u8; 64],
}

#[doc(alias("CU_MEM_ALLOCATION_TYPE_PINNED", "MU_MEM_ALLOCATION_TYPE_PINNED"))]
#[doc(alias = "hipMemAllocationTypePinned")]
pub const ALLOCATION_PINNED: c_int = 1;
#[doc(alias("CU_MEM_LOCATION_TYPE_DEVICE", "MU_MEM_LOCATION_TYPE_DEVICE"))]
#[doc(alias = "hipMemLocationTypeDevice")]
pub const LOCATION_DEVICE: c_int = 1;
#[doc(alias("CU_MEM_ACCESS_FLAGS_PROT_READWRITE", "MU_MEM_ACCESS_FLAGS_PROT_READWRITE"))]
#[doc(alias = "hipMemAccessFlagsProtReadWrite")]
pub const ACCESS_READ_WRITE: c_int = 3;
#[doc(alias = "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR")]
#[doc(alias("MU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR", "hipMemHandleTypePosixFileDescriptor"))]
pub const HANDLE_DESCRIPTOR: c_int = 1;
#[doc(alias("CU_MEM_HANDLE_TYPE_FABRIC", "MU_MEM_HANDLE_TYPE_FABRIC", "hipMemHandleTypeFabric"))]
pub const HANDLE_FABRIC: c_int = 8;
#[doc(alias("CU_MEM_ALLOC_GRANULARITY_RECOMMENDED", "MU_MEM_ALLOC_GRANULARITY_RECOMMENDED"))]
#[doc(alias = "hipMemAllocationGranularityRecommended")]
pub const GRANULARITY_RECOMMENDED: c_int = 1;
#[doc(alias("CU_MEMHOSTALLOC_PORTABLE", "MU_MEMHOSTALLOC_PORTABLE", "hipHostMallocPortable"))]
pub const HOST_PORTABLE: c_uint = 1;
#[doc(alias("CU_MEMHOSTALLOC_DEVICEMAP", "MU_MEMHOSTALLOC_DEVICEMAP", "hipHostMallocMapped"))]
pub const HOST_MAPPED: c_uint = 2;
#[doc(alias("CU_MEMHOSTREGISTER_PORTABLE", "MU_MEMHOSTREGISTER_PORTABLE"))]
#[doc(alias = "hipHostRegisterPortable")]
pub const REGISTER_PORTABLE: c_uint = 1;
#[doc(alias("CU_MEMHOSTREGISTER_DEVICEMAP", "MU_MEMHOSTREGISTER_DEVICEMAP"))]
#[doc(alias = "hipHostRegisterMapped")]
pub const REGISTER_MAPPED: c_uint = 2;
#[doc(alias("CU_MEMHOSTREGISTER_IOMEMORY", "MU_MEMHOSTREGISTER_IOMEMORY"))]
pub const REGISTER_IO_MEMORY: c_uint = 4;
#[doc(alias("CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD", "MU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD"))]
#[doc(alias = "hipMemRangeHandleTypeDmaBufFd")]
pub const DMA_BUF: c_int = 1;
#[doc(alias("CU_STREAM_NON_BLOCKING", "MU_STREAM_NON_BLOCKING", "hipStreamNonBlocking"))]
pub const STREAM_NON_BLOCKING: c_uint = 1;
#[doc(alias("CU_EVENT_DISABLE_TIMING", "MU_EVENT_DISABLE_TIMING", "hipEventDisableTiming"))]
pub const EVENT_WITHOUT_TIMING: c_uint = 2;
#[doc(alias("CU_STREAM_CAPTURE_MODE_THREAD_LOCAL", "MU_STREAM_CAPTURE_MODE_THREAD_LOCAL"))]
#[doc(alias = "hipStreamCaptureModeThreadLocal")]
pub const CAPTURE_THREAD_LOCAL: c_int = 1;
#[doc(alias("CU_STREAM_CAPTURE_MODE_RELAXED", "MU_STREAM_CAPTURE_MODE_RELAXED"))]
#[doc(alias = "hipStreamCaptureModeRelaxed")]
pub const CAPTURE_RELAXED: c_int = 2;
#[doc(alias("CU_STREAM_CAPTURE_STATUS_NONE", "MU_STREAM_CAPTURE_STATUS_NONE"))]
#[doc(alias = "hipStreamCaptureStatusNone")]
pub const NOT_CAPTURING: c_int = 0;
#[doc(alias("CU_STREAM_CAPTURE_STATUS_ACTIVE", "MU_STREAM_CAPTURE_STATUS_ACTIVE"))]
#[doc(alias = "hipStreamCaptureStatusActive")]
pub const CAPTURING: c_int = 1;

#[doc(alias("CUDA_ERROR_INVALID_VALUE", "MUSA_ERROR_INVALID_VALUE", "hipErrorInvalidValue"))]
pub const INVALID_VALUE: c_int = 1;
#[doc(alias("CUDA_ERROR_OUT_OF_MEMORY", "MUSA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory"))]
pub const OUT_OF_MEMORY: c_int = 2;
#[doc(alias("CUDA_ERROR_NOT_INITIALIZED", "MUSA_ERROR_NOT_INITIALIZED", "hipErrorNotInitialized"))]
pub const NOT_INITIALISED: c_int = 3;
#[doc(alias = "CUDA_ERROR_STUB_LIBRARY")]
pub const STUB_LIBRARY: c_int = 34;
#[doc(alias = "CUDA_ERROR_DEVICE_UNAVAILABLE")]
pub const DEVICE_UNAVAILABLE: c_int = 46;
#[doc(alias("CUDA_ERROR_NO_DEVICE", "MUSA_ERROR_NO_DEVICE", "hipErrorNoDevice"))]
pub const NO_DEVICE: c_int = 100;
#[doc(alias("CUDA_ERROR_INVALID_DEVICE", "MUSA_ERROR_INVALID_DEVICE", "hipErrorInvalidDevice"))]
pub const INVALID_DEVICE: c_int = 101;
#[doc(alias("CUDA_ERROR_INVALID_IMAGE", "MUSA_ERROR_INVALID_IMAGE", "hipErrorInvalidImage"))]
pub const INVALID_IMAGE: c_int = 200;
#[doc(alias("CUDA_ERROR_NO_BINARY_FOR_GPU", "MUSA_ERROR_NO_BINARY_FOR_GPU"))]
#[doc(alias = "hipErrorNoBinaryForGpu")]
pub const NO_BINARY_FOR_GPU: c_int = 209;
#[doc(alias = "CUDA_ERROR_UNSUPPORTED_PTX_VERSION")]
pub const UNSUPPORTED_PTX: c_int = 222;
#[doc(alias("CUDA_ERROR_INVALID_HANDLE", "MUSA_ERROR_INVALID_HANDLE", "hipErrorInvalidHandle"))]
pub const INVALID_HANDLE: c_int = 400;
#[doc(alias("CUDA_ERROR_NOT_READY", "MUSA_ERROR_NOT_READY", "hipErrorNotReady"))]
pub const NOT_READY: c_int = 600;
#[doc(alias("CUDA_ERROR_ILLEGAL_ADDRESS", "MUSA_ERROR_ILLEGAL_ADDRESS", "hipErrorIllegalAddress"))]
pub const ILLEGAL_ADDRESS: c_int = 700;
#[doc(alias = "CUDA_ERROR_MISALIGNED_ADDRESS")]
pub const MISALIGNED_ADDRESS: c_int = 716;
#[doc(alias("CUDA_ERROR_LAUNCH_FAILED", "MUSA_ERROR_LAUNCH_FAILED", "hipErrorLaunchFailure"))]
pub const LAUNCH_FAILED: c_int = 719;
#[doc(alias("CUDA_ERROR_NOT_SUPPORTED", "MUSA_ERROR_NOT_SUPPORTED", "hipErrorNotSupported"))]
pub const NOT_SUPPORTED: c_int = 801;
#[doc(alias = "CUDA_ERROR_SYSTEM_NOT_READY")]
pub const SYSTEM_NOT_READY: c_int = 802;
#[doc(alias = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")]
pub const DRIVER_MISMATCH: c_int = 803;
#[doc(alias = "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED")]
#[doc(alias("MUSA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "hipErrorStreamCaptureUnsupported"))]
pub const NOT_WHILE_CAPTURING: c_int = 900;
