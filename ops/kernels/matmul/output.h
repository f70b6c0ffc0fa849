// The last step of a sum: its bias, and its one rounding.
#ifndef SYMHEAP_MATMUL_OUTPUT_H
#define SYMHEAP_MATMUL_OUTPUT_H

#include "matmul/shape.h"

namespace symheap::matmul {

// Partials leave as the floats that they are.
SYMHEAP_INLINE void round_to(float &partial, float sum) { partial = sum; }
SYMHEAP_INLINE void round_to(Element &element, float sum) { element = Type::narrow(sum); }

// The bias of the first `count` columns from `col` on. Adding -0 changes no sum, not even a zero.
template <u32 WIDTH> SYMHEAP_INLINE Pack<float, WIDTH> read_bias(u64 address, u32 col, u32 count) {
    Pack<float, WIDTH> bias;
#pragma unroll
    for (u32 i = 0; i < WIDTH; ++i) {
        bias.at[i] = -0.0f;
        if (address != 0 && i < count) {
            bias.at[i] = Type::widen(read<Element>(address + u64(col + i) * sizeof(Element)));
        }
    }
    return bias;
}

// Writes the first `count` sums, at any alignment.
template <class Out, u32 WIDTH>
SYMHEAP_INLINE void write_sums(u64 address, const Pack<float, WIDTH> &sums,
                               const Pack<float, WIDTH> &bias, u32 count) {
    Pack<Out, WIDTH> rounded;
#pragma unroll
    for (u32 i = 0; i < WIDTH; ++i) {
        round_to(rounded.at[i], sums.at[i] + bias.at[i]);
    }
    if (count >= WIDTH && address % CHUNK == 0) {
        write(address, rounded);
        return;
    }
#pragma unroll
    for (u32 i = 0; i < WIDTH; ++i) {
        if (i < count) {
            write(address + i * sizeof(Out), rounded.at[i]);
        }
    }
}

} // namespace symheap::matmul

#endif
