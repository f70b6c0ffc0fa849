// Tensor-core instructions, each done once for its warp. The layouts are those of the PTX ISA
// ("Matrix Fragments for mma.m16n8k16", "ldmatrix") and of AMD's matrix instruction calculator.
#include <cmath>
#include <cstring>

#include "scheduler.h"

namespace fibers {
namespace {

void require_whole(const Warp& warp, u32 size, const char* name) {
    if (warp.size != size) {
        fault(KernelFault::broken_rule, "%s needs %u lanes, and this warp has %u", name, size,
              warp.size);
    }
    self().scheduler->note_progress();
}

float from_bits(u32 bits) {
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

// Free of branches, so that loops over it vectorise.
template <Element element>
float widen(u16 bits) {
    if constexpr (element == Element::bf16) return from_bits(u32(bits) << 16);
    const u32 magnitude = bits & 0x7fff;
    const u32 exponent = magnitude >> 10;
    constexpr u32 rebias = (127 - 15) << 23;
    // A subnormal is made normal by a leading one, which is then taken off again.
    const u32 is_subnormal = -u32(exponent == 0), is_special = -u32(exponent == 31);
    const float value =
        from_bits((magnitude << 13) + rebias + (is_special & rebias) + (is_subnormal & 1 << 23)) -
        from_bits(is_subnormal & (rebias + (1 << 23)));
    return std::copysign(value, from_bits(u32(bits) << 16));
}

template <Element element, int rows, int columns>
void widen(const u16 (&from)[rows][columns], float (&to)[rows][columns]) {
    for (int r = 0; r < rows; ++r) {
        for (int c = 0; c < columns; ++c) to[r][c] = widen<element>(from[r][c]);
    }
}

template <int m, int n, int k>
void multiply_add(const float (&a)[m][k], const float (&b)[k][n], float (&c)[m][n]) {
    for (int inner = 0; inner < k; ++inner) {
        for (int i = 0; i < m; ++i) {
#pragma GCC unroll 1
            for (int j = 0; j < n; ++j) c[i][j] = std::fma(a[i][inner], b[inner][j], c[i][j]);
        }
    }
}

template <Element element, int m, int n, int k>
void multiply_add(const u16 (&a)[m][k], const u16 (&b)[k][n], float (&c)[m][n]) {
    float wide_a[m][k], wide_b[k][n];
    widen<element>(a, wide_a);
    widen<element>(b, wide_b);
    multiply_add(wide_a, wide_b, c);
}

template <Element element>
void warp_mma(const Warp& warp, u64) {
    require_whole(warp, 32, "mma");
    u16 a[16][16], b[16][8];
    float c[16][8];
    for (u32 lane = 0; lane < 32; ++lane) {
        const auto& mine = warp.operands<MmaFragments>(lane);
        const u32 group = lane / 4, pair = lane % 4 * 2;
        for (u32 r = 0; r < 4; ++r) {
            std::memcpy(&a[group + r % 2 * 8][pair + r / 2 * 8], &mine.a[r], 4);
        }
        for (u32 r = 0; r < 2; ++r) {
            b[pair + r * 8][group] = mine.b[r];
            b[pair + r * 8 + 1][group] = mine.b[r] >> 16;
            std::memcpy(&c[group + r * 8][pair], &mine.c[r * 2], 8);
        }
    }
    multiply_add<element>(a, b, c);
    for (u32 lane = 0; lane < 32; ++lane) {
        auto& mine = warp.operands<MmaFragments>(lane);
        for (u32 r = 0; r < 2; ++r) {
            std::memcpy(&mine.c[r * 2], &c[lane / 4 + r * 8][lane % 4 * 2], 8);
        }
    }
}

// The 64 lanes are groups of `side`. A lane holds a row of A and a column of B and C, and its
// group says which part of them.
template <int side, Element element>
void warp_mfma(const Warp& warp, u64) {
    require_whole(warp, 64, "MFMA");
    constexpr int groups = 64 / side;
    const auto each_of_c = [&](auto action) {
        for (int lane = 0; lane < 64; ++lane) {
            auto& mine = warp.operands<MfmaFragments>(lane);
            for (int r = 0; r < side / groups; ++r) {
                action(mine.c[r], (r / 4 * groups + lane / side) * 4 + r % 4, lane % side);
            }
        }
    };
    float c[side][side];
    each_of_c([&](float held, int i, int j) { c[i][j] = held; });
    if constexpr (element == Element::f32) {
        float a[side][groups], b[groups][side];
        for (int lane = 0; lane < 64; ++lane) {
            const auto& mine = warp.operands<MfmaFragments>(lane);
            a[lane % side][lane / side] = from_bits(mine.a);
            b[lane / side][lane % side] = from_bits(mine.b);
        }
        multiply_add(a, b, c);
    } else {
        u16 a[side][groups * 4], b[groups * 4][side];
        for (int lane = 0; lane < 64; ++lane) {
            const auto& mine = warp.operands<MfmaFragments>(lane);
            std::memcpy(&a[lane % side][lane / side * 4], &mine.a, 8);
            for (int e = 0; e < 4; ++e) b[lane / side * 4 + e][lane % side] = mine.b >> 16 * e;
        }
        multiply_add<element>(a, b, c);
    }
    each_of_c([&](float& held, int i, int j) { held = c[i][j]; });
}

struct MatrixLoad {
    u32* registers;
    u64 row_offset;
    u32 count;
    bool transposed;
};

void warp_load_matrices(const Warp& warp, u64) {
    require_whole(warp, 32, "ldmatrix");
    const MatrixLoad& shape = warp.operands<MatrixLoad>(0);
    for (u32 matrix = 0; matrix < shape.count; ++matrix) {
        u16 rows[8][8];
        for (u32 r = 0; r < 8; ++r) {
            const u64 offset = warp.operands<MatrixLoad>(matrix * 8 + r).row_offset;
            std::memcpy(rows[r], shared_pointer(offset, sizeof rows[r]), sizeof rows[r]);
        }
        for (u32 lane = 0; lane < 32; ++lane) {
            const u32 group = lane / 4, pair = lane % 4 * 2;
            warp.operands<MatrixLoad>(lane).registers[matrix] =
                shape.transposed ? rows[pair][group] | u32(rows[pair + 1][group]) << 16
                                 : rows[group][pair] | u32(rows[group][pair + 1]) << 16;
        }
    }
}

template <int side>
auto mfma_for(Element element) {
    return element == Element::f16    ? warp_mfma<side, Element::f16>
           : element == Element::bf16 ? warp_mfma<side, Element::bf16>
                                      : warp_mfma<side, Element::f32>;
}

}  // namespace

void load_matrices(u32* registers, u32 count, bool transposed, u64 row_offset, int line) {
    MatrixLoad mine{registers, row_offset, count, transposed};
    self().scheduler->meet({"ldmatrix", line, all_lanes}, &mine, warp_load_matrices);
}

void mma_m16n8k16(Element element, MmaFragments& fragments, int line) {
    self().scheduler->meet(
        {"mma", line, all_lanes}, &fragments,
        element == Element::f16 ? warp_mma<Element::f16> : warp_mma<Element::bf16>);
}

void mfma(u32 side, Element element, MfmaFragments& fragments, int line) {
    self().scheduler->meet({"MFMA", line, all_lanes}, &fragments,
                           side == 16 ? mfma_for<16>(element) : mfma_for<32>(element));
}

}  // namespace fibers
