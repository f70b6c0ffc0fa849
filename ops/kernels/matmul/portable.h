// Multiply-adds in f32, for any GPU and any size of warp. The threads form a square of 16 × 16.
#ifndef SYMHEAP_MATMUL_PORTABLE_H
#define SYMHEAP_MATMUL_PORTABLE_H

#include "matmul/panel.h"

namespace symheap::matmul {

class Sums {
    static_assert(THREADS == 256 && BANDS == 1, "a thread has every 16th row");
    static constexpr u32 DOWN = ROWS / 16;
    static constexpr u32 ACROSS = COLS / 16;

    using Quad = Pack<Held, 4>;

  public:
    static constexpr u32 SLICES = DEPTH / 4;
    static constexpr bool READS_AHEAD = false;

    struct Slice {
        float a[DOWN][4];
        float b[ACROSS][4];
    };

    SYMHEAP_INLINE static u32 first_row(u32 thread) { return thread / 16; }
    SYMHEAP_INLINE static u32 first_col(u32 thread) { return thread % 16; }

    template <bool TRANSPOSED>
    SYMHEAP_INLINE static void load(Slice &to, const char *stage, u32 slice, u32 thread) {
        using B = PanelB<TRANSPOSED>;
        const char *const panel_b = stage + PanelA::BYTES;
        load_lines<PanelA>(to.a, stage, first_row(thread), 4 * slice);
        if constexpr (TRANSPOSED) {
            load_lines<B>(to.b, panel_b, first_col(thread), 4 * slice);
        } else {
#pragma unroll
            for (u32 k = 0; k < 4; ++k) {
#pragma unroll
                for (u32 j = 0; j < ACROSS; j += 4) {
                    const Quad quad =
                        view<Quad>(panel_b + at<B>(4 * slice + k, col(thread, j, false)));
#pragma unroll
                    for (u32 n = 0; n < 4; ++n) {
                        to.b[j + n][k] = Type::widen(quad.at[n]);
                    }
                }
            }
        }
    }

    SYMHEAP_INLINE void add(const Slice &slice) {
#pragma unroll
        for (u32 k = 0; k < 4; ++k) {
#pragma unroll
            for (u32 i = 0; i < DOWN; ++i) {
#pragma unroll
                for (u32 j = 0; j < ACROSS; ++j) {
                    sums_[i][j] += slice.a[i][k] * slice.b[j][k];
                }
            }
        }
    }

    // Writes rows `16 * pass` and on to the 16 lines.
    SYMHEAP_INLINE void spill(u32 pass, Line *lines, u32 thread, bool is_transposed) const {
#pragma unroll
        for (u32 j = 0; j < ACROSS; ++j) {
            lines[first_row(thread)].at[col(thread, j, is_transposed)] = sums_[pass][j];
        }
    }

  private:
    // A thread's columns are those that it and its neighbours read without a bank conflict.
    SYMHEAP_INLINE static u32 col(u32 thread, u32 j, bool is_transposed) {
        return is_transposed ? 16 * j + first_col(thread)
                             : j / 4 * 64 + 4 * first_col(thread) + j % 4;
    }

    template <class P> SYMHEAP_INLINE static u32 at(u32 line, u32 element) {
        return P::offset(line, element / HELD_PER_CHUNK) + element % HELD_PER_CHUNK * sizeof(Held);
    }

    template <class P, u32 COUNT>
    SYMHEAP_INLINE static void load_lines(float (&to)[COUNT][4], const char *panel, u32 line,
                                          u32 k) {
#pragma unroll
        for (u32 i = 0; i < COUNT; ++i) {
            const Quad quad = view<Quad>(panel + P::moved(at<P>(line, k), 16 * i, 0));
#pragma unroll
            for (u32 n = 0; n < 4; ++n) {
                to[i][n] = Type::widen(quad.at[n]);
            }
        }
    }

    float sums_[DOWN][ACROSS] = {};
};

} // namespace symheap::matmul

#endif
