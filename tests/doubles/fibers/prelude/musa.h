// What MUSA code in public use relies on, less what is reported to break the compiler: atomics
// with a scope, named barriers and __builtin_trap.
#pragma once

#include "common.h"

namespace fibers {
// The hardware ignores masks: every lane takes part.
inline u64 lanes_of(unsigned) { return all_lanes; }
}  // namespace fibers

// Plain atomics are the ones that reach peers.
FIBERS_ATOMICS(, system)
FIBERS_MASKED_WARP_FUNCTIONS

// There is no sleep instruction, and volatile loads cannot be seen from here. So a thread that
// reads the clock is taken to be waiting, as is one that repeats a block fence or an empty asm.
inline long long clock64() {
    fibers::relax();
    return fibers::cycles();
}

[[noreturn]] inline void __trap() { fibers::trap(); }
inline void __musa_fence_rel() { fibers::fence<__ATOMIC_RELEASE>(); }
inline void __musa_membar_cta() { __threadfence_block(); }
inline void __threadfence_system_noflush() { __threadfence_system(); }

#pragma GCC poison __builtin_trap __atomic_load_n __atomic_store_n __atomic_thread_fence
