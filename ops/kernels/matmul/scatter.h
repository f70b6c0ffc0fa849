// Each rank gets its rows of the sum of every rank's A × B.
//
// Staged, each tile of f32 partials goes straight to a slot of the ranks that own its rows, so it
// travels while the next is multiplied. Pulled, it stays here, and the owners read it as they sum.
// For a far owner it always goes to far memory. In a team that has such, each strip of rows is
// handed over once its tiles are done, and summed once all members have done so.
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
        if (is_first && meets_first()) {
            crew_.meet(1);
        }
        u32 done = is_first ? 1 : 0;
        while (crew_.decide([&] { return take_tile(); }) && multiply()) {
            ++done;
        }
        order_block();
        const u32 tasks = 1 + tile_rows() * job_.tile_cols;
        if (!job_.has_far() &&
            crew_.decide([&] { return done > 0 && report(job_.board->finished, done) == tasks; })) {
            crew_.meet(2);
        }
        sum();
        crew_.leave(!job_.is_staged || job_.has_far());
    }

  private:
    SYMHEAP_INLINE bool meets_first() const { return job_.is_staged || job_.has_far(); }
    SYMHEAP_INLINE u32 tile_rows() const { return parts(job_.rows, ROWS); }
    SYMHEAP_INLINE u32 rows_of(u32 member) const { return job_.batches * job_.length(member); }

    // This rank's own rows come last, as they need not travel; or else the next domain's first.
    SYMHEAP_INLINE bool take_tile() const {
        const u32 tile_row = place_tile(tile_, job_, take(job_.board->tiles), tile_rows());
        if (tile_row == tile_rows()) {
            return false;
        }
        const u32 first_owner = job_.has_far() ? job_.order[job_.near] : job_.me + 1;
        tile_.first_row = (tile_row + job_.starts[first_owner] / ROWS) % tile_rows() * ROWS;
        tile_.segment.a.extent = least(ROWS, job_.rows - tile_.first_row);
        tile_.bias = 0;
        aim(tile_, job_, job_.input, tile_.first_row, 0, job_.depth);
        return true;
    }

    // Where `sender` leaves its partials for `owner`: their rows of one batch after another.
    SYMHEAP_INLINE u64 partials(u32 sender, u32 owner) const {
        if (const Link link(crew_); link.is_far(sender) || link.is_far(owner)) {
            return link.slot(owner == job_.me ? sender : link.outgoing(owner));
        }
        const u32 holder = job_.is_staged ? owner : sender;
        const u64 row =
            job_.is_staged ? u64(sender) * rows_of(owner) : job_.batches * job_.starts[owner];
        return (holder == job_.me ? job_.buffer : crew_.announced(holder)).at(row, 0);
    }

    // Each thread takes some of the tile's rows: `visit` gets one, its owner and its place there.
    template <class Visit> SYMHEAP_INLINE void for_each_row(Visit visit) const {
        const u32 total = job_.starts[job_.size];
        for (u32 row = this_thread(); row < tile_.segment.a.extent; row += THREADS) {
            const u32 batch = (tile_.first_row + row) / total;
            const u32 within = (tile_.first_row + row) % total;
            const u32 owner = job_.owner(within);
            visit(row, owner, batch * job_.length(owner) + within - job_.starts[owner]);
        }
    }

    SYMHEAP_INLINE bool multiply() const {
        Sums sums;
        accumulate(sums, tile_.segment, [turn = 0]() mutable { return turn++ == 0; });
        if (meets_first() && !crew_.await_meetings(1)) {
            return false;
        }
        // The barriers in `store` come before these are read.
        for_each_row([&](u32 row, u32 owner, u32 owned) {
            tile_.destinations[row] = partials(job_.me, owner) + owned * job_.buffer.pitch +
                                      u64(tile_.first_col) * sizeof(float);
        });
        store<float>(sums, tile_);
        if (job_.has_far()) {
            order_block();
            for_each_row([&](u32, u32 owner, u32 owned) {
                Link(crew_).hand_over(owner, owned, job_.tile_cols);
            });
        }
        return true;
    }

    SYMHEAP_INLINE void sum() const {
        u64 *const operands = reinterpret_cast<u64 *>(tile_memory);
        const Summation summation{job_, operands, rows_of(job_.me)};
        const auto take_piece = [&] {
            ticket_ = take(job_.board->chores);
            return summation.has(ticket_);
        };
        if (!crew_.decide(take_piece) || !crew_.await_meetings(job_.has_far() ? 1 : 2)) {
            return;
        }
        for (u32 member = threadIdx.x; member < job_.size; member += THREADS) {
            operands[member] = partials(member, job_.me);
        }
        sync_block();
        do {
            if (job_.has_far() && !summation.await(crew_, ticket_, 0)) {
                return;
            }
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
