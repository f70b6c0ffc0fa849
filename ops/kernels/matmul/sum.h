// Sums the members' f32 partials as the fixed tree, adds the bias, and rounds once.
#ifndef SYMHEAP_MATMUL_SUM_H
#define SYMHEAP_MATMUL_SUM_H

#include "matmul/link.h"
#include "matmul/output.h"
#include "tree.h"

namespace symheap::matmul {

// Works on the job's first product. Each operand has `rows` rows at the pitch of the buffer, which
// pads them to whole cells.
struct Summation {
    // A cell becomes one chunk of the output, and a thread has this many in each piece.
    using Cell = Pack<float, PER_CHUNK>;
    static constexpr u32 CELLS_PER_THREAD = 2;

    const Job &job;
    const u64 *operands;
    u32 rows;

    SYMHEAP_INLINE u32 cells_per_row() const { return parts(job.products[0].cols, PER_CHUNK); }
    SYMHEAP_INLINE u64 cells() const { return u64(rows) * cells_per_row(); }

    SYMHEAP_INLINE bool has(u32 piece) const {
        return u64(piece) * CELLS_PER_THREAD * THREADS < cells();
    }

    // Waits until the members from `first_turn` on in the order have handed over the piece's rows.
    SYMHEAP_INLINE bool await(const Crew &crew, u32 piece, u32 first_turn) const {
        if (const u32 turn = first_turn + this_thread(); turn < job.size) {
            const u64 first = u64(piece) * CELLS_PER_THREAD * THREADS;
            const u32 last_row = u32((first + CELLS_PER_THREAD * THREADS - 1) / cells_per_row());
            const u32 height = job.link.strip_rows, member = job.order[turn];
            const u32 last = least(last_row, rows - 1) / height;
            u32 round = u32(first / cells_per_row()) / height;
            while (round <= last && Link(crew).await(member, member, round)) {
                ++round;
            }
        }
        const bool is_well = crew.is_well();
        fence_system();
        return is_well;
    }

    SYMHEAP_INLINE void sum(u32 piece) const {
#pragma unroll 1
        for (u32 i = 0; i < CELLS_PER_THREAD; ++i) {
            const u64 cell = (u64(piece) * CELLS_PER_THREAD + i) * THREADS + threadIdx.x;
            if (cell < cells()) {
                const u32 row = u32(cell / cells_per_row());
                sum_cell(row, u32(cell - u64(row) * cells_per_row()) * PER_CHUNK);
            }
        }
    }

    SYMHEAP_INLINE void sum_cell(u32 row, u32 col) const {
        const Product &product = job.products[0];
        const u64 offset = row * job.buffer.pitch + u64(col) * sizeof(float);
        const Cell sums = fold_tree<Cell>(
            job.size, [&](u32 member) { return read<Cell>(operands[member] + offset); },
            [](const Cell &cell) { return cell; },
            [](Cell left, const Cell &right) {
#pragma unroll
                for (u32 i = 0; i < PER_CHUNK; ++i) {
                    left.at[i] += right.at[i];
                }
                return left;
            });
        const u32 count = product.cols - col;
        write_sums<Element>(product.output.at(row, col), sums,
                            read_bias<PER_CHUNK>(product.bias, col, count), count);
    }
};

} // namespace symheap::matmul

#endif
