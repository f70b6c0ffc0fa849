// The activations, in f32.
#ifndef SYMHEAP_MATMUL_ACTIVATION_H
#define SYMHEAP_MATMUL_ACTIVATION_H

#include "matmul/job.h"

namespace symheap::matmul {

SYMHEAP_INLINE float gelu(float x) { return 0.5f * x * erfcf(x * -0.70710678f); }

// The other two are x times a sigmoid, as (1 + tanh u) / 2 is that of 2u.
SYMHEAP_INLINE float gated(float x, Activation activation) {
    const float gate =
        activation == Activation::SILU ? x : x * (1.59576912f + 0.07135482f * x * x);
    return x / (1.0f + expf(-gate));
}

// The values rotate through the last two places, so the code is there twice and not `WIDTH` times.
template <u32 WIDTH>
SYMHEAP_INLINE void activate(Pack<float, WIDTH> &values, Activation activation) {
#pragma unroll 1
    for (u32 done = 0; activation != Activation::NONE && done < WIDTH; done += 2) {
        const float first = values.at[0], second = values.at[1];
#pragma unroll
        for (u32 i = 2; i < WIDTH; ++i) {
            values.at[i - 2] = values.at[i];
        }
        if (activation == Activation::GELU) {
            values.at[WIDTH - 2] = gelu(first);
            values.at[WIDTH - 1] = gelu(second);
        } else {
            values.at[WIDTH - 2] = gated(first, activation);
            values.at[WIDTH - 1] = gated(second, activation);
        }
    }
}

} // namespace symheap::matmul

#endif
