// What both management libraries say. They see every GPU of the host, whatever is visible.
//
// DOUBLES_MANAGEMENT chooses the library:
//   old      NVML knows only version 2 of its struct; AMD SMI's has 288 bytes.
//   new      AMD SMI's struct has 552 bytes.
//   joining  The GPU is still registering with its fabric.
#pragma once

#include "machine.h"

namespace doubles {

inline bool management_is(const char* kind) { return setting("MANAGEMENT") == kind; }

// The number is the last byte, and all others are zero.
inline Uuid cluster_uuid(int cluster) {
    Uuid uuid{};
    uuid.back() = static_cast<std::uint8_t>(cluster);
    return uuid;
}

// Handles are the addresses of the machine's GPUs.
template <typename Predicate>
const PhysicalGpu* find_gpu(Vendor vendor, Predicate matches) {
    for (const PhysicalGpu& gpu : machine(vendor).gpus) {
        if (matches(gpu)) return &gpu;
    }
    return nullptr;
}

inline bool is_gpu(Vendor vendor, const void* handle) {
    return find_gpu(vendor, [&](const PhysicalGpu& gpu) { return &gpu == handle; }) != nullptr;
}

}  // namespace doubles
