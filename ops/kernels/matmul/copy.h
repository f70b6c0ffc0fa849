// Copies rows of any pitch and alignment, 16 bytes at a time where both sides allow it.
#ifndef SYMHEAP_MATMUL_COPY_H
#define SYMHEAP_MATMUL_COPY_H

#include "matmul/job.h"

namespace symheap::matmul {

// A peer's memory is microseconds away, so each thread keeps this many loads in flight.
constexpr u32 LOADS_IN_FLIGHT = 8;

// Copies `count` units of each row, from column `col` on, as one of `blocks` blocks.
template <class Unit>
SYMHEAP_INLINE void copy_units(const RowCopy &copy, u32 col, u32 count, u32 block, u32 blocks) {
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
                if (copy.gap != 0 && copy.both_have_gaps) {
                    row += row / copy.run * copy.gap;
                }
                held[i] = read<Unit>(copy.from.at(row, col) + (cell & mask) * sizeof(Unit));
            }
        }
#pragma unroll
        for (u32 i = 0; i < LOADS_IN_FLIGHT; ++i) {
            const u64 cell = first + i * THREADS;
            if (cell < cells && (cell & mask) < count) {
                u32 row = copy.first_row + u32(cell >> shift);
                if (copy.gap != 0) {
                    row += row / copy.run * copy.gap;
                }
                write<Unit>(copy.to.at(row, col) + (cell & mask) * sizeof(Unit), held[i]);
            }
        }
    }
}

SYMHEAP_INLINE void copy_rows(const RowCopy &copy, u32 block = 0, u32 blocks = 1) {
    const u64 all_bits = copy.from.address | copy.from.pitch | copy.to.address | copy.to.pitch;
    const u32 chunks = all_bits % CHUNK == 0 ? copy.cols / PER_CHUNK : 0;
    copy_units<Chunk>(copy, 0, chunks, block, blocks);
    copy_units<Element>(copy, chunks * PER_CHUNK, copy.cols - chunks * PER_CHUNK, block, blocks);
}

} // namespace symheap::matmul

#endif
