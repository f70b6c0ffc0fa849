// Each rank gets its rows of the sum of every rank's A × B.
//
// Staged, each tile of f32 partials goes straight to a slot of the ranks that own its rows, so it
// travels while the next is multiplied. Pulled, it stays here, and the owners read it as they sum.
#ifndef SYMHEAP_MATMUL_SCATTER_H
#define SYMHEAP_MATMUL_SCATTER_H

#include "matmul/board.h"
#include "matmul/sum.h"
#include "matmul/tile.h"

namespace symheap::matmul {

class Scatter {
  public:
    struct Shared {
        Tile tile;
        u32 ticket;
    };

    SYMHEAP_INLINE Scatter(const Crew &crew, Shared &shared)
        : crew_(crew), job_(crew.job()), tile_(shared.tile), ticket_(shared.ticket) {}

    SYMHEAP_INLINE void run() const {
        // A peer's slots are free once it has started the call.
        const bool is_first = crew_.decide([&] { return take(job_.board->arrivals) == 0; });
        if (is_first && job_.is_staged) {
            crew_.meet(1);
        }
        u32 done = is_first ? 1 : 0;
        while (crew_.decide([&] { return take_tile(); }) && multiply()) {
            ++done;
        }
        order_block();
        const u32 tasks = 1 + tile_rows() * job_.tile_cols;
        if (crew_.decide([&] { return done > 0 && report(job_.board->finished, done) == tasks; })) {
            crew_.meet(2);
        }
        sum();
        crew_.leave(!job_.is_staged);
    }

  private:
    SYMHEAP_INLINE u32 tile_rows() const { return parts(job_.rows, ROWS); }
    SYMHEAP_INLINE u32 rows_of(u32 member) const { return job_.batches * job_.length(member); }

    // This rank's own rows come last, as they need not travel.
    SYMHEAP_INLINE bool take_tile() const {
        const u32 tile_row = place_tile(tile_, job_, take(job_.board->tiles), tile_rows());
        if (tile_row == tile_rows()) {
            return false;
        }
        tile_.first_row = (tile_row + job_.starts[job_.me + 1] / ROWS) % tile_rows() * ROWS;
        tile_.segment.a.extent = least(ROWS, job_.rows - tile_.first_row);
        tile_.bias = 0;
        aim(tile_, job_, job_.input, tile_.first_row, 0, job_.depth);
        return true;
    }

    // Where `sender` leaves its partials for `owner`: their rows of one batch after another.
    SYMHEAP_INLINE u64 partials(u32 sender, u32 owner) const {
        const u32 holder = job_.is_staged ? owner : sender;
        const u64 row =
            job_.is_staged ? u64(sender) * rows_of(owner) : job_.batches * job_.starts[owner];
        return (holder == job_.me ? job_.buffer : crew_.announced(holder)).at(row, 0);
    }

    SYMHEAP_INLINE bool multiply() const {
        Sums sums;
        accumulate(sums, tile_.segment, [turn = 0]() mutable { return turn++ == 0; });
        if (job_.is_staged && !crew_.await_meetings(1)) {
            return false;
        }
        // The barriers in `store` come before these are read.
        const u32 total = job_.starts[job_.size];
        for (u32 row = this_thread(); row < tile_.segment.a.extent; row += THREADS) {
            const u32 batch = (tile_.first_row + row) / total;
            const u32 within = (tile_.first_row + row) % total;
            const u32 owner = job_.owner(within);
            const u32 owned = batch * job_.length(owner) + within - job_.starts[owner];
            tile_.destinations[row] = partials(job_.me, owner) + owned * job_.buffer.pitch +
                                      u64(tile_.first_col) * sizeof(float);
        }
        store<float>(sums, tile_);
        return true;
    }

    SYMHEAP_INLINE void sum() const {
        u64 *const operands = reinterpret_cast<u64 *>(tile_memory);
        const Summation summation{job_, operands, rows_of(job_.me)};
        const auto take_piece = [&] {
            ticket_ = take(job_.board->chores);
            return summation.has(ticket_);
        };
        if (!crew_.decide(take_piece) || !crew_.await_meetings(2)) {
            return;
        }
        for (u32 member = threadIdx.x; member < job_.size; member += THREADS) {
            operands[member] = partials(member, job_.me);
        }
        sync_block();
        do {
            summation.sum(ticket_);
        } while (crew_.decide(take_piece));
    }

    const Crew &crew_;
    const Job &job_;
    Tile &tile_;
    u32 &ticket_;
};

} // namespace symheap::matmul

#endif
