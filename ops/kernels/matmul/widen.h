// Widens FP8 to a 16-bit type, exactly.
#ifndef SYMHEAP_MATMUL_WIDEN_H
#define SYMHEAP_MATMUL_WIDEN_H

#include "fp8.h"
#include "matmul/shape.h"

namespace symheap::matmul {

// What becomes one chunk of shared memory.
using Fetched = Pack<u32, HELD_PER_CHUNK * sizeof(Element) / sizeof(u32)>;

#if !SYMHEAP_IS_FP8

SYMHEAP_INLINE Chunk widen_chunk(const Chunk &chunk, bool) { return chunk; }
SYMHEAP_INLINE float shortfall(bool) { return 1.0f; }

#elif SYMHEAP_IS_BF16

// For GPUs whose matrix instructions would flush the subnormals of f16.
template <class Format> SYMHEAP_INLINE Chunk widen_chunk(const Fetched &bytes) {
    const auto wide = [&](u32 at) {
        return bit_cast<u32>(Format::widen(u8(bytes.at[at / 4] >> at % 4 * 8)));
    };
    Chunk chunk;
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
        chunk.at[i] = wide(2 * i) >> 16 | (wide(2 * i + 1) & 0xffff0000);
    }
    return chunk;
}

SYMHEAP_INLINE Chunk widen_chunk(const Fetched &bytes, bool is_e5m2) {
    return is_e5m2 ? widen_chunk<F8E5M2>(bytes) : widen_chunk<F8E4M3>(bytes);
}
SYMHEAP_INLINE float shortfall(bool) { return 1.0f; }

#else

// Two at a time. E5M2 is the upper byte of an f16, and so is E4M3 once it is one bit lower.
SYMHEAP_INLINE Chunk widen_chunk(const Fetched &bytes, bool is_e5m2) {
    constexpr u32 SIGNS = 0x80008000;
    Chunk chunk;
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
        const u32 pair = __byte_perm(bytes.at[i / 2], 0, i % 2 == 0 ? 0x1404 : 0x3424);
        const u32 sizes = pair & ~SIGNS;
        // Only a NaN carries, and so gets the top bit of the exponent.
        const u32 carries = (sizes + 0x01000100) & (is_e5m2 ? 0 : SIGNS);
        chunk.at[i] = (pair & SIGNS) | (sizes | carries) >> (is_e5m2 ? 0 : 1);
    }
    return chunk;
}

// How many times too small that leaves a value, as it keeps its exponent.
SYMHEAP_INLINE float shortfall(bool is_e5m2) { return is_e5m2 ? 1.0f : 256.0f; }

#endif

} // namespace symheap::matmul

#endif
