#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "model/memory.h"
#include "model/streams.h"

namespace doubles {
namespace {

auto& used_bytes = lasting<std::map<int, size_t>>();  // By ordinal.

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Touching every page of a large heap would cost more than the test that uses it.
void fill_with_garbage(const Memory& memory) {
    static const size_t head_bytes = number_setting("GARBAGE").value_or(4 << 20);
    // A NaN in every floating type, and a large positive integer.
    static const auto& block = *new std::vector<std::uint16_t>(32 * 1024, 0x7ffd);
    const size_t block_bytes = block.size() * sizeof block[0];
    for (size_t at = 0; at < memory.bytes; at += block_bytes) {
        if (at >= head_bytes && at + block_bytes < memory.bytes) continue;
        size_t bytes = std::min(block_bytes, memory.bytes - at);
        if (pwrite(memory.descriptor, block.data(), bytes, at) < 0) refuse(out_of_memory);
    }
}

void remove_allocation(Address start) {
    remove_mapping(start);
    reservations.erase(start);
}

void remove_allocations(const Context& context, MemoryKind kind) {
    for (auto at = mappings.begin(); at != mappings.end();) {
        const auto& [start, mapping] = *at++;
        const Memory& memory = *mapping.memory;
        if (memory.kind == kind && memory.ordinal == context.ordinal) remove_allocation(start);
    }
}

template <typename T>
void put(void* target, T value) {
    std::memcpy(target, &value, sizeof value);
}

}  // namespace

Memory::~Memory() {
    if (descriptor >= 0) close(descriptor);
    if (!is_imported && !is_for_cpu(kind)) used_bytes[ordinal] -= bytes;
}

std::shared_ptr<Memory> create_memory(MemoryKind kind, size_t bytes, int ordinal, unsigned types) {
    auto memory = std::make_shared<Memory>();
    memory->kind = kind;
    memory->host = posed().host;
    memory->gpu = gpu_at(ordinal).index;
    memory->ordinal = ordinal;
    memory->handle_types = types;
    if (!is_for_cpu(kind)) {
        if (bytes > posed().memory_bytes - used_bytes[ordinal]) refuse(out_of_memory);
        used_bytes[ordinal] += bytes;
    }
    memory->bytes = bytes;
    memory->descriptor = memfd_create(memory_name(*memory).c_str(), MFD_CLOEXEC);
    if (memory->descriptor < 0 || ftruncate(memory->descriptor, bytes) != 0) refuse(out_of_memory);
    fill_with_garbage(*memory);
    return memory;
}

Address allocate(MemoryKind kind, size_t bytes) {
    constexpr size_t promised_alignment = 256, most_bytes = size_t(1) << 40;
    const Context& context = current_context();
    require_no_capture_forbids();
    if (bytes == 0 && vendor == Vendor::amd) return 0;
    require(bytes > 0, "the size is zero");
    if (bytes > most_bytes) refuse(out_of_memory);
    // HIP carves small allocations out of larger buffer objects, and starts large ones at zero.
    size_t least_bytes = vendor == Vendor::amd && kind == MemoryKind::plain ? 2 << 20 : 0;
    size_t whole_bytes = std::max(round_up(bytes, page_bytes), least_bytes);
    auto memory = create_memory(kind, whole_bytes, context.ordinal, 0);
    Mapping& mapping = add_mapping(reserve(memory->bytes, page_bytes, false), memory);
    mapping.given_bytes = bytes;
    if (kind == MemoryKind::plain) {
        if (vendor != Vendor::amd || bytes < least_bytes) {
            mapping.given += mapping.bytes - round_up(bytes, promised_alignment);
        }
        grant(mapping, context.ordinal, full_access);
    }
    return mapping.given;
}

void free_allocation(Address address, bool is_pinned) {
    Context& context = current_context();
    require_no_capture_forbids();
    if (address == 0) return;
    wait_for_device(context);
    const Mapping* mapping = mapping_at(address);
    require(mapping && mapping->given == address && mapping->memory->kind != MemoryKind::mappable &&
                (mapping->memory->kind == MemoryKind::pinned) == is_pinned &&
                !mapping->memory->registered_at,
            "the address did not come from the matching call to allocate");
    remove_allocation(mapping->start);
}

Address device_pointer_of(Address pinned, unsigned flags) {
    current_context();
    require(flags == 0, "the flags must be zero");
    if (Address registered = registered_device_address(pinned)) return registered;
    const Mapping* mapping = mapping_at(pinned);
    if (!mapping || mapping->memory->kind != MemoryKind::pinned) refuse(invalid_value);
    return pinned;
}

void address_range(Address* start, size_t* bytes, Address address) {
    current_context();
    require(vendor != Vendor::amd || (start && bytes), "HIP writes both results");
    const Mapping* mapping = mapping_at(address);
    if (!mapping) refuse(not_found);
    if (start) *start = mapping->given;
    if (bytes) *bytes = mapping->given_bytes;
}

void memory_info(size_t* free, size_t* total) {
    out(free) = posed().memory_bytes - used_bytes[current_context().ordinal];
    out(total) = posed().memory_bytes;
}

bool pointer_attribute(void* value, int attribute, Address address) {
    enum {
        context = 1,
        memory_type,
        device_pointer,
        host_pointer,
        buffer_id = 7,
        is_managed,
        ordinal,
        range_start = 11,
        range_bytes,
        is_mapped,
        handle_types,
        mapping_bytes = 18,
        mapping_start,
    };
    enum : unsigned { no_type, host_type, device_type, hip_managed_type };
    constexpr int invalid_ordinal = -2;
    require(value, "a pointer argument is null");
    if (Address registered = registered_device_address(address)) address = registered;
    const Mapping* found = mapping_at(address);
    static const Mapping& nothing = *new Mapping{0, 0, std::make_shared<Memory>(), 0, 0, {}, 0};
    const Mapping& mapping = found ? *found : nothing;
    const Memory& memory = *mapping.memory;
    bool is_mappable = found && memory.kind == MemoryKind::mappable;
    bool is_hip_managed = memory.kind == MemoryKind::managed && vendor == Vendor::amd;
    // CUDA gives the whole reservation as the range of mapped memory.
    const auto* reserved = is_mappable && vendor != Vendor::amd ? reservation_at(address) : nullptr;
    switch (attribute) {
        case context:
            put(value, found && !is_mappable ? &context_of(memory.ordinal) : nullptr);
            break;
        case memory_type:
            put<unsigned>(value, !found                              ? no_type
                                 : memory.kind == MemoryKind::pinned ? host_type
                                 : is_hip_managed                    ? hip_managed_type
                                                                     : device_type);
            break;
        case device_pointer: put(value, found ? address : 0); break;
        case host_pointer:
            put(value, memory.registered_at      ? memory.registered_at + address - mapping.start
                       : is_for_cpu(memory.kind) ? address
                                                 : 0);
            break;
        case buffer_id: put(value, mapping.id); break;
        case is_managed: put<unsigned>(value, memory.kind == MemoryKind::managed); break;
        case ordinal: put(value, found ? memory.ordinal : invalid_ordinal); break;
        case range_start: put(value, reserved ? reserved->first : mapping.given); break;
        case range_bytes:
            put(value, reserved ? reserved->second.bytes : mapping.given_bytes);
            break;
        case is_mapped: put<bool>(value, found); break;
        case handle_types: put(value, memory.handle_types); break;
        case mapping_bytes: put(value, mapping.bytes); break;
        case mapping_start: put(value, mapping.start); break;
        default:
            misuse(invalid_value, "the double knows no attribute " + std::to_string(attribute));
    }
    return found;
}

void free_pinned_memory(const Context& context) { remove_allocations(context, MemoryKind::pinned); }

void free_plain_memory(const Context& context) {
    remove_allocations(context, MemoryKind::plain);
    remove_allocations(context, MemoryKind::managed);
}

void count_memory_leaks(const Context* context, Leaks& leaks) {
    for (const auto& [start, mapping] : mappings) {
        const Memory& memory = *mapping.memory;
        if (memory.kind == MemoryKind::mappable) {
            leaks["mappings"] += !context;
        } else if (memory.kind != MemoryKind::pinned) {
            leaks["allocations"] += !context || memory.ordinal == context->ordinal;
        }
    }
    if (context) return;
    leaks["host registrations"] = count_registrations();
    leaks["allocation handles"] = allocation_handles.size();
    for (const auto& [start, reserved] : reservations)
        leaks["reservations"] += reserved.is_explicit;
}

}  // namespace doubles
