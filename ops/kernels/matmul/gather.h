// C = gather(A) × B.
//
// Pulled, a tile reads its rows of A from their owner, or each owner's columns in turn. Staged,
// the shards are first fetched into the buffer, strip by strip, and a tile starts once its band of
// rows has landed. Row shards lie there member after member, each with all its batches.
#ifndef SYMHEAP_MATMUL_GATHER_H
#define SYMHEAP_MATMUL_GATHER_H

#include "matmul/board.h"
#include "matmul/copy.h"
#include "matmul/tile.h"

namespace symheap::matmul {

// Some rows of a member's shard.
struct Strip {
    u32 member;
    u32 first_row;
    u32 rows;
};

class Gather {
  public:
    struct Shared {
        Tile tile;
        Strip strip;
        RowCopy copy;
    };

    SYMHEAP_INLINE Gather(const Crew &crew, Shared &shared)
        : crew_(crew), job_(crew.job()), tile_(shared.tile), strip_(shared.strip),
          copy_(shared.copy) {}

    SYMHEAP_INLINE void run() const {
        const bool is_fetcher =
            crew_.decide([&] { return take(job_.board->arrivals) < job_.fetchers; });
        offer();
        while (is_fetcher && fetch()) {
        }
        while (crew_.decide([&] { return take_tile(); }) && multiply()) {
        }
        while (job_.gathered.address != 0 && keep()) {
        }
        crew_.leave(true);
    }

  private:
    SYMHEAP_INLINE u32 rows_of(u32 member) const {
        return job_.is_by_rows ? job_.batches * job_.length(member) : job_.rows;
    }
    SYMHEAP_INLINE u32 cols_of(u32 member) const {
        return job_.is_by_rows ? job_.depth : job_.length(member);
    }
    SYMHEAP_INLINE u32 first_row_of(u32 member) const {
        return job_.is_by_rows ? job_.batches * job_.starts[member] : 0;
    }
    SYMHEAP_INLINE u32 first_col_of(u32 member) const {
        return job_.is_by_rows ? 0 : job_.starts[member];
    }
    SYMHEAP_INLINE Matrix slot_of(u32 member) const {
        return job_.buffer.from(first_row_of(member), first_col_of(member));
    }
    SYMHEAP_INLINE Matrix shard_of(u32 member) const {
        return member == job_.me ? job_.input : crew_.announced(member);
    }
    SYMHEAP_INLINE u32 own_strips() const { return parts(rows_of(job_.me), job_.strip_rows); }

    SYMHEAP_INLINE void set_strip(u32 member, u32 index, u32 height) const {
        const u32 first_row = least(index * height, rows_of(member));
        strip_ = {member, first_row, least(height, rows_of(member) - first_row)};
    }

    // Cuts the shards into strips of `height` rows, from this rank's on, and finds the `index`th.
    SYMHEAP_INLINE bool find_strip(u32 index, u32 height) const {
        for (u32 turn = 0; turn < job_.size; ++turn) {
            const u32 strips = parts(rows_of(job_.after_me(turn)), height);
            if (index < strips) {
                set_strip(job_.after_me(turn), index, height);
                return true;
            }
            index -= strips;
        }
        return false;
    }

    // Peer after peer, or in rounds of a strip from each. A short shard's last ones are empty.
    SYMHEAP_INLINE bool find_strip_to_fetch(u32 index) const {
        if (job_.rounds == 0) {
            return find_strip(own_strips() + index, job_.strip_rows);
        }
        const u32 peers = job_.size - 1;
        set_strip(job_.after_me(1 + index % peers), index / peers, job_.strip_rows);
        return index / peers < job_.rounds;
    }

    SYMHEAP_INLINE void plan_copy(Matrix from, Matrix to) const {
        copy_ = {from, to, strip_.first_row, strip_.rows, cols_of(strip_.member), 0, 0, 0};
    }

    // Copies this rank's shard to where peers can read it. Whoever ends that meets them.
    SYMHEAP_INLINE void offer() const {
        const u32 strips = job_.offer.address == 0 ? 0 : own_strips();
        const u32 tasks = strips == 0 ? 1 : strips;
        const auto take_strip = [&] {
            const u32 index = take(job_.board->offers);
            copy_.rows = 0;
            if (index < strips && find_strip(index, job_.strip_rows)) {
                plan_copy(job_.input, job_.offer);
            }
            return index < tasks;
        };
        const auto was_last = [&] {
            if (strips > 0 && job_.is_staged) {
                mark_landed();
            }
            return report(job_.board->finished, 1) == tasks;
        };
        while (crew_.decide(take_strip)) {
            if (strips > 0) {
                copy_rows(copy_);
                order_block();
            }
            if (crew_.decide(was_last)) {
                crew_.meet(1);
            }
        }
    }

    // Brings the next strip of a peer into the buffer, if there is one.
    SYMHEAP_INLINE bool fetch() const {
        const bool has_strip = crew_.await_meetings(1) && crew_.decide([&] {
            const bool found = find_strip_to_fetch(take(job_.board->fetches));
            if (found) {
                plan_copy(crew_.announced(strip_.member), slot_of(strip_.member));
            }
            return found;
        });
        if (has_strip) {
            copy_rows(copy_);
            fence_device();
            crew_.lead([&] { mark_landed(); });
        }
        return has_strip;
    }

    // A band's flag counts its rows; with shards along K, each row once for each member.
    SYMHEAP_INLINE void mark_landed() const {
        u32 row = first_row_of(strip_.member) + strip_.first_row;
        for (u32 left = strip_.rows; left > 0;) {
            const u32 rows = least(left, job_.band_rows - row % job_.band_rows);
            report(job_.board->landed[row / job_.band_rows], rows);
            row += rows;
            left -= rows;
        }
    }

    SYMHEAP_INLINE bool has_landed(u32 row) const {
        const u32 band = row / job_.band_rows;
        const u32 rows = least(job_.band_rows, job_.rows - band * job_.band_rows);
        return peek(job_.board->landed[band]) == (job_.is_by_rows ? rows : rows * job_.size);
    }

    // Fetches rather than idles, so it needs no fetcher to be running.
    SYMHEAP_INLINE bool await_band(u32 row) const {
        for (bool can_help = true;; can_help = fetch()) {
            if (!crew_.await([&] { return has_landed(row) || (can_help && crew_.has_met(1)); })) {
                return false;
            } else if (crew_.decide([&] { return has_landed(row); })) {
                fence_device();
                return true;
            }
        }
    }

    // Rows of tiles start with this rank's own, which wait for nobody.
    SYMHEAP_INLINE bool take_tile() const {
        const bool is_per_member = job_.is_by_rows && !job_.is_staged;
        u32 tile_rows = is_per_member ? 0 : parts(job_.rows, ROWS);
        for (u32 member = 0; is_per_member && member < job_.size; ++member) {
            tile_rows += parts(rows_of(member), ROWS);
        }
        const u32 tile_row = place_tile(tile_, job_, take(job_.board->tiles), tile_rows);
        if (tile_row == tile_rows) {
            return false;
        } else if (is_per_member) {
            find_strip(tile_row, ROWS);
            tile_.member = strip_.member;
            tile_.first_row = first_row_of(strip_.member) + strip_.first_row;
            tile_.segment.a.extent = strip_.rows;
        } else {
            tile_.member = job_.me;
            tile_.first_row = (tile_row + parts(first_row_of(job_.me), ROWS)) % tile_rows * ROWS;
            tile_.segment.a.extent = least(ROWS, job_.rows - tile_.first_row);
        }
        return true;
    }

    SYMHEAP_INLINE u32 output_row(u32 row) const {
        if (!job_.is_by_rows || job_.batches == 1) {
            return row;
        }
        const u32 member = job_.owner(row / job_.batches);
        const u32 within = row - first_row_of(member);
        const u32 length = job_.length(member);
        return within / length * job_.starts[job_.size] + job_.starts[member] + within % length;
    }

    // Along K, each member's columns follow in turn. False after the last.
    SYMHEAP_INLINE bool aim_at_next() const {
        const u32 turn = tile_.turn++;
        if (turn == (job_.is_staged || job_.is_by_rows ? 1 : job_.size)) {
            return false;
        } else if (job_.is_staged) {
            aim(tile_, job_, job_.buffer, tile_.first_row, 0, job_.depth);
        } else {
            const u32 member = job_.is_by_rows ? tile_.member : job_.after_me(turn);
            aim(tile_, job_, shard_of(member), tile_.first_row - first_row_of(member),
                first_col_of(member), cols_of(member));
        }
        return true;
    }

    SYMHEAP_INLINE bool multiply() const {
        const bool is_own = job_.is_by_rows && tile_.member == job_.me;
        if (job_.is_staged ? !await_band(tile_.first_row) : !is_own && !crew_.await_meetings(1)) {
            return false;
        }
        Sums sums;
        accumulate(sums, tile_.segment,
                   [&] { return crew_.decide([&] { return aim_at_next(); }); });
        // The barriers in `store` come before these are read.
        for (u32 row = this_thread(); row < tile_.segment.a.extent; row += THREADS) {
            const Matrix output = job_.products[tile_.product].output;
            tile_.destinations[row] = output.at(output_row(tile_.first_row + row), tile_.first_col);
        }
        store<Element>(sums, tile_);
        return true;
    }

    // Copies the next strip to the gathered A. This fills the time that the last tiles take.
    SYMHEAP_INLINE bool keep() const {
        if (!crew_.decide([&] { return find_strip(take(job_.board->chores), job_.strip_rows); }) ||
            !crew_.await_meetings(1)) {
            return false;
        }
        const u32 member = strip_.member;
        // Every strip has been taken by a fetcher or a tile, and lands unaided.
        const auto is_there = [&] {
            const u32 row = first_row_of(member) + strip_.first_row;
            return !job_.is_staged || (has_landed(row) && has_landed(row + strip_.rows - 1));
        };
        if (!crew_.await(is_there)) {
            return false;
        }
        fence_device();
        crew_.lead([&] {
            const u32 first_row = job_.is_by_rows ? job_.starts[member] : 0;
            plan_copy(job_.is_staged ? slot_of(member) : shard_of(member),
                      job_.gathered.from(first_row, first_col_of(member)));
            if (job_.is_by_rows && job_.batches > 1) {
                copy_.run = job_.length(member);
                copy_.gap = job_.starts[job_.size] - copy_.run;
            }
        });
        copy_rows(copy_);
        return true;
    }

    const Crew &crew_;
    const Job &job_;
    Tile &tile_;
    Strip &strip_;
    RowCopy &copy_;
};

} // namespace symheap::matmul

#endif
