// The last steps of a sum: its bias, its activation, and its one rounding.
#ifndef SYMHEAP_MATMUL_OUTPUT_H
#define SYMHEAP_MATMUL_OUTPUT_H

#include "matmul/activation.h"

namespace symheap::matmul {

// The sums that a thread finishes together.
using Cell = Pack<float, HELD_PER_CHUNK>;
constexpr u32 PER_CELL = HELD_PER_CHUNK;

// Writes the first `count` values, at any alignment.
template <class T, u32 WIDTH>
SYMHEAP_INLINE void write_first(u64 address, const Pack<T, WIDTH> &values, u32 count) {
    if (count >= WIDTH && address % CHUNK == 0) {
        write(address, values);
        return;
    }
#pragma unroll
    for (u32 i = 0; i < WIDTH; ++i) {
        if (i < count) {
            write(address + i * sizeof(T), values.at[i]);
        }
    }
}

// Adding -0 changes no sum, not even a zero.
template <class Out> SYMHEAP_INLINE Cell read_bias_as(u64 address, u32 col, u32 count) {
    using Stored = typename Out::Stored;
    Cell bias;
#pragma unroll
    for (u32 i = 0; i < PER_CELL; ++i) {
        bias.at[i] = -0.0f;
        if (address != 0 && i < count) {
            bias.at[i] = Out::widen(read<Stored>(address + u64(col + i) * sizeof(Stored)));
        }
    }
    return bias;
}

template <class Out> SYMHEAP_INLINE void write_as(u64 address, const Cell &values, u32 count) {
    Pack<typename Out::Stored, PER_CELL> rounded;
#pragma unroll
    for (u32 i = 0; i < PER_CELL; ++i) {
        rounded.at[i] = Out::narrow(values.at[i]);
    }
    write_first(address, rounded, count);
}

// The bias of the first `count` columns from `col` on.
SYMHEAP_INLINE Cell read_bias(const Job &job, const Product &product, u32 col, u32 count) {
    if constexpr (!IS_FP8) {
        return read_bias_as<Type>(product.bias, col, count);
    } else {
        return job.output == Output::F32   ? read_bias_as<F32>(product.bias, col, count)
               : job.output == Output::F16 ? read_bias_as<F16>(product.bias, col, count)
                                           : read_bias_as<Bf16>(product.bias, col, count);
    }
}

// Makes outputs of the first `count` sums.
SYMHEAP_INLINE void finish(const Job &job, const Product &product, u64 address, Cell sums,
                           const Cell &bias, u32 count) {
#pragma unroll
    for (u32 i = 0; i < PER_CELL; ++i) {
        sums.at[i] += bias.at[i];
    }
    activate(sums, product.activation);
    if constexpr (!IS_FP8) {
        write_as<Type>(address, sums, count);
    } else if (job.output == Output::F32) {
        write_as<F32>(address, sums, count);
    } else if (job.output == Output::F16) {
        write_as<F16>(address, sums, count);
    } else {
        write_as<Bf16>(address, sums, count);
    }
}

} // namespace symheap::matmul

#endif
