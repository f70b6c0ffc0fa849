// What a block does with one row: copies it to several places, quantises it, or sums several.
// Rows in mailrooms are aligned and padded to 16 bytes. The caller's need not be.
#ifndef SYMHEAP_EXPERTS_ROWS_H
#define SYMHEAP_EXPERTS_ROWS_H

#include "element.h"
#include "experts/job.h"
#include "fp8.h"

namespace symheap::experts {

// Whether dense rows of `row_bytes` from `first` on can be accessed as vectors.
SYMHEAP_INLINE bool are_aligned(const void *first, u32 row_bytes) {
    return (u64(first) | row_bytes) % sizeof(Vector) == 0;
}

// Reads `bytes` once, and writes them to each `target(slot)` that is not null.
template <class Unit, u32 IN_FLIGHT = 1, class Target>
SYMHEAP_INLINE void fan_out(const char *from, u32 bytes, u32 slots, Target target) {
    const u32 units = bytes / sizeof(Unit);
#pragma unroll 1
    for (u32 first = threadIdx.x; first < units; first += IN_FLIGHT * THREADS) {
        Unit held[IN_FLIGHT] = {};
#pragma unroll
        for (u32 turn = 0; turn < IN_FLIGHT; ++turn) {
            if (first + turn * THREADS < units) {
                held[turn] = ((const Unit *)from)[first + turn * THREADS];
            }
        }
#pragma unroll 1
        for (u32 slot = 0; slot < slots; ++slot) {
            Unit *const to = (Unit *)target(slot);
#pragma unroll
            for (u32 turn = 0; turn < IN_FLIGHT; ++turn) {
                if (to != nullptr && first + turn * THREADS < units) {
                    to[first + turn * THREADS] = held[turn];
                }
            }
        }
    }
}

template <class Target>
SYMHEAP_INLINE void fan_out_row(const char *from, u32 bytes, bool is_aligned, u32 slots,
                                Target target) {
    is_aligned ? fan_out<Vector, 4>(from, bytes, slots, target)
               : fan_out<u8>(from, bytes, slots, target);
}

// The elements of a type `E` that fill a vector.
template <class E> struct Chunk {
    using Stored = typename E::Stored;
    static constexpr u32 LENGTH = sizeof(Vector) / sizeof(Stored), PER_WORD = LENGTH / 4;

    Vector vector = {};

    SYMHEAP_INLINE Stored get(u32 index) const {
        return Stored(vector.words[index / PER_WORD] >> shift(index));
    }

    // Of one that is zero.
    SYMHEAP_INLINE void set(u32 index, Stored bits) {
        vector.words[index / PER_WORD] |= u32(bits) << shift(index);
    }

    // From element `first` of a row of `length`. Those beyond it stay zero.
    SYMHEAP_INLINE void load(const char *row, u32 first, u32 length, bool is_aligned) {
        const Stored *const from = (const Stored *)row + first;
        if (is_aligned && first < length) {
            vector = *(const Vector *)from;
        } else {
#pragma unroll
            for (u32 index = 0; index < LENGTH; ++index) {
                set(index, first + index < length ? from[index] : 0);
            }
        }
    }

    SYMHEAP_INLINE void store(char *row, u32 first, u32 length, bool is_aligned) const {
        Stored *const to = (Stored *)row + first;
        if (is_aligned) {
            *(Vector *)to = vector;
        } else {
#pragma unroll
            for (u32 index = 0; index < LENGTH; ++index) {
                if (first + index < length) {
                    to[index] = get(index);
                }
            }
        }
    }

  private:
    static SYMHEAP_INLINE u32 shift(u32 index) { return index % PER_WORD * 8 * sizeof(Stored); }
};

// A thread quantises this many elements at a time, which fill a vector.
constexpr u32 QUANTUM = sizeof(Vector);

template <class E>
SYMHEAP_INLINE void widen(const char *row, u32 first, u32 length, bool is_aligned,
                          float (&values)[QUANTUM]) {
    constexpr u32 LENGTH = Chunk<E>::LENGTH;
    Chunk<E> chunks[QUANTUM / LENGTH];
#pragma unroll
    for (u32 index = 0; index < QUANTUM / LENGTH; ++index) {
        chunks[index].load(row, first + index * LENGTH, length, is_aligned);
    }
#pragma unroll
    for (u32 index = 0; index < QUANTUM; ++index) {
        values[index] = E::widen(chunks[index / LENGTH].get(index % LENGTH));
    }
}

// The threads that share a scale are neighbours in a warp. All of the block call this.
template <class Fp8> SYMHEAP_INLINE float narrow(const float (&values)[QUANTUM], Vector &narrowed) {
    constexpr u32 INFINITE = 0x7f800000, LEAST_NORMAL = 0x00800000;
    // Sizes compare as their bits do.
    u32 most = 0;
#pragma unroll
    for (const float value : values) {
        const u32 size = bit_cast<u32>(value) & 0x7fffffff;
        most = size > most && size <= INFINITE ? size : most;
    }
#pragma unroll
    for (u32 mask = 1; mask < SCALE_BLOCK / QUANTUM; mask *= 2) {
        const u32 other = other_lane(most, mask);
        most = other > most ? other : most;
    }
    const u32 ratio = bit_cast<u32>(bit_cast<float>(most) / Fp8::MAX);
    const float scale = bit_cast<float>(ratio > LEAST_NORMAL ? ratio : LEAST_NORMAL);
    Chunk<Fp8> chunk;
#pragma unroll
    for (u32 index = 0; index < QUANTUM; ++index) {
        chunk.set(index, Fp8::narrow(values[index] / scale));
    }
    narrowed = chunk.vector;
    return scale;
}

// Writes a row of `job.dtype` as FP8, with its scales, to each of the `records` that is not null.
SYMHEAP_INLINE void quantise(const Job &job, const char *row, bool is_aligned,
                             char *const *records) {
#pragma unroll 1
    for (u32 start = 0; start < job.hidden; start += THREADS * QUANTUM) {
        const u32 first = start + threadIdx.x * QUANTUM;
        float values[QUANTUM];
        job.dtype == Type::F32   ? widen<F32>(row, first, job.hidden, is_aligned, values)
        : job.dtype == Type::F16 ? widen<F16>(row, first, job.hidden, is_aligned, values)
                                 : widen<Bf16>(row, first, job.hidden, is_aligned, values);
        Vector narrowed;
        const float scale = job.row_dtype == Type::E4M3 ? narrow<F8E4M3>(values, narrowed)
                                                        : narrow<F8E5M2>(values, narrowed);
#pragma unroll 1
        for (u32 slot = 0; first < job.hidden && slot < job.top_k; ++slot) {
            if (char *const record = records[slot]) {
                *(Vector *)(record + first) = narrowed;
                if (first % SCALE_BLOCK == 0) {
                    ((float *)(record + job.scales_at))[first / SCALE_BLOCK] = scale;
                }
            }
        }
    }
}

// A row in an inbox, or null, and its weight.
struct Term {
    const char *row;
    float weight;
};

// One chain of multiply-adds in the order of the terms, and one rounding.
template <class E>
SYMHEAP_INLINE void sum_row(const Job &job, const Term *terms, char *output, bool is_aligned) {
    constexpr u32 LENGTH = Chunk<E>::LENGTH, IN_FLIGHT = 8;
#pragma unroll 1
    for (u32 first = threadIdx.x * LENGTH; first < job.hidden; first += THREADS * LENGTH) {
        float sums[LENGTH] = {};
#pragma unroll 1
        for (u32 slot = 0; slot < job.top_k; slot += IN_FLIGHT) {
            Chunk<E> held[IN_FLIGHT];
#pragma unroll
            for (u32 turn = 0; turn < IN_FLIGHT; ++turn) {
                if (const char *row = terms[slot + turn].row) {
                    held[turn].vector = ((const Vector *)row)[first / LENGTH];
                }
            }
#pragma unroll
            for (u32 turn = 0; turn < IN_FLIGHT; ++turn) {
                if (const Term term = terms[slot + turn]; term.row != nullptr) {
#pragma unroll
                    for (u32 index = 0; index < LENGTH; ++index) {
                        const float value = E::widen(held[turn].get(index));
                        sums[index] = fmaf(term.weight, value, sums[index]);
                    }
                }
            }
        }
        Chunk<E> rounded;
#pragma unroll
        for (u32 index = 0; index < LENGTH; ++index) {
            rounded.set(index, E::narrow(sums[index]));
        }
        rounded.store(output, first, job.hidden, is_aligned);
    }
    static_assert(MOST_TOP_K % IN_FLIGHT == 0, "the terms are read in whole groups");
}

} // namespace symheap::experts

#endif
