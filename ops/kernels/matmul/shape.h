// The element type and the tile of this module, which the host defines.
#ifndef SYMHEAP_MATMUL_SHAPE_H
#define SYMHEAP_MATMUL_SHAPE_H

#include "element.h"
#include "symheap/state.h"

namespace symheap::matmul {

using namespace detail;

// What is multiplied. FP8 is widened to it on the way from global to shared memory.
using Type = SYMHEAP_ELEMENT;
using Held = Type::Stored;
#if SYMHEAP_IS_FP8
using Element = u8;
#else
using Element = Held;
#endif
constexpr bool IS_FP8 = SYMHEAP_IS_FP8;
constexpr bool IS_BF16 = SYMHEAP_IS_BF16;

// A block multiplies ROWS × DEPTH of A by DEPTH × COLS of B in each step.
constexpr u32 ROWS = SYMHEAP_ROWS;
constexpr u32 COLS = SYMHEAP_COLS;
constexpr u32 DEPTH = SYMHEAP_DEPTH;
constexpr u32 STAGES = SYMHEAP_STAGES;
constexpr u32 THREADS = SYMHEAP_THREADS;

// Warps lie this many above each other.
constexpr u32 BANDS = SYMHEAP_BANDS;
constexpr u32 BAND_ROWS = ROWS / BANDS;

template <class T, u32 COUNT> struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack {
    T at[COUNT];
};

using Chunk = Pack<u32, 4>;
constexpr u32 CHUNK = sizeof(Chunk);
constexpr u32 PER_CHUNK = CHUNK / sizeof(Element);
constexpr u32 HELD_PER_CHUNK = CHUNK / sizeof(Held);

// A row of sums in shared memory. The padding keeps successive rows on different banks.
using Line = Pack<float, COLS + 8>;

SYMHEAP_INLINE u32 least(u32 a, u32 b) { return a < b ? a : b; }
SYMHEAP_INLINE u32 parts(u32 total, u32 each) { return total / each + (total % each != 0); }

// The thread's index, as a new value. Otherwise the compiler works out every phase's offsets once,
// ahead of the loop over tiles, and they crowd the sums out of the registers.
SYMHEAP_INLINE u32 this_thread() {
    u32 thread = threadIdx.x;
#if defined(__AMDGCN__)
    asm volatile("" : "+v"(thread));
#elif SYMHEAP_STAGES > 1 || SYMHEAP_MMA
    asm volatile("" : "+r"(thread));
#endif
    return thread % THREADS;
}

template <class T> SYMHEAP_INLINE T view(const void *shared) {
    return *static_cast<const T *>(shared);
}

template <class T> SYMHEAP_INLINE T *global(u64 address) {
#ifdef __AMDGCN__
    // A load that might be from shared memory holds up every wait for shared memory.
    return (T *)(__attribute__((address_space(1))) T *)address;
#else
    return reinterpret_cast<T *>(address);
#endif
}

template <class T> SYMHEAP_INLINE T read(u64 address) { return *global<T>(address); }

template <class T> SYMHEAP_INLINE void write(u64 address, T value) { *global<T>(address) = value; }

} // namespace symheap::matmul

#endif
