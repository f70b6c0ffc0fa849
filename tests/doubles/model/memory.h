// The device address space (address_space.cpp), memory that comes with its address
// (allocations.cpp), the virtual memory calls (virtual_memory.cpp, sharing.cpp), the caller's own
// pages (registration.cpp), a NIC's registers (io_memory.cpp), and what NICs get (rdma.cpp).
//
// Nothing is mapped at a device address in the caller's process, so the CPU crashes on one.
// Copies go through a second view at a fixed distance, and kernels run in the device process.
#pragma once

#include "hooks.h"
#include "model/context.h"

namespace doubles {

constexpr size_t page_bytes = 4096;
enum HandleType : unsigned { descriptor_handle = 1, fabric_handle = 8 };
enum Access : unsigned { no_access = 0, read_access = 1, full_access = 3 };
enum class MemoryKind { mappable, plain, pinned, managed };

inline bool is_for_cpu(MemoryKind kind) { return kind >= MemoryKind::pinned; }

// A physical allocation, which is a memfd.
struct Memory {
    static constexpr const char* noun = "allocation handle";
    ~Memory();

    MemoryKind kind = MemoryKind::mappable;
    int descriptor = -1;
    size_t offset = 0, bytes = 0;
    Address registered_at = 0;  // Where the CPU has it, if it is pinned memory of the caller's.
    bool is_rdma_capable = true;
    int host = 0, gpu = 0;  // The physical owner.
    int ordinal = 0;        // The owner as this process's queries name it.
    unsigned handle_types = 0;
    bool is_imported = false;
    Handle handle = 0;
    int references = 0;  // Through `handle`.
};

struct Mapping {
    Address start;
    size_t bytes;
    std::shared_ptr<Memory> memory;
    // What the caller was given. A plain allocation ends as near its guard page as it can.
    Address given;
    size_t given_bytes;
    std::map<int, Access> access = {};  // By ordinal.
    Handle id = new_handle();           // Rises with time.
};

struct Reservation {
    size_t bytes;
    bool is_explicit;
};

extern std::map<Address, Mapping>& mappings;
extern std::map<Address, Reservation>& reservations;

// Leaves a gap on both sides.
Address reserve(size_t bytes, size_t alignment, bool is_explicit);
const std::pair<const Address, Reservation>* reservation_at(Address address);
Mapping* mapping_at(Address address);
Mapping& add_mapping(Address start, std::shared_ptr<Memory> memory);
void remove_mapping(Address start);
void grant(Mapping& mapping, int ordinal, Access access);
void show_memory_to(Context& context);

bool is_pageable(Address address);
bool is_peers(const Memory& memory, int ordinal);
// Empty if the device's copy engines can reach all of it.
std::string why_unreachable(const Context& context, const Operand& operand);
bool loses_writes(const Context& context, const void* address);
void* cpu_view(const void* address);

// Full of garbage.
std::shared_ptr<Memory> create_memory(MemoryKind kind, size_t bytes, int ordinal, unsigned types);
Address allocate(MemoryKind kind, size_t bytes);
void free_allocation(Address address, bool is_pinned);
Address device_pointer_of(Address pinned, unsigned flags);
void address_range(Address* start, size_t* bytes, Address address);
void memory_info(size_t* free, size_t* total);
// Returns false for an address that the driver does not know.
bool pointer_attribute(void* value, int attribute, Address address);
void free_pinned_memory(const Context& context);
void free_plain_memory(const Context& context);
void count_memory_leaks(const Context* context, Leaks& leaks);

void register_host_memory(Address start, size_t bytes, unsigned flags);
void unregister_host_memory(Address start);
// Of registered memory, or 0.
Address registered_device_address(Address host);
// Returns how many registrations the context had.
int forget_registrations(const Context& context);
int count_registrations();
void show_registers_to(Context& context);

bool is_io_memory(Address start, size_t bytes);
// Refuses, or does worse, unless the posed driver maps registers.
void admit_io_memory(unsigned flags);
void show_io_memory(Context& context, Address start, size_t bytes, Address device);
void hide_io_memory(Context& context, Address device);

struct Location {
    int type, id;
};

struct AllocationProperties {
    int type;
    unsigned handle_types;
    Location location;
    void* win32_metadata;
    unsigned char compression, is_rdma_capable;
    unsigned short usage;
    unsigned char reserved[4];
};

struct AccessDescription {
    Location location;
    unsigned flags;
};

using Flags = unsigned long long;

extern Handles<Memory>& allocation_handles;
Handle add_reference(const std::shared_ptr<Memory>& memory);
bool has_fabric_handles();

size_t granularity(const AllocationProperties* properties, int option);
Address reserve_addresses(size_t bytes, size_t alignment, Address hint, Flags flags);
void free_addresses(Address start, size_t bytes);
Handle create_allocation(size_t bytes, const AllocationProperties* properties, Flags flags);
void release_allocation(Handle handle);
Handle retain_allocation(Address address);
AllocationProperties allocation_properties(Handle handle);
void map(Address start, size_t bytes, size_t offset, Handle handle, Flags flags);
void unmap(Address start, size_t bytes);
void set_access(Address start, size_t bytes, const AccessDescription* descriptions, size_t count);
Flags get_access(const Location* location, Address address);

// The name of a memfd says whose memory it is.
std::string memory_name(const Memory& memory);
void export_allocation(void* shareable, Handle handle, unsigned type, Flags flags);
// All of the memory that holds the range, with no word of where in it the range starts.
void export_buffer_object(void* shareable, Address start, size_t bytes, int type, Flags flags);
Handle import_allocation(void* shareable, unsigned type);

bool has_rdma();
bool has_dma_bufs();
void export_dma_buf(void* shareable, Address start, size_t bytes, int type, Flags flags);

}  // namespace doubles
