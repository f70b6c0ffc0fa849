// AMD's matrix cores, on CDNA 2 and later: MFMA of 16 × 16 × 16.
//
// A lane reads eight successive elements along K and gives four to each of two instructions. That
// permutes K, alike for A and B, and lets every read of A be 16 bytes.
#ifndef SYMHEAP_MATMUL_MFMA_H
#define SYMHEAP_MATMUL_MFMA_H

#include "matmul/panel.h"

namespace symheap::matmul {

class Sums {
    static constexpr u32 WAVE = 64;
    static constexpr u32 WAVE_COLS = COLS / (THREADS / WAVE / BANDS);
    static constexpr u32 DOWN = BAND_ROWS / 16;
    static constexpr u32 ACROSS = WAVE_COLS / 16;

    typedef short Shorts __attribute__((vector_size(8)));
    typedef _Float16 Halves __attribute__((vector_size(8)));
    typedef float Floats __attribute__((vector_size(16)));
    using Fragments = Pack<Shorts, 2>;

  public:
    static constexpr u32 SLICES = DEPTH / 32;
    static constexpr bool READS_AHEAD = true;

    struct Slice {
        Fragments a[DOWN];
        Fragments b[ACROSS];
    };

    SYMHEAP_INLINE static u32 first_row(u32 thread) { return thread / WAVE % BANDS * BAND_ROWS; }
    SYMHEAP_INLINE static u32 first_col(u32 thread) { return thread / WAVE / BANDS * WAVE_COLS; }

    template <bool TRANSPOSED>
    SYMHEAP_INLINE static void load(Slice &to, const char *stage, u32 slice, u32 thread) {
        using B = PanelB<TRANSPOSED>;
        const u32 lane = thread % WAVE;
        const char *const panel_b = stage + PanelA::BYTES;
        const u32 a = PanelA::offset(first_row(thread) + lane % 16, lane / 16);
#pragma unroll
        for (u32 i = 0; i < DOWN; ++i) {
            to.a[i] = view<Fragments>(stage + PanelA::moved(a, 16 * i, 4 * slice));
        }
        if constexpr (TRANSPOSED) {
            const u32 b = B::offset(first_col(thread) + lane % 16, lane / 16);
#pragma unroll
            for (u32 j = 0; j < ACROSS; ++j) {
                to.b[j] = view<Fragments>(panel_b + B::moved(b, 16 * j, 4 * slice));
            }
        } else {
            // No read transposes. So a lane takes adjacent columns, one for each fragment.
            const u32 col = first_col(thread) + lane % 16 * ACROSS;
#pragma unroll
            for (u32 k = 0; k < 8; ++k) {
                const u32 b =
                    B::offset(lane / 16 * 8 + k, col / HELD_PER_CHUNK) + col % HELD_PER_CHUNK * 2;
                const auto row = view<Pack<short, ACROSS>>(panel_b + B::moved(b, 32 * slice, 0));
#pragma unroll
                for (u32 j = 0; j < ACROSS; ++j) {
                    to.b[j].at[k / 4][k % 4] = row.at[j];
                }
            }
        }
    }

    SYMHEAP_INLINE void add(const Slice &slice) {
#pragma unroll
        for (u32 half = 0; half < 2; ++half) {
#pragma unroll
            for (u32 i = 0; i < DOWN; ++i) {
#pragma unroll
                for (u32 j = 0; j < ACROSS; ++j) {
                    sums_[i][j] = multiply(slice.a[i].at[half], slice.b[j].at[half], sums_[i][j]);
                }
            }
        }
    }

    // Writes rows `16 * pass` and on of this thread's band to the band's 16 lines.
    SYMHEAP_INLINE void spill(u32 pass, Line *lines, u32 thread, bool is_transposed) const {
        const u32 lane = thread % WAVE;
#pragma unroll
        for (u32 j = 0; j < ACROSS; ++j) {
            const u32 col = is_transposed ? 16 * j + lane % 16 : lane % 16 * ACROSS + j;
#pragma unroll
            for (u32 row = 0; row < 4; ++row) {
                lines[lane / 16 * 4 + row].at[first_col(thread) + col] = sums_[pass][j][row];
            }
        }
    }

  private:
    SYMHEAP_INLINE static Floats multiply(Shorts a, Shorts b, Floats c) {
        if constexpr (IS_BF16) {
            return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0);
        } else {
            return __builtin_amdgcn_mfma_f32_16x16x16f16(Halves(a), Halves(b), c, 0, 0, 0);
        }
    }

    Floats sums_[DOWN][ACROSS] = {};
};

} // namespace symheap::matmul

#endif
