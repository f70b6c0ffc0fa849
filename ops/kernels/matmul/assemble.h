// Each rank's A × B is a shard of C, and all get all of C. A tile travels while the next is
// multiplied.
#ifndef SYMHEAP_MATMUL_ASSEMBLE_H
#define SYMHEAP_MATMUL_ASSEMBLE_H

#include "matmul/spread.h"
#include "matmul/tile.h"

namespace symheap::matmul {

class Assemble {
  public:
    struct Shared {
        Tile tile;
        Spread::Shared spread;
    };

    SYMHEAP_INLINE Assemble(const Crew &crew, Shared &shared)
        : crew_(crew), job_(crew.job()), tile_(shared.tile), patch_(shared.spread.patch),
          spread_(crew, shared.spread) {}

    SYMHEAP_INLINE void run() const {
        // A peer's buffer is free once it has started the call.
        const bool is_first = crew_.decide([&] { return take(job_.board->arrivals) == 0; });
        if (is_first) {
            crew_.meet(1);
        }
        u32 done = is_first ? 1 : 0;
        while (crew_.decide([&] { return take_tile(); }) && multiply()) {
            ++done;
        }
        spread_.finish(done, 1 + tile_rows() * job_.tile_cols);
        crew_.leave(!job_.is_staged || job_.has_far());
    }

  private:
    SYMHEAP_INLINE u32 tile_rows() const { return parts(spread_.own_rows(), ROWS); }

    SYMHEAP_INLINE bool take_tile() const {
        const u32 tile_row = place_tile(tile_, job_, take(job_.board->tiles), tile_rows());
        if (tile_row == tile_rows()) {
            return false;
        }
        const u32 first_row = tile_row * ROWS, rows = least(ROWS, spread_.own_rows() - first_row);
        patch_ = {first_row, rows, tile_.first_col, tile_.segment.b.extent, job_.tile_cols};
        tile_.segment.a.extent = rows;
        aim(tile_, job_, job_.input, first_row, 0, job_.depth);
        return true;
    }

    SYMHEAP_INLINE bool multiply() const {
        Sums sums;
        accumulate(sums, tile_.segment, [turn = 0]() mutable { return turn++ == 0; });
        for (u32 row = this_thread(); row < patch_.rows; row += THREADS) {
            const u32 own = patch_.first_row + row;
            direct_row(tile_, job_, row, own, spread_.own_output(own, patch_.first_col));
        }
        store<false>(sums, tile_, job_);
        if (!crew_.await_meetings(1)) {
            return false;
        }
        spread_.share();
        return true;
    }

    const Crew &crew_;
    const Job &job_;
    Tile &tile_;
    Patch &patch_;
    const Spread spread_;
};

} // namespace symheap::matmul

#endif
