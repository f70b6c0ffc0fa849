// Packs weights that are stored k × n: transposes them, a square at a time.
#include "symheap/vendor.h"

using namespace symheap;
using namespace symheap::detail;

constexpr u32 SIDE = SYMHEAP_SIDE;
constexpr u32 THREADS = SYMHEAP_THREADS;

// ops/src/device/fused/packed.rs has the same struct. Strides are in elements.
struct Packing {
    const void *from;
    u64 from_stride;
    void *to;
    u64 to_stride;
    u64 k;
    u64 n;
    u64 element_bytes;
};

// Both the reads and the writes of a warp are along rows. The padding spreads a column over banks.
template <class Element>
SYMHEAP_INLINE void transpose(const Packing &job, u32 (*square)[SIDE + 1]) {
    const u64 across = (job.n + SIDE - 1) / SIDE, down = (job.k + SIDE - 1) / SIDE;
    const u32 lane = threadIdx.x % SIDE;
    for (u64 index = blockIdx.x; index < across * down; index += gridDim.x) {
        const u64 k = index / across * SIDE, n = index % across * SIDE;
        for (u32 line = threadIdx.x / SIDE; line < SIDE; line += THREADS / SIDE) {
            if (k + line < job.k && n + lane < job.n) {
                square[line][lane] =
                    static_cast<const Element *>(job.from)[(k + line) * job.from_stride + n + lane];
            }
        }
        sync_block();
        for (u32 line = threadIdx.x / SIDE; line < SIDE; line += THREADS / SIDE) {
            if (n + line < job.n && k + lane < job.k) {
                static_cast<Element *>(job.to)[(n + line) * job.to_stride + k + lane] =
                    Element(square[lane][line]);
            }
        }
        sync_block();
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) symheap_pack_weights(const Packing job) {
    __shared__ u32 square[SIDE][SIDE + 1];
    if (job.element_bytes == 1) {
        transpose<u8>(job, square);
    } else if (job.element_bytes == 2) {
        transpose<u16>(job, square);
    } else {
        transpose<u32>(job, square);
    }
}
