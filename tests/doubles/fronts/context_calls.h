// The calls that CUDA and MUSA share, but for the prefix. Where the header renames a call to _v2,
// the bare symbol has an older signature, so it is left out.
#pragma once

#include "fronts/common_calls.h"

namespace doubles {

struct Copy2D {
    struct End {
        size_t x_bytes, y;
        int memory_type;
        Address host, device, array;
        size_t pitch;
    } from, to;
    size_t row_bytes, rows;
};

static Rows rows_of(const Copy2D::End& end) {
    enum { host = 1, device = 2, unified = 4 };
    int type = end.memory_type;
    require(type == host || type == device || type == unified, "unknown memory type");
    Address start = (type == host ? end.host : end.device) + end.y * end.pitch + end.x_bytes;
    Side side = type == host ? Side::host : type == device ? Side::device : Side::any;
    return {start, side, end.pitch};
}

static int device_attribute(int attribute, int device) {
    const PhysicalGpu& gpu = gpu_at(device);
    const Machine& machine = posed();
    int level = std::atoi(split(machine.architecture, '_').back().c_str());
    switch (attribute) {
        case 1: return 1024;                                  // MAX_THREADS_PER_BLOCK
        case 5: return INT32_MAX;                             // MAX_GRID_DIM_X
        case 8: return machine.shared_bytes;                  // MAX_SHARED_MEMORY_PER_BLOCK
        case 10: return machine.warp;                         // WARP_SIZE
        case 11: return INT32_MAX;                            // MAX_PITCH
        case 13: return machine.clock_kilohertz;              // CLOCK_RATE
        case 16: return machine.multiprocessors;              // MULTIPROCESSOR_COUNT
        case 19: return 1;                                    // CAN_MAP_HOST_MEMORY
        case 33: return gpu.pci_bus;                          // PCI_BUS_ID
        case 34: return gpu.pci_device;                       // PCI_DEVICE_ID
        case 39: return machine.threads_per_multiprocessor;   // MAX_THREADS_PER_MULTIPROCESSOR
        case 41: return 1;                                    // UNIFIED_ADDRESSING
        case 50: return gpu.pci_domain;                       // PCI_DOMAIN_ID
        case 75: return level / 10;                           // COMPUTE_CAPABILITY_MAJOR
        case 76: return level % 10;                           // COMPUTE_CAPABILITY_MINOR
        case 81: return shared_bytes_per_multiprocessor();    // MAX_SHARED_MEMORY_PER_MULTIPRO...
        case 97: return machine.shared_bytes_opt_in;          // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        case 102: return has_virtual_memory();                // VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        case 103: return has_virtual_memory();                // HANDLE_TYPE_POSIX_FILE_DESC...
        case 106: return machine.resident_blocks;             // MAX_BLOCKS_PER_MULTIPROCESSOR
        case 110: return has_rdma();                          // GPU_DIRECT_RDMA_WITH_CUDA_VMM_...
        case 116: return has_rdma();                          // GPU_DIRECT_RDMA_SUPPORTED
        case 118:                                             // GPU_DIRECT_RDMA_WRITES_ORDERING
            return has_rdma() ? number_setting("WRITE_ORDER").value_or(100) : 0;
        case 124: return has_dma_bufs();                      // DMA_BUF_SUPPORTED
        case 128:                                             // HANDLE_TYPE_FABRIC_SUPPORTED
            if (vendor == Vendor::nvidia && machine.version < 12030) refuse(invalid_value);
            return has_fabric_handles();
    }
    misuse(invalid_value, "the double knows no attribute " + std::to_string(attribute));
}

static int give_status_name(int status, const char** name) {
    *name = status_name(status);
    return *name ? success : invalid_value;
}

EXPORT int NAME(GetErrorName)(int status, const char** name) {
    return give_status_name(status, name);
}

EXPORT int NAME(GetErrorString)(int status, const char** text) {
    return give_status_name(status, text);
}

CALL(DeviceGetCount, (int* count), out(count) = posed().visible.size())
CALL(DeviceGetUuid, (Uuid* uuid, int device), out(uuid) = gpu_at(device).uuid)
CALL(DeviceGetUuid_v2, (Uuid* uuid, int device), out(uuid) = gpu_at(device).uuid)
CALL(DeviceTotalMem_v2, (size_t* bytes, int device),
     gpu_at(device); out(bytes) = posed().memory_bytes)
CALL(DeviceGetAttribute, (int* value, int attribute, int device),
     out(value) = device_attribute(attribute, device))
// In capitals, which Linux does not use.
CALL(DeviceGetPCIBusId, (char* pci, int bytes, int device),
     std::string text = gpu_at(device).pci();
     for (char& letter : text) letter = std::toupper(letter);
     copy_text(pci, bytes, text))

CLEANUP(DevicePrimaryCtxRelease_v2, (int device), release_context(device))
CALL(CtxGetCurrent, (Handle* context), out(context) = handle_of(bound_context()))
CALL(CtxSetCurrent, (Handle context), set_context(context ? &context_named(context) : nullptr))
CALL(CtxPushCurrent_v2, (Handle context), push_context(context_named(context)))
CLEANUP(CtxPopCurrent_v2, (Handle* context),
        Handle popped = handle_of(&pop_context()); if (context) *context = popped)
CALL(CtxGetDevice, (int* device),
     if (!bound_context()) refuse(invalid_context);
     if (!bound_context()->device) refuse(context_is_destroyed);
     out(device) = bound_context()->ordinal)
CLEANUP(CtxSynchronize, (), synchronize_device())

CALL(MemGetInfo_v2, (size_t* free, size_t* total), memory_info(free, total))
CALL(MemAlloc_v2, (Address* start, size_t bytes), out(start) = allocate(MemoryKind::plain, bytes))
CALL(MemAllocManaged, (Address* start, size_t bytes, unsigned flags),
     require(flags == 1 || flags == 2, "unknown flags");
     out(start) = allocate(MemoryKind::managed, bytes))
CLEANUP(MemFree_v2, (Address start), free_allocation(start, false))
CALL(MemHostAlloc, (Address* start, size_t bytes, unsigned flags),
     require(flags < 8, "unknown flags"); out(start) = allocate(MemoryKind::pinned, bytes))
CALL(MemAllocHost_v2, (Address* start, size_t bytes),
     out(start) = allocate(MemoryKind::pinned, bytes))
CLEANUP(MemFreeHost, (Address start), free_allocation(start, true))
CALL(MemHostRegister_v2, (Address start, size_t bytes, unsigned flags),
     register_host_memory(start, bytes, flags))
CLEANUP(MemHostUnregister, (Address start), unregister_host_memory(start))
CALL(MemGetHandleForAddressRange,
     (void* handle, Address start, size_t bytes, int type, Flags flags),
     export_dma_buf(handle, start, bytes, type, flags))
CALL(MemHostGetDevicePointer_v2, (Address* device, Address host, unsigned flags),
     out(device) = device_pointer_of(host, flags))
CALL(MemGetAddressRange_v2, (Address* start, size_t* bytes, Address address),
     address_range(start, bytes, address))
CALL(MemRetainAllocationHandle, (Handle* handle, Address address),
     out(handle) = retain_allocation(address))
CALL(PointerGetAttributes, (unsigned count, int* attributes, void** values, Address address),
     require(attributes && values, "a pointer argument is null");
     for (unsigned at = 0; at < count; ++at) pointer_attribute(values[at], attributes[at], address))

CALL(Memcpy, (Address to, Address from, size_t bytes), copy({to}, {from}, bytes))
CALL(MemcpyHtoD_v2, (Address to, Address from, size_t bytes),
     copy({to, Side::device}, {from, Side::host}, bytes))
CALL(MemcpyDtoH_v2, (Address to, Address from, size_t bytes),
     copy({to, Side::host}, {from, Side::device}, bytes))
CALL(MemcpyDtoD_v2, (Address to, Address from, size_t bytes),
     copy({to, Side::device}, {from, Side::device}, bytes))
CALL(MemcpyAsync, (Address to, Address from, size_t bytes, Handle stream),
     copy_async({to}, {from}, bytes, 1, stream))
CALL(MemcpyHtoDAsync_v2, (Address to, Address from, size_t bytes, Handle stream),
     copy_async({to, Side::device}, {from, Side::host}, bytes, 1, stream))
CALL(MemcpyDtoHAsync_v2, (Address to, Address from, size_t bytes, Handle stream),
     copy_async({to, Side::host}, {from, Side::device}, bytes, 1, stream))
CALL(MemcpyDtoDAsync_v2, (Address to, Address from, size_t bytes, Handle stream),
     copy_async({to, Side::device}, {from, Side::device}, bytes, 1, stream))
CALL(Memcpy2DAsync_v2, (const Copy2D* rows, Handle stream),
     const auto& [from, to, row_bytes, count] = out(rows);
     copy_async(rows_of(to), rows_of(from), row_bytes, count, stream))
CALL(MemsetD8_v2, (Address to, unsigned char value, size_t count),
     fill_async(to, value, 1, count, 0))

CALL(StreamCreate, (Handle* stream, unsigned flags), out(stream) = create_stream(flags))
CLEANUP(StreamDestroy_v2, (Handle stream), destroy_stream(stream))
CALL(StreamBeginCapture_v2, (Handle stream, int mode), begin_capture(stream, mode))
CALL(EventCreate, (Handle* event, unsigned flags), out(event) = create_event(flags))
CLEANUP(EventDestroy_v2, (Handle event), destroy_event(event))
CALL(EventRecordWithFlags, (Handle event, Handle stream, unsigned flags),
     record_event(event, stream, flags))

CALL(FuncSetAttribute, (Handle kernel, int attribute, int value),
     set_kernel_attribute(kernel, attribute, value))
CALL(OccupancyMaxActiveBlocksPerMultiprocessor,
     (int* blocks, Handle kernel, int threads, size_t shared_bytes),
     out(blocks) = resident_blocks(kernel, threads, shared_bytes))
CALL(LaunchKernel,
     (Handle kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
      unsigned z, unsigned shared_bytes, Handle stream, void** arguments, void** extra),
     launch(kernel, {grid_x, grid_y, grid_z}, {x, y, z}, shared_bytes, stream, arguments, extra))

}  // namespace doubles
