// libamdhip64.
#include <utility>

#include "model/call.h"

namespace doubles {

const Vendor vendor = Vendor::amd;

static thread_local int last_error = success;

static int remember(Status status) {
    if (status != success && status != not_ready) last_error = status;
    return status;
}

}  // namespace doubles

#define NAME(suffix) hip##suffix
#define RESULT(status) remember(status)
#include "fronts/common_calls.h"

namespace doubles {
namespace {

// hipDeviceProp_tR0600.
struct DeviceProperties {
    char name[256];
    Uuid uuid;
    char unset[888];
    char architecture[256];
    char unset_too[56];
};
static_assert(sizeof(DeviceProperties) == 1472 && offsetof(DeviceProperties, architecture) == 1160);

struct PointerAttributes {
    int type, device;
    Address device_pointer, host_pointer;
    int is_managed;
    unsigned allocation_flags;
};

DeviceProperties device_properties(int device) {
    DeviceProperties properties{};
    properties.uuid = gpu_at(device).uuid;
    copy_text(properties.name, sizeof properties.name, posed().name);
    copy_text(properties.architecture, sizeof properties.architecture,
              posed().architecture + ":sramecc+:xnack-");
    return properties;
}

int device_attribute(int attribute, int device) {
    const PhysicalGpu& gpu = gpu_at(device);
    const Machine& machine = posed();
    switch (attribute) {
        case 5: return machine.clock_kilohertz;                // ClockRate
        case 56: return 1024;                                  // MaxThreadsPerBlock
        case 57: return machine.threads_per_multiprocessor;    // MaxThreadsPerMultiProcessor
        case 63: return machine.multiprocessors;               // MultiprocessorCount
        case 67: return gpu.pci_bus;                           // PciBusId
        case 68: return gpu.pci_device;                        // PciDeviceId
        case 69: return gpu.pci_domain;                        // PciDomainId
        case 74: return machine.shared_bytes;                  // MaxSharedMemoryPerBlock
        case 87: return machine.warp;                          // WarpSize
        case 89: return has_virtual_memory();                  // VirtualMemoryManagementSupported
        case 10002: return shared_bytes_per_multiprocessor();  // MaxSharedMemoryPerMultiprocessor
        case 10017: return 100000;                             // WallClockRate
        case 95:                                               // HandleTypeFabricSupported
            if (machine.version < 71400000) refuse(invalid_value);
            return has_fabric_handles();
    }
    misuse(invalid_value, "the double knows no attribute " + std::to_string(attribute));
}

PointerAttributes pointer_attributes(Address address) {
    enum { memory_type = 2, device_pointer, host_pointer, is_managed = 8, ordinal };
    PointerAttributes attributes{};
    pointer_attribute(&attributes.type, memory_type, address);
    pointer_attribute(&attributes.device, ordinal, address);
    pointer_attribute(&attributes.device_pointer, device_pointer, address);
    pointer_attribute(&attributes.host_pointer, host_pointer, address);
    pointer_attribute(&attributes.is_managed, is_managed, address);
    return attributes;
}

// By hipMemcpyKind.
Side side(int kind, bool is_target) {
    constexpr int inferred = 4;
    require(kind >= 0 && kind <= inferred, "unknown kind of copy");
    if (kind == inferred) return Side::any;
    return kind & (is_target ? 1 : 2) ? Side::device : Side::host;
}

}  // namespace

EXPORT const char* hipGetErrorName(int status) {
    return status_name(status) ? status_name(status) : status_name(unknown);
}

EXPORT const char* hipGetErrorString(int status) { return hipGetErrorName(status); }
EXPORT int hipGetLastError() { return std::exchange(last_error, success); }
EXPORT int hipPeekAtLastError() { return last_error; }

ENTRY(before_init, RuntimeGetVersion, (int* version), out(version) = posed().version)
ENTRY(before_init, GetDeviceCount, (int* count), out(count) = posed().visible.size(); initialise(0))
CALL(GetDevice, (int* device), out(device) = bound_context()->ordinal)
CALL(SetDevice, (int device), set_context(&context_of(device)))
CLEANUP(DevicePrimaryCtxRelease, (int device), release_context(device))
CLEANUP(DeviceSynchronize, (), synchronize_device())
CALL(DeviceGetUuid, (Uuid* uuid, int device), out(uuid) = gpu_at(device).uuid)
CALL(DeviceTotalMem, (size_t* bytes, int device), gpu_at(device); out(bytes) = posed().memory_bytes)
CALL(DeviceGetPCIBusId, (char* pci, int bytes, int device),
     copy_text(pci, bytes, gpu_at(device).pci()))
CALL(DeviceGetAttribute, (int* value, int attribute, int device),
     out(value) = device_attribute(attribute, device))
CALL(GetDevicePropertiesR0600, (DeviceProperties* properties, int device),
     out(properties) = device_properties(device))

CALL(MemGetInfo, (size_t* free, size_t* total), memory_info(free, total))
CALL(Malloc, (Address* start, size_t bytes), out(start) = allocate(MemoryKind::plain, bytes))
CALL(MallocManaged, (Address* start, size_t bytes, unsigned),
     out(start) = allocate(MemoryKind::managed, bytes))
CLEANUP(Free, (Address start), free_allocation(start, false))
CALL(HostMalloc, (Address* start, size_t bytes, unsigned flags),
     require((flags & 0x0ffffff8) == 0 && flags < 0xc0000000, "unknown or conflicting flags");
     out(start) = allocate(MemoryKind::pinned, bytes))
CLEANUP(HostFree, (Address start), free_allocation(start, true))
CALL(HostRegister, (Address start, size_t bytes, unsigned flags),
     register_host_memory(start, bytes, flags))
CLEANUP(HostUnregister, (Address start), unregister_host_memory(start))
CALL(HostGetDevicePointer, (Address* device, Address host, unsigned flags),
     out(device) = device_pointer_of(host, flags))
CALL(MemGetAddressRange, (Address* start, size_t* bytes, Address address),
     address_range(start, bytes, address))
CALL(MemGetHandleForAddressRange,
     (void* handle, Address start, size_t bytes, int type, Flags flags),
     export_buffer_object(handle, start, bytes, type, flags))
CALL(PointerGetAttributes, (PointerAttributes* attributes, Address address),
     if (!address) refuse(invalid_value); out(attributes) = pointer_attributes(address))

CALL(Memcpy, (Address to, Address from, size_t bytes, int kind),
     copy({to, side(kind, true)}, {from, side(kind, false)}, bytes))
CALL(MemcpyAsync, (Address to, Address from, size_t bytes, int kind, Handle stream),
     copy_async({to, side(kind, true)}, {from, side(kind, false)}, bytes, 1, stream))
CALL(Memcpy2DAsync,
     (Address to, size_t to_pitch, Address from, size_t from_pitch, size_t row_bytes, size_t rows,
      int kind, Handle stream),
     require(row_bytes <= to_pitch && row_bytes <= from_pitch, "a pitch is shorter than a row");
     copy_async({to, side(kind, true), to_pitch}, {from, side(kind, false), from_pitch}, row_bytes,
                rows, stream))
CALL(MemsetAsync, (Address to, int value, size_t bytes, Handle stream),
     fill_async(to, value, 1, bytes, stream))

CALL(StreamCreateWithFlags, (Handle* stream, unsigned flags), out(stream) = create_stream(flags))
CLEANUP(StreamDestroy, (Handle stream), destroy_stream(stream))
CALL(StreamBeginCapture, (Handle stream, int mode), begin_capture(stream, mode))
CALL(EventCreateWithFlags, (Handle* event, unsigned flags), out(event) = create_event(flags))
CLEANUP(EventDestroy, (Handle event), destroy_event(event))

CALL(ModuleOccupancyMaxActiveBlocksPerMultiprocessor,
     (int* blocks, Handle kernel, int threads, size_t shared_bytes),
     out(blocks) = resident_blocks(kernel, threads, shared_bytes))
CALL(ModuleLaunchKernel,
     (Handle kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
      unsigned z, unsigned shared_bytes, Handle stream, void** arguments, void** extra),
     launch(kernel, {grid_x, grid_y, grid_z}, {x, y, z}, shared_bytes, stream, arguments, extra))

}  // namespace doubles
