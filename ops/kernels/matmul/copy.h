// Copies rows of any pitch and alignment, 16 bytes at a time where both sides allow it.
#ifndef SYMHEAP_MATMUL_COPY_H
#define SYMHEAP_MATMUL_COPY_H

#include "matmul/job.h"

namespace symheap::matmul {

// The places that a copy writes, each at some distance from `RowCopy::to` that keeps its alignment.
struct OneTarget {
    SYMHEAP_INLINE u32 count() const { return 1; }
    SYMHEAP_INLINE u64 distance(u32) const { return 0; }
};

// Copies `count` units of each row, from column `col` on, as one of `blocks` blocks.
template <class Unit, class Targets>
SYMHEAP_INLINE void copy_units(const RowCopy &copy, u32 col, u32 count, u32 block, u32 blocks,
                               const Targets &targets) {
    // A peer's memory is microseconds away. Single elements are rare, and costly to compile.
    constexpr u32 LOADS_IN_FLIGHT = sizeof(Unit) == CHUNK ? 8 : 4;
    // Rows are padded to a power of two, so that finding a unit takes no division.
    u32 shift = 0;
    while (u64(1) << shift < count) {
        ++shift;
    }
    const u64 cells = count == 0 ? 0 : u64(copy.rows) << shift;
    const u64 mask = (u64(1) << shift) - 1;
    constexpr u64 SPAN = THREADS * LOADS_IN_FLIGHT;
#pragma unroll 1
    for (u64 first = block * SPAN + this_thread(); first < cells; first += blocks * SPAN) {
        Unit held[LOADS_IN_FLIGHT] = {};
#pragma unroll
        for (u32 i = 0; i < LOADS_IN_FLIGHT; ++i) {
            const u64 cell = first + i * THREADS;
            if (cell < cells && (cell & mask) < count) {
                u32 row = copy.first_row + u32(cell >> shift);
                if (copy.has_gaps_from) {
                    row += row / copy.run * copy.gap;
                }
                held[i] = read<Unit>(copy.from.at(row, col) + (cell & mask) * sizeof(Unit));
            }
        }
#pragma unroll 1
        for (u32 target = 0; target < targets.count(); ++target) {
            const Matrix to = {copy.to.address + targets.distance(target), copy.to.pitch};
#pragma unroll
            for (u32 i = 0; i < LOADS_IN_FLIGHT; ++i) {
                const u64 cell = first + i * THREADS;
                if (cell < cells && (cell & mask) < count) {
                    u32 row = copy.first_row + u32(cell >> shift);
                    if (copy.has_gaps_to) {
                        row += row / copy.run * copy.gap;
                    }
                    write<Unit>(to.at(row, col) + (cell & mask) * sizeof(Unit), held[i]);
                }
            }
        }
    }
}

// By value: in shared memory, the plan would be read anew after every write.
template <class Targets = OneTarget>
SYMHEAP_INLINE void copy_rows(const RowCopy copy, u32 block = 0, u32 blocks = 1,
                              const Targets &targets = {}) {
    const u64 all_bits = copy.from.address | copy.from.pitch | copy.to.address | copy.to.pitch;
    const u32 chunks = all_bits % CHUNK == 0 ? copy.cols / PER_CHUNK : 0;
    const u32 rest = copy.cols - chunks * PER_CHUNK;
    copy_units<Chunk>(copy, 0, chunks, block, blocks, targets);
    copy_units<Element>(copy, chunks * PER_CHUNK, rest, block, blocks, targets);
}

} // namespace symheap::matmul

#endif
