// State spaces and asynchronous copies.
#include <algorithm>
#include <cstring>

#include "scheduler.h"

namespace fibers {
namespace {

// Offsets start above zero, as they do on hardware that reserves the first kilobyte.
constexpr u32 first_shared_offset = 1024;

void check_alignment(u64 address, u32 bytes) {
    if (address & (bytes - 1)) {
        fault(KernelFault::misaligned_address, "%#llx is misaligned for an access of %u bytes",
              address, bytes);
    }
}

}  // namespace

bool is_shared(const volatile void* address) {
    const SharedMemory& shared = self().scheduler->shared;
    return shared.begin <= address && address < shared.end;
}

u32 shared_offset(const volatile void* address) {
    const SharedMemory& shared = self().scheduler->shared;
    if (address < shared.begin || address > shared.end) {
        fault(KernelFault::illegal_address, "%p is not in shared memory",
              const_cast<void*>(address));
    }
    return static_cast<const volatile char*>(address) - shared.begin + first_shared_offset;
}

char* generic_pointer(u64 address, u32 bytes) {
    char* pointer = reinterpret_cast<char*>(address);
    if (is_shared(pointer)) return shared_pointer(shared_offset(pointer), bytes);
    check_alignment(address, bytes);
    return pointer;
}

char* global_pointer(u64 address, u32 bytes) {
    char* pointer = reinterpret_cast<char*>(address);
    if (is_shared(pointer)) {
        fault(KernelFault::illegal_address, "a .global access was given shared memory");
    }
    check_alignment(address, bytes);
    return pointer;
}

char* shared_pointer(u64 offset, u32 bytes) {
    const SharedMemory& shared = self().scheduler->shared;
    const u64 from_begin = offset - first_shared_offset;
    const u64 size = shared.end - shared.begin;
    char* pointer = shared.begin + std::min(from_begin, size);
    if (pointer + bytes > shared.end ||
        (pointer + bytes > shared.dynamic_end && pointer < shared.capacity_end)) {
        fault(KernelFault::illegal_address, "%#llx is outside the block's shared memory", offset);
    }
    check_alignment(offset, bytes);
    return pointer;
}

// A copy may read and write at any time until it is awaited. So its destination is garbage
// meanwhile, and some copies read at the start and others at the end.
void copy_async(u64 shared, u64 global, u32 bytes, u32 source_bytes) {
    if (source_bytes > bytes) {
        fault(KernelFault::broken_rule, "cp.async of %u bytes was given a source size of %u", bytes,
              source_bytes);
    }
    Thread& thread = self();
    AsyncCopy& copy = thread.copies.emplace_back(AsyncCopy{
        shared_pointer(shared, bytes), nullptr, bytes, source_bytes, thread.copy_group, {}});
    std::memset(copy.to, garbage, bytes);
    const char* from = global_pointer(global, bytes);
    if (source_bytes == 0) return;
    if (thread.scheduler->random() & 1) {
        copy.from = from;
    } else {
        std::memcpy(copy.early, from, source_bytes);
    }
}

void commit_copies() { ++self().copy_group; }

void await_copies(u32 groups_left) {
    Thread& thread = self();
    auto copy = thread.copies.begin();
    for (; copy != thread.copies.end() && copy->group + groups_left < thread.copy_group; ++copy) {
        std::memcpy(copy->to, copy->early, copy->bytes);
        if (copy->from) std::memcpy(copy->to, copy->from, copy->source_bytes);
    }
    thread.copies.erase(thread.copies.begin(), copy);
}

}  // namespace fibers
