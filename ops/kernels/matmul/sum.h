// Sums the members' f32 partials as the fixed tree, and makes outputs of the sums.
#ifndef SYMHEAP_MATMUL_SUM_H
#define SYMHEAP_MATMUL_SUM_H

#include "matmul/link.h"
#include "matmul/output.h"
#include "tree.h"

namespace symheap::matmul {

// Works on the job's first product. Each operand has `rows` rows at the pitch of the partials,
// which pads them to whole cells. A piece is a part of one row, or else some whole rows.
struct Summation {
    static constexpr u32 CELLS_PER_THREAD = 2;
    static constexpr u32 PER_PIECE = CELLS_PER_THREAD * THREADS * PER_CELL;

    const Job &job;
    const u64 *operands;
    u32 rows;

    SYMHEAP_INLINE u32 cols() const { return job.products[0].cols; }
    SYMHEAP_INLINE u32 across() const { return parts(cols(), PER_PIECE); }
    SYMHEAP_INLINE u32 height() const {
        return across() == 1 ? PER_PIECE / PER_CELL / parts(cols(), PER_CELL) : 1;
    }
    SYMHEAP_INLINE u32 pieces() const { return parts(rows, height()) * across(); }

    SYMHEAP_INLINE Patch patch(u32 piece) const {
        const u32 row = piece / across() * height(), col = piece % across() * PER_PIECE;
        return {row, least(height(), rows - row), col, least(PER_PIECE, cols() - col), across()};
    }

    // Waits until the members from `first_turn` on in the order have handed over the patch's rows.
    SYMHEAP_INLINE bool await(const Crew &crew, const Patch &patch, u32 first_turn) const {
        if (const u32 turn = first_turn + this_thread(); turn < job.size) {
            const u32 height = job.partials_link.strip_rows, member = job.order[turn];
            const u32 last = (patch.first_row + patch.rows - 1) / height;
            u32 round = patch.first_row / height;
            while (round <= last && Link::for_partials(crew).await(member, member, round)) {
                ++round;
            }
        }
        const bool is_well = crew.is_well();
        fence_system();
        return is_well;
    }

    SYMHEAP_INLINE void sum(const Patch &patch) const {
        const u32 cells = parts(patch.cols, PER_CELL);
#pragma unroll 1
        for (u32 cell = this_thread(); cell < patch.rows * cells; cell += THREADS) {
            sum_cell(patch.first_row + cell / cells, patch.first_col + cell % cells * PER_CELL);
        }
    }

    SYMHEAP_INLINE void sum_cell(u32 row, u32 col) const {
        const Product &product = job.products[0];
        const u64 offset = row * job.partials.pitch + u64(col) * sizeof(float);
        const Cell sums = fold_tree<Cell>(
            job.size, [&](u32 member) { return read<Cell>(operands[member] + offset); },
            [](const Cell &cell) { return cell; },
            [](Cell left, const Cell &right) {
#pragma unroll
                for (u32 i = 0; i < PER_CELL; ++i) {
                    left.at[i] += right.at[i];
                }
                return left;
            });
        const u32 count = product.cols - col;
        finish(job, product, product.output.at(row, job.in_elements(col)), sums,
               read_bias(job, product, col, count), count);
    }
};

} // namespace symheap::matmul

#endif
