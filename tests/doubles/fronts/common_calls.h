// The calls whose name and signature are the same for all three vendors, but for the prefix.
// A front defines NAME(suffix) and RESULT(status), then includes this once.
#pragma once

#include <cstring>

#include "model/kernels.h"
#include "model/memory.h"
#include "model/streams.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define ENTRY(entry, name, parameters, ...)                                 \
    EXPORT int NAME(name) parameters {                                      \
        return RESULT(enter(__func__, Entry::entry, [&] { __VA_ARGS__; })); \
    }
#define CALL(...) ENTRY(ordinary, __VA_ARGS__)
#define CLEANUP(...) ENTRY(cleanup, __VA_ARGS__)

namespace doubles {

ENTRY(before_init, Init, (unsigned flags), initialise(flags))
ENTRY(before_init, DriverGetVersion, (int* version), out(version) = posed().version)

CALL(DeviceGet, (int* device, int ordinal), gpu_at(ordinal); out(device) = ordinal)
CALL(DeviceGetName, (char* name, int bytes, int device),
     gpu_at(device); copy_text(name, bytes, posed().name))
CALL(DeviceGetByPCIBusId, (int* device, const char* pci), out(device) = device_with_pci(pci))
CALL(DeviceCanAccessPeer, (int* can, int device, int peer),
     out(can) = can_access_peer(device, peer))
CALL(DeviceGetP2PAttribute, (int* value, int attribute, int device, int peer),
     out(value) = peer_attribute(attribute, device, peer))
CALL(DevicePrimaryCtxRetain, (Handle* context, int device), out(context) = retain_context(device))
CALL(DevicePrimaryCtxGetState, (int device, unsigned* flags, int* is_active),
     out(is_active) = context_of(device).device != nullptr; out(flags) = 0)

CALL(MemGetAllocationGranularity, (size_t* bytes, AllocationProperties* properties, int option),
     out(bytes) = granularity(properties, option))
CALL(MemAddressReserve, (Address* start, size_t bytes, size_t alignment, Address hint, Flags flags),
     out(start) = reserve_addresses(bytes, alignment, hint, flags))
CLEANUP(MemAddressFree, (Address start, size_t bytes), free_addresses(start, bytes))
CALL(MemCreate, (Handle* handle, size_t bytes, AllocationProperties* properties, Flags flags),
     out(handle) = create_allocation(bytes, properties, flags))
CLEANUP(MemRelease, (Handle handle), release_allocation(handle))
CALL(MemGetAllocationPropertiesFromHandle, (AllocationProperties* properties, Handle handle),
     out(properties) = allocation_properties(handle))
CALL(MemMap, (Address start, size_t bytes, size_t offset, Handle handle, Flags flags),
     map(start, bytes, offset, handle, flags))
CLEANUP(MemUnmap, (Address start, size_t bytes), unmap(start, bytes))
CALL(MemSetAccess, (Address start, size_t bytes, AccessDescription* descriptions, size_t count),
     set_access(start, bytes, descriptions, count))
CALL(MemGetAccess, (Flags* flags, Location* location, Address address),
     out(flags) = get_access(location, address))
CALL(MemExportToShareableHandle, (void* shareable, Handle handle, unsigned type, Flags flags),
     export_allocation(shareable, handle, type, flags))
CALL(MemImportFromShareableHandle, (Handle* handle, void* shareable, unsigned type),
     out(handle) = import_allocation(shareable, type))

CALL(PointerGetAttribute, (void* value, int attribute, Address address),
     if (!pointer_attribute(value, attribute, address)) refuse(invalid_value))
CALL(MemsetD8Async, (Address to, unsigned char value, size_t count, Handle stream),
     fill_async(to, value, 1, count, stream))
CALL(MemsetD32Async, (Address to, unsigned value, size_t count, Handle stream),
     fill_async(to, value, 4, count, stream))

CALL(StreamCreateWithPriority, (Handle* stream, unsigned flags, int),
     out(stream) = create_stream(flags))
CALL(StreamQuery, (Handle stream), query_stream(stream))
CLEANUP(StreamSynchronize, (Handle stream), synchronize_stream(stream))
CALL(StreamWaitEvent, (Handle stream, Handle event, unsigned flags),
     wait_for_event(stream, event, flags))
CALL(EventRecord, (Handle event, Handle stream), record_event(event, stream, 0))
CALL(EventQuery, (Handle event), query_event(event))
CLEANUP(EventSynchronize, (Handle event), synchronize_event(event))
CALL(EventElapsedTime, (float* milliseconds, Handle start, Handle end),
     out(milliseconds) = elapsed_milliseconds(start, end))

CALL(ThreadExchangeStreamCaptureMode, (int* mode), exchange_capture_mode(out(mode)))
CALL(StreamIsCapturing, (Handle stream, int* status), describe_capture(stream, status, nullptr))
CALL(StreamGetCaptureInfo_v2,
     (Handle stream, int* status, std::uint64_t* id, void* graph, void* nodes, void* node_count),
     require(!graph && !nodes && !node_count, "the double does not show a capture's nodes");
     describe_capture(stream, status, id))
CALL(GraphInstantiateWithFlags, (Handle* executable, Handle graph, Flags flags),
     require(flags == 0, "the double knows no flags"); out(executable) = instantiate_graph(graph))
CALL(GraphLaunch, (Handle executable, Handle stream), launch_graph(executable, stream))
CLEANUP(GraphDestroy, (Handle graph), destroy_graph(graph))
CLEANUP(GraphExecDestroy, (Handle executable), destroy_executable_graph(executable))

// If asked to fail, it ends the capture and gives no graph.
EXPORT int NAME(StreamEndCapture)(Handle stream, Handle* graph) {
    Handle made = 0;
    Status status = enter(__func__, Entry::cleanup, [&] { made = end_capture(stream); });
    if (status != success && made) enter(__func__, Entry::hook, [&] { destroy_graph(made); });
    *graph = status == success ? made : 0;
    return RESULT(status);
}

CALL(ModuleLoadData, (Handle* module, const void* image), out(module) = load_module(image))
CLEANUP(ModuleUnload, (Handle module), unload_module(module))
CALL(ModuleGetFunction, (Handle* kernel, Handle module, const char* name),
     out(kernel) = find_kernel(module, name))
CALL(FuncGetAttribute, (int* value, int attribute, Handle kernel),
     out(value) = kernel_attribute(attribute, kernel))

}  // namespace doubles
