// Each operation of the public header, for each scope, as a user's kernel would call it.
#include "symheap.h"

using namespace symheap;

#define PROBE(name, statement)                                                                     \
    extern "C" __global__ void name(Window<float> data, Window<u64> flags, float *local,           \
                                    u32 peer, u64 count) {                                         \
        statement;                                                                                 \
    }
#define PROBES(name, statement)                                                                    \
    PROBE(name##_by_thread, Thread scope; statement)                                               \
    PROBE(name##_by_warp, Warp scope; statement)                                                   \
    PROBE(name##_by_block, Block scope; statement)

PROBES(header_put, data.put(scope, peer, 0, local, count))
PROBES(header_get, data.get(scope, peer, 0, local, count))
PROBES(header_put_signal, data.put_signal(scope, peer, 0, local, count, Signal::set(flags, 0, 1)))
PROBES(header_put_add, data.put_signal(scope, peer, 0, local, count, Signal::add(flags, 0, 1)))
PROBES(header_fetch_add, *local = flags.fetch_add(scope, peer, 0, count))
PROBES(header_swap, *local = flags.swap(scope, peer, 0, count))
PROBES(header_compare_swap, *local = flags.compare_swap(scope, peer, 0, 0, count))
PROBES(header_wait_until, *local = flags.wait_until(scope, 0, Until<u64>::at_least(count)))
PROBES(header_fence, local[0] = 1; data.team().fence(scope); local[1] = 1)
PROBES(header_quiet, local[0] = 1; data.team().quiet(scope); local[1] = 1)
PROBES(header_barrier, *local = data.team().barrier(scope))
