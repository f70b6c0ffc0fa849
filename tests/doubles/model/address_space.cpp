#include <sys/mman.h>
#include <unistd.h>

#include "model/memory.h"

namespace doubles {

std::map<Address, Mapping>& mappings = lasting<std::map<Address, Mapping>>();
std::map<Address, Reservation>& reservations = lasting<std::map<Address, Reservation>>();

namespace {

using protocol::Reach;

// Each vendor has a zone of addresses and then their CPU views, all below where Linux puts things.
constexpr size_t zone_bytes = size_t(14) << 40;
Address zone_start() { return (size_t(1) << 40) + int(vendor) * 2 * zone_bytes; }

void map_for_cpu(void* at, const Memory& memory) {
    void* mapped = mmap(at, memory.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE,
                        memory.descriptor, memory.offset);
    if (mapped == MAP_FAILED) refuse(out_of_memory);
}

Access access_of(const Mapping& mapping, int ordinal) {
    if (is_for_cpu(mapping.memory->kind)) return full_access;
    auto found = mapping.access.find(ordinal);
    return found == mapping.access.end() ? no_access : found->second;
}

Reach reach_of(const Memory& memory, int ordinal) {
    if (memory.kind == MemoryKind::pinned) return Reach::host;
    if (!is_peers(memory, ordinal)) return Reach::own;
    if (posed().peers == PeerLink::lost_writes) return Reach::peer_losing_writes;
    return posed().peers == PeerLink::no_atomics ? Reach::peer_without_atomics : Reach::peer;
}

void show(const Mapping& mapping, Context& context, Access access) {
    bool is_mapped = access != no_access;
    protocol::Request request{is_mapped ? protocol::Request::map : protocol::Request::unmap,
                              reach_of(*mapping.memory, context.ordinal),
                              access == full_access,
                              mapping.start,
                              mapping.bytes,
                              mapping.memory->offset};
    std::string reply = context.device->ask(request, is_mapped ? mapping.memory->descriptor : -1);
    if (!reply.empty() && reply != "ok") misuse(unknown, "the device process cannot map: " + reply);
}

}  // namespace

// Freed addresses are reused, and no two processes agree on any.
Address reserve(size_t bytes, size_t alignment, bool is_explicit) {
    Address end_of_last = zone_start() + (getpid() % 4093) * (size_t(34) << 20);
    auto candidate = [&] { return (end_of_last + page_bytes + alignment - 1) & ~(alignment - 1); };
    if (bytes > zone_bytes || alignment > zone_bytes) refuse(out_of_memory);
    for (const auto& [start, reservation] : reservations) {
        if (candidate() + bytes + page_bytes <= start) break;
        end_of_last = start + reservation.bytes;
    }
    if (candidate() + bytes > zone_start() + zone_bytes) refuse(out_of_memory);
    return reservations.emplace(candidate(), Reservation{bytes, is_explicit}).first->first;
}

const std::pair<const Address, Reservation>* reservation_at(Address address) {
    auto found = reservations.upper_bound(address);
    if (found == reservations.begin()) return nullptr;
    --found;
    return address - found->first < found->second.bytes ? &*found : nullptr;
}

Mapping* mapping_at(Address address) {
    auto after = mappings.upper_bound(address);
    if (after == mappings.begin()) return nullptr;
    Mapping& mapping = std::prev(after)->second;
    return address - mapping.given < mapping.given_bytes ? &mapping : nullptr;
}

Mapping& add_mapping(Address start, std::shared_ptr<Memory> memory) {
    auto* pointer = reinterpret_cast<void*>(start);
    map_for_cpu(cpu_view(pointer), *memory);
    Mapping mapping{start, memory->bytes, memory, start, memory->bytes};
    if (is_for_cpu(memory->kind)) {
        if (!memory->registered_at) map_for_cpu(pointer, *memory);
        for (Context* context : active_contexts()) show(mapping, *context, full_access);
    }
    return mappings.emplace(start, mapping).first->second;
}

void remove_mapping(Address start) {
    const Mapping& mapping = mappings.at(start);
    for (Context* context : active_contexts()) {
        if (access_of(mapping, context->ordinal) != no_access) show(mapping, *context, no_access);
    }
    auto* pointer = reinterpret_cast<void*>(start);
    munmap(cpu_view(pointer), mapping.bytes);
    if (is_for_cpu(mapping.memory->kind)) munmap(pointer, mapping.bytes);
    mappings.erase(start);
}

void grant(Mapping& mapping, int ordinal, Access access) {
    if (access_of(mapping, ordinal) == access) return;
    mapping.access[ordinal] = access;
    Context& context = context_of(ordinal);
    if (context.device) show(mapping, context, access);
}

void show_memory_to(Context& context) {
    for (const auto& [start, mapping] : mappings) {
        Access access = access_of(mapping, context.ordinal);
        if (access != no_access) show(mapping, context, access);
    }
    show_registers_to(context);
}

bool is_pageable(Address address) { return address - zone_start() >= zone_bytes; }

bool is_peers(const Memory& memory, int ordinal) {
    if (is_for_cpu(memory.kind)) return false;
    return memory.host != posed().host || memory.gpu != gpu_at(ordinal).index;
}

std::string why_unreachable(const Context& context, const Operand& operand) {
    auto first = reinterpret_cast<Address>(operand.address);
    for (Address at = first; at - first < operand.bytes;) {
        if (is_pageable(at)) return hex(at) + " is a CPU pointer where a device's is due";
        const Mapping* mapping = mapping_at(at);
        if (!mapping) {
            return hex(at) + " is not mapped (" + std::to_string(operand.bytes) + " bytes from " +
                   hex(first) + " are wanted)";
        }
        // Another GPU's memory is copied through that GPU, if this process made it there. But HIP
        // checks the access to mapped memory for the current GPU alone.
        const Memory& memory = *mapping->memory;
        bool is_checked_by_hip = vendor == Vendor::amd && memory.kind == MemoryKind::mappable;
        unsigned access = access_of(*mapping, context.ordinal);
        if (!memory.is_imported && !is_checked_by_hip)
            access |= access_of(*mapping, memory.ordinal);
        if (access < (operand.is_written ? full_access : read_access)) {
            return "GPU " + std::to_string(context.ordinal) + " has no access to " + hex(at);
        }
        at = mapping->given + mapping->given_bytes;
    }
    return "";
}

bool loses_writes(const Context& context, const void* address) {
    const Mapping* mapping = mapping_at(reinterpret_cast<Address>(address));
    return mapping && reach_of(*mapping->memory, context.ordinal) == Reach::peer_losing_writes;
}

void* cpu_view(const void* address) {
    return reinterpret_cast<void*>(reinterpret_cast<Address>(address) + zone_bytes);
}

}  // namespace doubles
