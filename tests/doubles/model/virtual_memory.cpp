#include <algorithm>

#include "model/memory.h"
#include "model/streams.h"

namespace doubles {

Handles<Memory>& allocation_handles = lasting<Handles<Memory>>();

namespace {

constexpr int pinned_type = 1, hip_uncached_type = 0x40000000, device_location = 1;

bool is_hip(int from_version, int before_version) {
    return vendor == Vendor::amd && posed().version >= from_version &&
           posed().version < before_version;
}

void check(const Location& location) {
    require(location.type == device_location, "the location is not a device");
    gpu_at(location.id);
}

void check(const AllocationProperties* properties) {
    if (!has_virtual_memory()) refuse(not_supported);
    bool is_uncached = vendor == Vendor::amd && out(properties).type == hip_uncached_type;
    if (is_uncached && is_hip(0, 70100000)) refuse(invalid_value);
    require(is_uncached || out(properties).type == pinned_type,
            "the allocation type is not pinned");
    check(properties->location);
    require(!properties->win32_metadata, "the Windows metadata is not null");
    require(std::count(properties->reserved, properties->reserved + 4, 0) == 4,
            "the reserved bytes are not zero");
}

void require_granular(size_t number, const char* what) {
    if (number % posed().granularity == 0) return;
    misuse(invalid_value, std::string(what) + " " + hex(number) +
                              " is not a multiple of the granularity, " + hex(posed().granularity));
}

std::vector<Mapping*> whole_mappings(Address start, size_t bytes) {
    require(bytes > 0, "the size is zero");
    std::vector<Mapping*> found;
    for (Address at = start; at - start < bytes; at += found.back()->bytes) {
        Mapping* mapping = mapping_at(at);
        if (!mapping || mapping->memory->kind != MemoryKind::mappable) {
            misuse(invalid_value, "no allocation handle is mapped at " + hex(at));
        }
        require(mapping->start == at && mapping->bytes <= start + bytes - at,
                "the range covers only part of a mapping");
        found.push_back(mapping);
    }
    return found;
}

// HIP 7.0 to 7.13 add up the sizes of a reservation's mappings, oldest first, and want `bytes` to
// be one of the sums, wherever the range starts.
bool is_sum_of_first_mappings(Address address, size_t bytes) {
    const auto& [start, reservation] = *reservation_at(address);
    std::map<Handle, size_t> by_age;
    auto end = mappings.lower_bound(start + reservation.bytes);
    for (auto at = mappings.lower_bound(start); at != end; ++at) {
        by_age[at->second.id] = at->second.bytes;
    }
    size_t sum = 0;
    for (const auto& [id, mapped_bytes] : by_age) {
        if ((sum += mapped_bytes) == bytes) return true;
    }
    return false;
}

// HIP maps and unmaps by a command on the default stream.
void wait_as_hip_does() {
    Context* context = bound_context();
    if (vendor != Vendor::amd || !context->device) return;
    std::vector<TaskPointer> tasks;
    for (const Stream* stream : streams_of(*context)) {
        if (stream->is_blocking) tasks.push_back(stream->task);
    }
    wait_for(submit(*context, nullptr, tasks));
}

}  // namespace

bool has_fabric_handles() {
    if (vendor == Vendor::nvidia && posed().version < 12030) return false;
    return posed().fabric && !is_hip(0, 71400000);
}

Handle add_reference(const std::shared_ptr<Memory>& memory) {
    if (!memory->handle) memory->handle = new_handle();
    allocation_handles[memory->handle] = memory;
    ++memory->references;
    return memory->handle;
}

size_t granularity(const AllocationProperties* properties, int option) {
    check(properties);
    require(option == 0 || option == 1, "unknown option");
    return posed().granularity;
}

Address reserve_addresses(size_t bytes, size_t alignment, Address hint, Flags flags) {
    current_context();
    require(flags == 0, "the flags must be zero");
    require(bytes > 0, "the size is zero");
    require((alignment & (alignment - 1)) == 0, "the alignment is not a power of two");
    require_granular(bytes, "the size");
    require_granular(hint, "the hint");
    return reserve(bytes, std::max(alignment, posed().granularity), true);
}

void free_addresses(Address start, size_t bytes) {
    auto found = reservations.find(start);
    require(
        found != reservations.end() && found->second.is_explicit && found->second.bytes == bytes,
        "the range is not one whole reservation");
    require(mappings.lower_bound(start) == mappings.lower_bound(start + bytes),
            "the range still holds a mapping");
    reservations.erase(found);
}

Handle create_allocation(size_t bytes, const AllocationProperties* properties, Flags flags) {
    current_context();
    check(properties);
    require(flags == 0, "the flags must be zero");
    require(bytes > 0, "the size is zero");
    require_granular(bytes, "the size");
    unsigned types = properties->handle_types;
    if (types & ~(descriptor_handle | fabric_handle)) misuse(not_supported, "unknown handle types");
    if (vendor == Vendor::amd && types == (descriptor_handle | fabric_handle))
        refuse(not_supported);
    if (types & fabric_handle) {
        if (!has_fabric_handles()) refuse(not_supported);
        if (setting("IMEX") == "none") refuse(not_permitted);
    }
    bool heeds_flag = vendor != Vendor::amd;
    if (heeds_flag && properties->is_rdma_capable && !has_rdma()) {
        misuse(invalid_device, "the GPU cannot make memory RDMA capable");
    }
    auto memory = create_memory(MemoryKind::mappable, bytes, properties->location.id, types);
    memory->is_rdma_capable = !heeds_flag || properties->is_rdma_capable;
    return add_reference(memory);
}

void release_allocation(Handle handle) {
    if (--allocation_handles.get(handle)->references == 0) allocation_handles.erase(handle);
}

Handle retain_allocation(Address address) {
    current_context();
    const Mapping* mapping = mapping_at(address);
    if (!mapping || mapping->memory->kind != MemoryKind::mappable) refuse(invalid_value);
    return add_reference(mapping->memory);
}

AllocationProperties allocation_properties(Handle handle) {
    auto memory = allocation_handles.get(handle);
    AllocationProperties properties{};
    properties.type = pinned_type;
    properties.handle_types = memory->handle_types;
    properties.location = {device_location, memory->ordinal};
    properties.is_rdma_capable = vendor != Vendor::amd && memory->is_rdma_capable;
    return properties;
}

void map(Address start, size_t bytes, size_t offset, Handle handle, Flags flags) {
    current_context();
    wait_as_hip_does();
    auto memory = allocation_handles.get(handle);
    require(flags == 0 && offset == 0, "the flags and the offset must be zero");
    require_granular(start, "the address");
    require_granular(bytes, "the size");
    if (bytes != memory->bytes) refuse(bytes < memory->bytes ? not_supported : invalid_value);
    const auto* reserved = reservation_at(start);
    require(reserved && reserved->second.is_explicit &&
                start + bytes <= reserved->first + reserved->second.bytes,
            "the range is not within one reservation");
    require(
        !mapping_at(start) && mappings.lower_bound(start) == mappings.lower_bound(start + bytes),
        "the range overlaps a mapping");
    add_mapping(start, memory);
}

void unmap(Address start, size_t bytes) {
    wait_as_hip_does();
    std::vector<Mapping*> found = whole_mappings(start, bytes);
    require(found.size() == 1 || vendor == Vendor::nvidia, "the range covers several mappings");
    for (const Mapping* mapping : found) remove_mapping(mapping->start);
}

void set_access(Address start, size_t bytes, const AccessDescription* descriptions, size_t count) {
    current_context();
    require(descriptions && count > 0, "no location is given");
    std::vector<Mapping*> found = whole_mappings(start, bytes);
    if (is_hip(70000000, 71400000) && !is_sum_of_first_mappings(start, bytes))
        refuse(invalid_value);
    for (size_t at = 0; at < count; ++at) {
        const auto& [location, flags] = descriptions[at];
        check(location);
        require(flags == no_access || flags == read_access || flags == full_access,
                "unknown flags");
        for (Mapping* mapping : found) {
            if (is_peers(*mapping->memory, location.id) && posed().peers == PeerLink::none) {
                refuse(vendor == Vendor::amd ? invalid_value : invalid_device);
            }
            grant(*mapping, location.id, Access(flags));
        }
    }
}

Flags get_access(const Location* location, Address address) {
    check(out(location));
    Mapping* mapping = mapping_at(address);
    if (!mapping || mapping->memory->kind != MemoryKind::mappable) refuse(invalid_value);
    return mapping->access[location->id];
}

}  // namespace doubles
