// The memory that kernels can reach.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>

#include "device/device.h"
#include "doorbells.h"

namespace doubles::device {
namespace {

using protocol::Reach;
using protocol::Request;

std::mutex mutex;
std::map<std::uintptr_t, Request> regions;
std::atomic<std::uint64_t> changes{1};
int doorbell_pipe = -1;  // A process has one, whatever its NICs.

// Null if there is none. Spinning kernels ask about the same few addresses again and again.
const Request* region_at(const void* pointer) {
    thread_local Request last;
    thread_local std::uint64_t changes_seen;
    auto address = reinterpret_cast<std::uintptr_t>(pointer);
    if (changes_seen == changes && address - last.address < last.bytes) return &last;
    std::lock_guard lock(mutex);
    auto after = regions.upper_bound(address);
    if (after == regions.begin()) return nullptr;
    last = std::prev(after)->second;
    changes_seen = changes;
    return address - last.address < last.bytes ? &last : nullptr;
}

Reach reach_of(const void* address) {
    const Request* region = region_at(address);
    return region ? region->reach : Reach::own;
}

}  // namespace

bool map(const Request& request, int descriptor) {
    std::lock_guard lock(mutex);
    if (request.reach == Reach::registers) {
        if (doorbell_pipe < 0) doorbell_pipe = dup(descriptor);
        regions[request.address] = request;
        ++changes;
        return true;
    }
    int protection = PROT_READ | (request.is_writable ? PROT_WRITE : 0);
    // A private mapping shows the owner's writes, and keeps ours from the owner.
    int sharing = request.reach == Reach::peer_losing_writes ? MAP_PRIVATE : MAP_SHARED;
    void* mapped = mmap(reinterpret_cast<void*>(request.address), request.bytes, protection,
                        sharing | MAP_NORESERVE | MAP_FIXED_NOREPLACE, descriptor, request.offset);
    if (mapped == MAP_FAILED) return false;
    regions[request.address] = request;
    ++changes;
    return true;
}

void unmap(const Request& request) {
    std::lock_guard lock(mutex);
    if (!regions.erase(request.address)) return;
    if (request.reach != Reach::registers)
        munmap(reinterpret_cast<void*>(request.address), request.bytes);
    ++changes;
}

void forget_lost_writes() {
    std::lock_guard lock(mutex);
    for (const auto& [address, region] : regions) {
        if (region.reach != Reach::peer_losing_writes) continue;
        madvise(reinterpret_cast<void*>(address), region.bytes, MADV_DONTNEED);
    }
}

void check_atomic(const void* address) {
    if (reach_of(address) != Reach::peer_without_atomics) return;
    fault(KernelFault::broken_rule, "an atomic on a peer's memory, over a link that has none");
}

bool store_to_register(const void* address, void* context) {
    const Request* region = region_at(address);
    if (!region || region->reach != Reach::registers) return false;
    auto word = skip_store(context);
    if (!word) fault(KernelFault::broken_rule, "a NIC's register takes only stores of 64 bits");
    std::uintptr_t inner = reinterpret_cast<std::uintptr_t>(address) - region->address;
    ring(doorbell_pipe, {region->offset + inner, *word});
    return true;
}

bool is_own_memory(const void* address) { return reach_of(address) == Reach::own; }

}  // namespace doubles::device
