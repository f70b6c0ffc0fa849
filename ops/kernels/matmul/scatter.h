// Each rank gets its rows of the sum of every rank's A × B. In an all-reduce it `SPREADS` them.
//
// Staged, each tile of f32 partials goes straight to a slot of the ranks that own its rows, so it
// travels while the next is multiplied. Pulled, it stays here, and the owners read it as they sum.
// For a far owner it always goes to far memory. In a team that has such, each strip of rows is
// handed over once its tiles are done, and summed once all members have done so.
#ifndef SYMHEAP_MATMUL_SCATTER_H
#define SYMHEAP_MATMUL_SCATTER_H

#include "matmul/spread.h"
#include "matmul/sum.h"
#include "matmul/tile.h"

namespace symheap::matmul {

template <bool SPREADS> class Scatter {
  public:
    struct Shared {
        Tile tile;
        Spread::Shared spread;
    };

    SYMHEAP_INLINE Scatter(const Crew &crew, Shared &shared)
        : crew_(crew), job_(crew.job()), tile_(shared.tile), patch_(shared.spread.patch),
          spread_(crew, shared.spread) {}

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
        const bool is_last =
            !job_.has_far() &&
            crew_.finishes(job_.board->finished, done, 1 + tile_rows() * job_.tile_cols);
        if (is_last) {
            crew_.meet(2);
        }
        u64 *const operands = reinterpret_cast<u64 *>(tile_memory);
        const Summation summation{job_, operands, rows_of(job_.me)};
        const bool has_met = job_.has_far() ? is_first : is_last;
        done = has_met + sum(summation, operands);
        if constexpr (SPREADS) {
            spread_.finish(done, 1 + summation.pieces());
        }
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
        aim(tile_, job_, job_.input, tile_.first_row, 0, job_.depth);
        return true;
    }

    // Where `sender` leaves its partials for `owner`: their rows of one batch after another.
    SYMHEAP_INLINE u64 partials(u32 sender, u32 owner) const {
        const Link link = Link::for_partials(crew_);
        if (link.is_far(sender) || link.is_far(owner)) {
            return link.slot(owner == job_.me ? sender : link.outgoing(owner));
        }
        const u32 holder = job_.is_staged ? owner : sender;
        const u64 row =
            job_.is_staged ? u64(sender) * rows_of(owner) : job_.batches * job_.starts[owner];
        return (holder == job_.me ? job_.partials : crew_.announced(holder)).at(row, 0);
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
        for_each_row([&](u32 row, u32 owner, u32 owned) {
            const u64 to = partials(job_.me, owner) + owned * job_.partials.pitch +
                           u64(tile_.first_col) * sizeof(float);
            direct_row(tile_, job_, row, tile_.first_row + row, to);
        });
        store<true>(sums, tile_, job_);
        if (job_.has_far()) {
            order_block();
            for_each_row([&](u32, u32 owner, u32 owned) {
                Link::for_partials(crew_).hand_over(owner, owned, job_.tile_cols);
            });
        }
        return true;
    }

    // Returns the number of pieces that this block has done.
    SYMHEAP_INLINE u32 sum(const Summation &summation, u64 *operands) const {
        const auto take_piece = [&] {
            const u32 piece = take(job_.board->chores);
            if (piece < summation.pieces()) {
                patch_ = summation.patch(piece);
            }
            return piece < summation.pieces();
        };
        if (!crew_.decide(take_piece) || !crew_.await_meetings(job_.has_far() ? 1 : 2)) {
            return 0;
        }
        for (u32 member = threadIdx.x; member < job_.size; member += THREADS) {
            operands[member] = partials(member, job_.me);
        }
        sync_block();
        u32 done = 0;
        do {
            if (job_.has_far() && !summation.await(crew_, patch_, 0)) {
                break;
            }
            summation.sum(patch_);
            if constexpr (SPREADS) {
                spread_.share();
            }
            ++done;
        } while (crew_.decide(take_piece));
        return done;
    }

    const Crew &crew_;
    const Job &job_;
    Tile &tile_;
    Patch &patch_;
    const Spread spread_;
};

} // namespace symheap::matmul

#endif
