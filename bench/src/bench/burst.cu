#include "symheap.h"

using namespace symheap;

// One block's threads make `puts` puts of `bytes` each, to places side by side, and wait for them.
extern "C" __global__ void burst(Window<unsigned char> window, const unsigned char *source,
                                 u32 target, u64 puts, u64 bytes) {
    for (u64 put = threadIdx.x; put < puts; put += blockDim.x) {
        window.put_deferred(Thread{}, target, put * bytes, source + put * bytes, bytes);
    }
    window.team().quiet(Block{});
}
