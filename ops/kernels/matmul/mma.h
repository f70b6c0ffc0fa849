// NVIDIA's tensor cores: `mma.sync` of 16 × 8 × 16, fed by `ldmatrix`.
#ifndef SYMHEAP_MATMUL_MMA_H
#define SYMHEAP_MATMUL_MMA_H

#include "matmul/panel.h"

namespace symheap::matmul {

class Sums {
    static constexpr u32 WARP = 32;
    static constexpr u32 WARP_COLS = COLS / (THREADS / WARP / BANDS);
    static constexpr u32 DOWN = BAND_ROWS / 16;
    static constexpr u32 ACROSS = WARP_COLS / 8;

  public:
    static constexpr u32 SLICES = DEPTH / 16;
    static constexpr bool READS_AHEAD = true;

    struct Slice {
        u32 a[DOWN][4];
        u32 b[ACROSS / 2][4];
    };

    SYMHEAP_INLINE static u32 first_row(u32 thread) { return thread / WARP % BANDS * BAND_ROWS; }
    SYMHEAP_INLINE static u32 first_col(u32 thread) { return thread / WARP / BANDS * WARP_COLS; }

    // Each group of eight lanes names the lines of one 8 × 8 matrix.
    template <bool TRANSPOSED>
    SYMHEAP_INLINE static void load(Slice &to, const char *stage, u32 slice, u32 thread) {
        using B = PanelB<TRANSPOSED>;
        const u32 lane = thread % WARP;
        const u32 panel_a = u32(__cvta_generic_to_shared(stage));
        const u32 panel_b = panel_a + PanelA::BYTES;
        const u32 a = PanelA::offset(first_row(thread) + lane % 16, lane / 16);
        const u32 b = TRANSPOSED
                          ? B::offset(first_col(thread) + lane / 16 * 8 + lane % 8, lane / 8 % 2)
                          : B::offset(lane % 16, first_col(thread) / 8 + lane / 16);
#pragma unroll
        for (u32 i = 0; i < DOWN; ++i) {
            load_matrices(to.a[i], panel_a + PanelA::moved(a, 16 * i, 2 * slice));
        }
#pragma unroll
        for (u32 j = 0; j < ACROSS / 2; ++j) {
            if constexpr (TRANSPOSED) {
                load_matrices(to.b[j], panel_b + B::moved(b, 16 * j, 2 * slice));
            } else {
                load_transposed(to.b[j], panel_b + B::moved(b, 16 * slice, 2 * j));
            }
        }
    }

    // Snakes through the fragments, so that successive instructions share an operand.
    SYMHEAP_INLINE void add(const Slice &slice) {
#pragma unroll
        for (u32 j = 0; j < ACROSS; ++j) {
#pragma unroll
            for (u32 n = 0; n < DOWN; ++n) {
                const u32 i = j % 2 == 0 ? n : DOWN - 1 - n;
                const u32(&b)[4] = slice.b[j / 2];
                multiply(sums_[i][j], slice.a[i], b[j % 2 * 2], b[j % 2 * 2 + 1]);
            }
        }
    }

    // Writes rows `16 * pass` and on of this thread's band to the band's 16 lines.
    SYMHEAP_INLINE void spill(u32 pass, Line *lines, u32 thread, bool) const {
        const u32 lane = thread % WARP;
#pragma unroll
        for (u32 j = 0; j < ACROSS; ++j) {
#pragma unroll
            for (u32 half = 0; half < 2; ++half) {
                float *const to =
                    &lines[8 * half + lane / 4].at[first_col(thread) + 8 * j + lane % 4 * 2];
                const float *const from = &sums_[pass][j][2 * half];
                *reinterpret_cast<Pack<float, 2> *>(to) = {{from[0], from[1]}};
            }
        }
    }

  private:
    SYMHEAP_INLINE static void load_matrices(u32 (&to)[4], u32 address) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address)
                     : "memory");
    }

    SYMHEAP_INLINE static void load_transposed(u32 (&to)[4], u32 address) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address)
                     : "memory");
    }

    SYMHEAP_INLINE static void multiply(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
        if constexpr (IS_BF16) {
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                         "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                         : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                         : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
        } else {
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                         "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                         : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                         : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
        }
    }

    float sums_[DOWN][ACROSS][4] = {};
};

} // namespace symheap::matmul

#endif
