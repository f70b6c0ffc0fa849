// The groups of threads that make an operation together.
//
// In each, `index` numbers the `size` threads. `sync` is a barrier after which they see each
// other's writes; after `order`, a fence by any of them covers those too. `share` returns the value
// that the first passes.
#ifndef SYMHEAP_SCOPE_H
#define SYMHEAP_SCOPE_H

#include "vendor.h"

namespace symheap {

// One thread, whatever its neighbours do.
struct Thread {
    static SYMHEAP_INLINE u32 index() { return 0; }
    static SYMHEAP_INLINE u32 size() { return 1; }
    // Copies go by wider types than the caller's, which the compiler takes for other memory.
    static SYMHEAP_INLINE void sync() { asm volatile("" ::: "memory"); }
    static SYMHEAP_INLINE void order() { sync(); }
    static SYMHEAP_INLINE u64 share(u64 value) { return value; }
};

// A block, of any shape.
struct Block {
    static SYMHEAP_INLINE u32 index() {
        return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    }
    static SYMHEAP_INLINE u32 size() { return blockDim.x * blockDim.y * blockDim.z; }
    static SYMHEAP_INLINE void sync() { detail::sync_block(); }
    static SYMHEAP_INLINE void order() { detail::order_block(); }

    static SYMHEAP_INLINE u64 share(u64 value) {
        __shared__ u64 first;
        if (index() == 0) {
            first = value;
        }
        sync();
        value = first;
        sync();
        return value;
    }
};

// A whole warp: 32, 64 or 128 threads, by the GPU.
struct Warp {
    static SYMHEAP_INLINE u32 index() { return Block::index() % detail::WARP; }
    static SYMHEAP_INLINE u32 size() { return detail::WARP; }
    static SYMHEAP_INLINE void sync() { detail::sync_warp(); }
    static SYMHEAP_INLINE void order() { detail::order_warp(); }

    static SYMHEAP_INLINE u64 share(u64 value) {
        u64 low = detail::first_lane(u32(value)), high = detail::first_lane(u32(value >> 32));
        return high << 32 | low;
    }
};

} // namespace symheap

#endif
