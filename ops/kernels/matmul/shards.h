// Where each member's shard of A lies, and how it is cut into strips.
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

    SYMHEAP_INLINE void set_strip(u32 member, u32 index, u32 height) const {
        const u32 first_row = least(index * height, rows_of(member));
        strip_ = {member, first_row, least(height, rows_of(member) - first_row)};
    }

    SYMHEAP_INLINE void plan_copy(Matrix from, Matrix to) const {
        copy_ = {from, to, strip_.first_row, strip_.rows, cols_of(strip_.member), 0, 0, 0};
    }

    // The same, into a matrix that has the rows of A in their order.
    SYMHEAP_INLINE void plan_copy_in_order(Matrix from, Matrix whole) const {
        const u32 member = strip_.member;
        const u32 first_row = job_.is_by_rows ? job_.starts[member] : 0;
        plan_copy(from, whole.from(first_row, first_col_of(member)));
        if (job_.is_by_rows && job_.batches > 1) {
            copy_.run = job_.length(member);
            copy_.gap = job_.starts[job_.size] - copy_.run;
        }
    }

    const Crew &crew_;
    const Job &job_;
    Strip &strip_;
    RowCopy &copy_;
};

} // namespace symheap::matmul

#endif
