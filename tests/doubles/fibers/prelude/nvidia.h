// What NVRTC gives a kernel without any header.
#pragma once

#include "common.h"
#include "ptx.h"

namespace fibers {
inline u64 lanes_of(unsigned mask) { return mask == ~0u ? all_lanes : mask; }
}  // namespace fibers

FIBERS_ATOMICS(, device)
FIBERS_ATOMICS(_block, block)
FIBERS_ATOMICS(_system, system)
FIBERS_MASKED_WARP_FUNCTIONS

inline unsigned __ballot_sync(unsigned mask, int vote) {
    return fibers::ballot(fibers::lanes_of(mask), vote);
}

inline void __nanosleep(unsigned) { fibers::relax(); }
inline long long clock64() { return fibers::cycles(); }
[[noreturn]] inline void __trap() { fibers::trap(); }
inline size_t __cvta_generic_to_shared(const void* p) { return fibers::shared_offset(p); }
inline unsigned __isShared(const void* p) { return fibers::is_shared(p); }

template <class T>
inline T __ldg(const T* address) {
    return *address;
}
template <class T>
inline T __ldcg(const T* address) {
    return *address;
}

#pragma GCC poison _Float16 __builtin_trap __atomic_load_n __atomic_store_n __atomic_thread_fence
