// C = gather(A) × B.
//
// Pulled, a tile reads its rows of A from their owner, or each owner's columns in turn. Staged,
// the shards are first fetched into the buffer, strip by strip, and a tile starts once its band of
// rows has landed. The strips of far members always land so.
#ifndef SYMHEAP_MATMUL_GATHER_H
#define SYMHEAP_MATMUL_GATHER_H

#include "matmul/courier.h"
#include "matmul/tile.h"

namespace symheap::matmul {

class Gather : Shards {
  public:
    struct Shared {
        Tile tile;
        Strip strip;
        RowCopy copy;
    };

    SYMHEAP_INLINE Gather(const Crew &crew, Shared &shared)
        : Shards(crew, shared.strip, shared.copy), tile_(shared.tile) {}

    SYMHEAP_INLINE void run() const {
        const bool is_fetcher =
            crew_.decide([&] { return take(job_.board->arrivals) < job_.fetchers; });
        offer();
        if (is_fetcher && crew_.await_meetings(1)) {
            bring_shards();
        }
        while (crew_.decide([&] { return take_tile(); }) && multiply()) {
        }
        while (job_.gathered.address != 0 && keep()) {
        }
        crew_.leave(true);
    }

  private:
    SYMHEAP_INLINE bool lands(u32 member) const {
        return job_.is_staged || Link::for_shards(crew_).is_far(member);
    }
    SYMHEAP_INLINE Matrix shard_of(u32 member) const {
        return lands(member)       ? slot_of(member)
               : member == job_.me ? job_.input
                                   : crew_.announced(member);
    }

    // Peer after peer, or in rounds of a strip from each. A short shard's last ones are empty.
    SYMHEAP_INLINE bool find_strip_to_fetch(u32 index) const {
        if (job_.rounds == 0) {
            return find_strip(own_strips() + index, job_.near);
        }
        const u32 peers = job_.near - 1;
        set_strip(job_.order[1 + index % peers], index / peers, job_.strip_rows);
        return index / peers < job_.rounds;
    }

    // Copies this rank's shard to where peers can read it. Whoever ends that meets them.
    SYMHEAP_INLINE void offer() const {
        const u32 strips = job_.offer.address == 0 ? 0 : own_strips();
        const u32 tasks = strips == 0 ? 1 : strips;
        const auto take_strip = [&] {
            const u32 index = take(job_.board->offers);
            copy_.rows = 0;
            if (index < strips && find_strip(index, 1)) {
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

    // Only fetchers wait for the link. A block with a tile in hand would keep that waiting too.
    SYMHEAP_INLINE void bring_shards() const {
        const Courier courier(crew_, strip_, copy_);
        while (job_.has_far() && courier.send()) {
        }
        while (job_.is_staged && fetch()) {
        }
        while (job_.has_far() && courier.collect(false)) {
            crew_.lead([&] { mark_landed(); });
        }
    }

    // Brings the next strip of a near peer into the buffer, if there is one.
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
        const u32 band = row / job_.band_rows, first = band * job_.band_rows;
        const u32 rows = least(job_.band_rows, job_.rows - first);
        u32 due = !job_.is_staged ? 0 : job_.is_by_rows ? rows : rows * job_.size;
        for (u32 turn = job_.near; !job_.is_staged && turn < job_.size; ++turn) {
            const u32 start = first_row_of(job_.order[turn]);
            const u32 end = start + rows_of(job_.order[turn]);
            due += least(first + rows, end) - least(first + rows, start);
            due -= least(first, end) - least(first, start);
        }
        return peek(job_.board->landed[band]) == due;
    }

    // No more than a band's rows.
    SYMHEAP_INLINE bool have_landed(u32 first, u32 rows) const {
        return has_landed(first) && has_landed(first + rows - 1);
    }

    // Fetches rather than idles.
    SYMHEAP_INLINE bool await_rows() const {
        const auto are_there = [&] { return have_landed(tile_.first_row, tile_.segment.a.extent); };
        for (bool can_help = job_.is_staged;; can_help = fetch()) {
            if (!crew_.await([&] { return are_there() || (can_help && crew_.has_met(1)); })) {
                return false;
            } else if (crew_.decide(are_there)) {
                fence_device();
                return true;
            }
        }
    }

    // The rows of tiles that start in a member's rows. A pulled tile has one owner.
    SYMHEAP_INLINE u32 tile_rows_of(u32 member) const {
        const u32 first = job_.is_staged ? first_row_of(member) : 0;
        return parts(first + rows_of(member), ROWS) - parts(first, ROWS);
    }

    // Sets the member of the `index`th row of tiles, and returns which of its rows that is. Our own
    // wait for nobody, and come first. The far members' come last, in rounds as their strips do.
    SYMHEAP_INLINE u32 find_tile_row(u32 index) const {
        for (u32 turn = 0; turn < job_.near; ++turn) {
            tile_.member = job_.order[turn];
            if (index < tile_rows_of(tile_.member)) {
                return index;
            }
            index -= tile_rows_of(tile_.member);
        }
        for (u32 round = 0, end;; round = end) {
            // The same members have rows in every round until `end`.
            u32 members = 0;
            end = ~0u;
            for (u32 turn = job_.near; turn < job_.size; ++turn) {
                if (const u32 count = tile_rows_of(job_.order[turn]); count > round) {
                    ++members;
                    end = least(end, count);
                }
            }
            if (index / members < end - round) {
                for (u32 turn = job_.near, left = index % members + 1; left > 0; ++turn) {
                    tile_.member = job_.order[turn];
                    left -= tile_rows_of(tile_.member) > round;
                }
                return round + index / members;
            }
            index -= members * (end - round);
        }
    }

    SYMHEAP_INLINE bool take_tile() const {
        const bool is_per_member = job_.is_by_rows && !job_.is_staged;
        u32 tile_rows = is_per_member ? 0 : parts(job_.rows, ROWS);
        for (u32 member = 0; is_per_member && member < job_.size; ++member) {
            tile_rows += tile_rows_of(member);
        }
        const u32 index = place_tile(tile_, job_, take(job_.board->tiles), tile_rows);
        if (index == tile_rows) {
            return false;
        }
        // Along K, all rows count as ours.
        const u32 row = find_tile_row(index) * ROWS;
        const u32 first = first_row_of(tile_.member);
        const u32 end = is_per_member ? first + rows_of(tile_.member) : job_.rows;
        tile_.first_row = (is_per_member ? first : parts(first, ROWS) * ROWS) + row;
        tile_.segment.a.extent = least(ROWS, end - tile_.first_row);
        return true;
    }

    SYMHEAP_INLINE u32 output_row(u32 row) const {
        if (!job_.is_by_rows || job_.batches == 1) {
            return row;
        }
        const u32 member = job_.owner(row / job_.batches);
        return row_in_order(member, row - first_row_of(member));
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
        const bool needs_landing = lands(tile_.member) || (job_.has_far() && !job_.is_by_rows);
        if ((!job_.is_staged && !is_own && !crew_.await_meetings(1)) ||
            (needs_landing && !await_rows())) {
            return false;
        }
        Sums sums;
        accumulate(sums, tile_.segment,
                   [&] { return crew_.decide([&] { return aim_at_next(); }); });
        for (u32 row = this_thread(); row < tile_.segment.a.extent; row += THREADS) {
            const u32 of_a = output_row(tile_.first_row + row);
            const Matrix output = job_.products[tile_.product].output;
            direct_row(tile_, job_, row, of_a, output.at(of_a, job_.in_elements(tile_.first_col)));
        }
        store<false>(sums, tile_, job_);
        return true;
    }

    // Copies the next strip to the gathered A. This fills the time that the last tiles take.
    SYMHEAP_INLINE bool keep() const {
        if (!crew_.decide([&] { return find_strip(take(job_.board->chores), job_.size); }) ||
            !crew_.await_meetings(1)) {
            return false;
        }
        const u32 member = strip_.member;
        // A fetcher has started, and ends only when all strips have been taken.
        const auto is_there = [&] {
            return !lands(member) ||
                   have_landed(first_row_of(member) + strip_.first_row, strip_.rows);
        };
        if (!crew_.await(is_there)) {
            return false;
        }
        fence_device();
        crew_.lead([&] { plan_copy_in_order(shard_of(member), job_.gathered); });
        copy_rows(copy_);
        return true;
    }

    Tile &tile_;
};

} // namespace symheap::matmul

#endif
