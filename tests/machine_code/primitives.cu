// Each primitive by itself, so that no neighbour's instructions can answer for it.
#include "symheap/vendor.h"

using namespace symheap;
using namespace symheap::detail;

#define PROBE(name, statement)                                                                     \
    extern "C" __global__ void name(u64 *wide, u32 *narrow) { statement; }
#define PROBES(name, statement)                                                                    \
    PROBE(name##_64, auto at = wide; statement)                                                    \
    PROBE(name##_32, auto at = narrow; statement)

PROBES(probe_load_relaxed, at[1] = load_relaxed(at))
PROBES(probe_load_acquire, at[1] = load_acquire(at))
PROBES(probe_store_relaxed, store_relaxed(at, at[1]))
PROBES(probe_store_release, store_release(at, at[1]))
PROBES(probe_fetch_add, at[1] = fetch_add(at, at[2]))
PROBES(probe_exchange, at[1] = exchange(at, at[2]))
PROBES(probe_compare_exchange, at[1] = compare_exchange(at, at[2], at[3]))
PROBE(probe_fence_system, wide[0] = 1; fence_system(); wide[1] = wide[2])
PROBE(probe_fence_device, wide[0] = 1; fence_device(); wide[1] = wide[2])
PROBE(probe_store_release_device, store_release_device(narrow, narrow[1]))
