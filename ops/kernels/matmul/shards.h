// Where each member's shard lies, and how it is cut into strips.
#ifndef SYMHEAP_MATMUL_SHARDS_H
#define SYMHEAP_MATMUL_SHARDS_H

#include "matmul/board.h"

namespace symheap::matmul {

// Some rows of a member's shard.
struct Strip {
    u32 member;
    u32 first_row;
    u32 rows;
};

// In the buffer, row shards lie member after member, each with all its batches.
class Shards {
  protected:
    SYMHEAP_INLINE Shards(const Crew &crew, Strip &strip, RowCopy &copy)
        : crew_(crew), job_(crew.job()), strip_(strip), copy_(copy) {}

    SYMHEAP_INLINE u32 rows_of(u32 member) const {
        return job_.is_by_rows ? job_.batches * job_.length(member) : job_.rows;
    }
    SYMHEAP_INLINE u32 cols_of(u32 member) const {
        return job_.is_by_rows ? job_.cols : job_.length(member);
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

    SYMHEAP_INLINE void set_strip(u32 member, u32 index, u32 height) const {
        const u32 first_row = least(index * height, rows_of(member));
        strip_ = {member, first_row, least(height, rows_of(member) - first_row)};
    }

    SYMHEAP_INLINE u32 own_strips() const { return parts(rows_of(job_.me), job_.strip_rows); }

    // Cuts the shards of the first `turns` members in the order into strips, and finds the
    // `index`th.
    SYMHEAP_INLINE bool find_strip(u32 index, u32 turns) const {
        for (u32 turn = 0; turn < turns; ++turn) {
            const u32 strips = parts(rows_of(job_.order[turn]), job_.strip_rows);
            if (index < strips) {
                set_strip(job_.order[turn], index, job_.strip_rows);
                return true;
            }
            index -= strips;
        }
        return false;
    }

    SYMHEAP_INLINE void plan_copy(Matrix from, Matrix to) const {
        copy_ = {from, to, strip_.first_row, strip_.rows, cols_of(strip_.member)};
    }

    // The same, into a matrix that has all rows in their order.
    SYMHEAP_INLINE void plan_copy_in_order(Matrix from, Matrix whole) const {
        const u32 member = strip_.member;
        const u32 first_row = job_.is_by_rows ? job_.starts[member] : 0;
        plan_copy(from, whole.from(first_row, first_col_of(member)));
        copy_.has_gaps_to = plan_gaps(member);
    }

    // Whether other members' rows lie between the batches of `member`'s, when all are in order.
    SYMHEAP_INLINE bool plan_gaps(u32 member) const {
        copy_.run = job_.length(member);
        copy_.gap = job_.starts[job_.size] - copy_.run;
        return job_.is_by_rows && job_.batches > 1;
    }

    // Where a row of `member`'s shard is among all, in their order.
    SYMHEAP_INLINE u32 row_in_order(u32 member, u32 row) const {
        if (!job_.is_by_rows) {
            return row;
        }
        const u32 length = job_.length(member);
        return row / length * job_.starts[job_.size] + job_.starts[member] + row % length;
    }

    const Crew &crew_;
    const Job &job_;
    Strip &strip_;
    RowCopy &copy_;
};

} // namespace symheap::matmul

#endif
