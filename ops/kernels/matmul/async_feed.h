// Keeps a ring of stages in shared memory filled by `cp.async`, on sm_80 and later.
#ifndef SYMHEAP_MATMUL_ASYNC_FEED_H
#define SYMHEAP_MATMUL_ASYNC_FEED_H

#include "matmul/panel.h"

namespace symheap::matmul {

template <bool TRANSPOSED, u32 SLICES> class Feed {
    static_assert(STAGES >= 2 && SLICES >= 2, "a step's copies are issued before its last slice");
    static_assert(!IS_FP8, "a copy cannot widen");

  public:
    // Returns once the first step can be read.
    SYMHEAP_INLINE Feed(const Segment &segment, char *ring, u32 thread)
        : source_(segment, thread), ring_(ring) {
#pragma unroll 1
        for (u32 stage = 0; stage < STAGES - 1; ++stage) {
            begin_step();
#pragma unroll
            for (u32 slice = 0; slice < SLICES - 1; ++slice) {
                issue(slice);
            }
            commit();
        }
        wait<STAGES - 2>();
    }

    SYMHEAP_INLINE u32 steps() const { return source_.steps; }
    SYMHEAP_INLINE const char *stage() const { return ring_ + reading_; }

    SYMHEAP_INLINE void begin_step() {
        if (step_ >= source_.regular_steps && step_ < source_.steps) {
            source_.template fill<Feed>(ring_ + writing_, step_);
        }
    }

    // Starts a share of a later step's copies. Spread out, they leave the tensor cores no gap.
    SYMHEAP_INLINE void issue(u32 slice) {
        const bool is_regular = step_ < source_.regular_steps;
        issue_share(source_.a, ring_, slice, is_regular);
        issue_share(source_.b, ring_ + PanelA::BYTES, slice, is_regular);
    }

    // Moves on to the next step. The thread has read all it needs of this one.
    SYMHEAP_INLINE void turn() {
        commit();
        wait<STAGES - 2>();
        reading_ += to_next(reading_);
    }

    // Leaves the ring free for another use.
    SYMHEAP_INLINE void finish() { wait<0>(); }

    SYMHEAP_INLINE static void copy(char *to, u64 from) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     :
                     : "r"(u32(__cvta_generic_to_shared(to))), "l"(from)
                     : "memory");
    }

  private:
    SYMHEAP_INLINE static int to_next(u32 stage) {
        return stage == (STAGES - 1) * STAGE_BYTES ? -int(stage) : int(STAGE_BYTES);
    }

    template <class P>
    SYMHEAP_INLINE static void issue_share(const Cursor<P> &cursor, char *panel, u32 slice,
                                           bool is_regular) {
#pragma unroll
        for (u32 i = 0; i < P::COPIES; ++i) {
            if (i * (SLICES - 1) / P::COPIES == slice && is_regular && cursor.has(i)) {
                copy(panel + cursor.offset(i), cursor.address(i));
            }
        }
    }

    SYMHEAP_INLINE void commit() {
        asm volatile("cp.async.commit_group;" ::: "memory");
        const int distance = to_next(writing_);
        source_.a.advance(distance);
        source_.b.advance(distance);
        writing_ += distance;
        ++step_;
    }

    template <u32 PENDING> SYMHEAP_INLINE static void wait() {
        asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
        sync_block();
    }

    Source<TRANSPOSED> source_;
    char *ring_;
    u32 step_ = 0; // the one being copied
    u32 reading_ = 0;
    u32 writing_ = 0;
};

} // namespace symheap::matmul

#endif
