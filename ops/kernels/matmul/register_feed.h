// Keeps one stage in shared memory, and the next on its way into registers.
#ifndef SYMHEAP_MATMUL_REGISTER_FEED_H
#define SYMHEAP_MATMUL_REGISTER_FEED_H

#include "matmul/panel.h"

namespace symheap::matmul {

template <bool TRANSPOSED, u32 SLICES> class Feed {
    static_assert(STAGES == 1, "registers are the second stage");

  public:
    // Returns once the first step can be read.
    SYMHEAP_INLINE Feed(const Segment &segment, char *stage, u32 thread)
        : source_(segment, thread), stage_(stage) {
        fetch();
        land();
    }

    SYMHEAP_INLINE u32 steps() const { return source_.steps; }
    SYMHEAP_INLINE const char *stage() const { return stage_; }
    SYMHEAP_INLINE void begin_step() {}
    SYMHEAP_INLINE void issue(u32) {}

    // Moves on to the next step. The thread has read all it needs of this one.
    SYMHEAP_INLINE void turn() {
        sync_block();
        land();
    }

    // Leaves the stage free for another use.
    SYMHEAP_INLINE void finish() { sync_block(); }

    SYMHEAP_INLINE static void copy(char *to, u64 from) {
        *reinterpret_cast<Chunk *>(to) = read<Chunk>(from);
    }

  private:
    template <class P>
    SYMHEAP_INLINE static void fetch(Cursor<P> &cursor, Fetched (&held)[P::COPIES]) {
#pragma unroll
        for (u32 i = 0; i < P::COPIES; ++i) {
            if (cursor.has(i)) {
                held[i] = read<Fetched>(cursor.address(i));
            }
        }
        cursor.advance(0);
    }

    template <class P>
    SYMHEAP_INLINE static void land(const Cursor<P> &cursor, const Fetched (&held)[P::COPIES],
                                    char *panel, bool is_e5m2) {
#pragma unroll
        for (u32 i = 0; i < P::COPIES; ++i) {
            *reinterpret_cast<Chunk *>(panel + cursor.offset(i)) = widen_chunk(held[i], is_e5m2);
        }
    }

    SYMHEAP_INLINE void fetch() {
        if (step_ < source_.regular_steps) {
            fetch(source_.a, a_);
            fetch(source_.b, b_);
        }
    }

    SYMHEAP_INLINE void land() {
        if (step_ < source_.regular_steps) {
            land(source_.a, a_, stage_, source_.segment.a.is_e5m2);
            land(source_.b, b_, stage_ + PanelA::BYTES, source_.segment.b.is_e5m2);
        } else if (step_ < source_.steps) {
            source_.template fill<Feed>(stage_, step_);
        }
        sync_block();
        ++step_;
        fetch();
    }

    Source<TRANSPOSED> source_;
    char *stage_;
    u32 step_ = 0; // the one in registers
    Fetched a_[PanelA::COPIES] = {};
    Fetched b_[PanelB<TRANSPOSED>::COPIES] = {};
};

} // namespace symheap::matmul

#endif
