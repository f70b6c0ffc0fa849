// Gives every member this rank's shard of C, patch by patch as they are finished.
//
// Staged, a patch is put into the buffer of each near member. Pulled, it goes into ours, for them
// to read. After a meeting each copies the others' shards to its output, which no peer ever writes.
// A strip leaves for the far members as soon as its last patch is done.
#ifndef SYMHEAP_MATMUL_SPREAD_H
#define SYMHEAP_MATMUL_SPREAD_H

#include "matmul/courier.h"

namespace symheap::matmul {

class Spread : Courier {
  public:
    // The meeting that follows all patches.
    static constexpr u32 MEETING = 3;

    struct Shared {
        Patch patch;
        Strip strip;
        RowCopy copy;
    };

    SYMHEAP_INLINE Spread(const Crew &crew, Shared &shared)
        : Courier(crew, shared.strip, shared.copy), patch_(shared.patch) {}

    SYMHEAP_INLINE u32 own_rows() const { return rows_of(job_.me); }

    // Where a row of our shard is in the output.
    SYMHEAP_INLINE u64 own_output(u32 row, u32 col) const {
        const u32 first_col = first_col_of(job_.me) + job_.in_elements(col);
        return job_.gathered.at(row_in_order(job_.me, row), first_col);
    }

    // Passes on the shared patch, which this block has written to the output. Follows a meeting.
    SYMHEAP_INLINE void share() const {
        order_block();
#pragma unroll 1
        for (u32 is_far = job_.near == 1; is_far <= job_.has_far(); ++is_far) {
            crew_.lead([&] { plan_share(is_far ? far_slot_of(job_.me) : slot_of(job_.me)); });
            copy_rows(copy_, 0, 1, Targets{*this, job_.is_staged && !is_far});
        }
        if (job_.has_far()) {
            order_block();
            for (u32 row = this_thread(); row < patch_.rows; row += THREADS) {
                hand_over(patch_.first_row + row);
            }
        }
    }

    // Ends a kernel that has that many `tasks`, of which this block has `done` some. One of them
    // must be the kernel's last meeting so far.
    SYMHEAP_INLINE void finish(u32 done, u32 tasks) const {
        if (crew_.finishes(job_.board->spread, done, tasks)) {
            crew_.meet(MEETING);
        }
        if (crew_.await_meetings(1)) {
            deliver([&] { return crew_.await_meetings(MEETING); });
        }
    }

    // Copies the other members' shards to the output. The near ones' are there after `await_near`.
    template <class Await> SYMHEAP_INLINE void deliver(Await await_near) const {
        const auto take_near_strip = [&] {
            return find_strip(own_strips() + take(job_.board->fetches), job_.near);
        };
        for (bool is_far = job_.has_far();;) {
            is_far = is_far && collect(false, true);
            if (!is_far && !(crew_.decide(take_near_strip) && await_near())) {
                return;
            }
            crew_.lead([&] {
                Matrix from = slot_of(strip_.member);
                from.address += is_far || job_.is_staged ? 0 : distance_to(strip_.member);
                plan_copy_in_order(from, job_.gathered);
            });
            copy_rows(copy_);
        }
    }

  private:
    // Our own memory, or else the same place of each near peer.
    struct Targets {
        const Spread &spread;
        bool are_peers;

        SYMHEAP_INLINE u32 count() const { return are_peers ? spread.job_.near - 1 : 1; }
        SYMHEAP_INLINE u64 distance(u32 index) const {
            return are_peers ? spread.distance_to(spread.job_.order[1 + index]) : 0;
        }
    };

    // From our workspace to a near member's.
    SYMHEAP_INLINE u64 distance_to(u32 member) const {
        return crew_.announced(member).address - job_.partials.address;
    }

    SYMHEAP_INLINE void plan_share(Matrix slot) const {
        const Matrix from = {own_output(0, patch_.first_col), job_.gathered.pitch};
        const Matrix to = slot.from(0, job_.in_elements(patch_.first_col));
        copy_ = {from, to, patch_.first_row, patch_.rows, job_.in_elements(patch_.cols)};
        copy_.has_gaps_from = plan_gaps(job_.me);
    }

    SYMHEAP_INLINE void hand_over(u32 row) const {
        const u32 rows = link_.count_row(job_.me, row, own_rows(), patch_.across);
#pragma unroll 1
        for (u32 domain = 1; rows > 0 && domain < link_.routes().domains; ++domain) {
            send_to(domain, row / job_.link.strip_rows, rows);
        }
    }

    const Patch &patch_;
};

} // namespace symheap::matmul

#endif
