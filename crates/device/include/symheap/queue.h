// A NIC's send queue, which any threads of a GPU share.
//
// A thread *reserves* a batch of slots, fills them once the NIC is done with their last lap, and
// *publishes* them by their marks. It then sees to it that somebody *scans* the marks. The scanner
// rings for all that is published without a gap, and asks for one completion.
//
// Indexes have 48 bits, of which the NIC sees 16. tests/ibgda/queue.pml is a model of all this.
#ifndef SYMHEAP_QUEUE_H
#define SYMHEAP_QUEUE_H

#include "mlx5.h"

namespace symheap {
namespace detail {

// The most slots of a batch, and those that share a word of marks. A queue has twice as many or more.
constexpr u32 BATCH = 32;
constexpr u32 PAYLOAD_PER_SLOT = 1024;

// What the host has set up for a queue pair.
struct Site {
    mlx5::Work *ring;
    mlx5::Completion *completions;
    u32 *record;
    // Null if a thread of the host watches the record, and rings.
    u64 *bell;
    // Registered memory for each slot, and for a batch that runs on past the last.
    char *payload;
    u32 payload_key;
    u32 number;
    u64 depth;
};

// One thread calls each method.
struct alignas(128) Queue {
    Site site;
    // A word for each BATCH slots. A slot's bit in the low half turns over when it is published.
    // That in the high half is set while its payload holds an answer that has not been taken.
    u64 *marks;

    u64 reserved;
    // The index up to which the NIC is done, above 16 bits that count the completions.
    u64 progress;
    // How many times somebody has wanted all that is reserved to be sent.
    u64 demands;
    // Odd during a scan.
    u64 turn;
    // The scanner's: the demands that have been met, the index of the last doorbell, and their count.
    u64 met;
    u64 rung;
    u64 doorbells;
    // A quiet need only wait for the NIC to be done up to here, unless more is reserved.
    u64 flushed;

    SYMHEAP_INLINE u32 depth() const { return u32(site.depth); }

    SYMHEAP_INLINE mlx5::Pen pen(u64 index) const { return {site.ring, depth(), site.number, index}; }

    SYMHEAP_INLINE char *payload(u64 index) const {
        return site.payload + (u32(index) & (depth() - 1)) * PAYLOAD_PER_SLOT;
    }

    // Says of a batch that no quiet must flush it. A queue that needed no flush then still needs none.
    SYMHEAP_INLINE void needs_no_flush(u64 first, u32 slots) {
        compare_exchange(&flushed, first, first + slots);
    }

    // Whether the NIC is done with all before `end`, but for `slack` slots. After an error it never is.
    SYMHEAP_INLINE bool has_finished(u64 end, u32 slack = 0) {
        for (;;) {
            u64 known = load_acquire(&progress), finished = known >> 16;
            if (finished + slack >= end) {
                return true;
            }
            // A completion vouches for those before it, so the latest is tried first.
            u32 count = u16(load_relaxed(&doorbells) - known), last = 0;
            while (count == 0 || count > depth() || !has_completed(u32(known) + count - 1, last)) {
                if (count == 1) {
                    return false;
                }
                count = 1;
            }
            finished += u16(last + 1 - finished);
            fence_device();
            compare_exchange(&progress, known, finished << 16 | u16(known + count));
        }
    }

    // Whether the NIC is done with all that the first `wanted` demands were for. It is before `end`.
    SYMHEAP_INLINE bool has_settled(u64 wanted, u64 end) {
        u64 sent = load_acquire(&met) >= wanted ? load_relaxed(&rung) : end;
        return has_finished(sent < end ? sent : end);
    }

    // For a batch within the NIC's last lap: whether the answers of that lap have been taken.
    SYMHEAP_INLINE bool is_released(u64 first, u32 slots) const {
        u64 held = load_acquire(mark(first)) >> 32 | load_acquire(mark(first + BATCH)) >> 32 << 32;
        return (held & bits(first, slots)) == 0;
    }

    // After the batch has been filled. If it `holds`, its slots are not reused until its `release`.
    SYMHEAP_INLINE void publish(u64 first, u32 slots, bool holds) {
        u64 all = bits(first, slots);
        fence_device();
        // Its end comes first, so that no scan stops within a batch.
        if (u32 later = u32(all >> 32)) {
            turn_over(first + BATCH, later, holds);
            fence_device();
        }
        turn_over(first, u32(all), holds);
    }

    SYMHEAP_INLINE void release(u64 first, u32 slots) {
        u64 all = bits(first, slots);
        fence_device();
        fetch_add(mark(first), -(all << 32));
        fetch_add(mark(first + BATCH), -(all >> 32 << 32));
    }

    // Returns the first turn whose scan will see what the thread has published. Without a demand,
    // that is sent only with what follows it.
    SYMHEAP_INLINE u64 knock(bool demands_all) {
        if (demands_all) {
            fetch_add(&demands, u64(1));
        }
        fence_device();
        // No mere load: the scanner's exchange must read from it.
        return (fetch_add(&turn, u64(0)) + 1) | 1;
    }

    // Whether that scan has begun, by this thread if need be. Only an earlier scan can delay it.
    SYMHEAP_INLINE bool is_scanned(u64 wanted) {
        u64 found = load_relaxed(&turn);
        if (found + 1 == wanted && compare_exchange(&turn, found, wanted) == found) {
            fence_device();
            scan();
            fence_device();
            fetch_add(&turn, u64(1));
        }
        return found + 1 >= wanted;
    }

    // 0, or a bit above the syndromes of the request that broke the queue.
    SYMHEAP_INLINE u32 complaint() const {
        // All after an error fails too, so it is enough to look at the latest.
        u32 index = u32(load_relaxed(&doorbells)) - 1, found = 0;
#pragma unroll 1
        for (u32 age = 0; age < depth() && tail(index - age).is_error(); ++age) {
            found = 1 << 16 | mlx5::syndromes(site.completions[(index - age) & (depth() - 1)]);
            if (u8(found) != mlx5::FLUSHED) {
                break;
            }
        }
        return found;
    }

  private:
    static SYMHEAP_INLINE u64 bits(u64 first, u32 slots) {
        return ((1ull << slots) - 1) << first % BATCH;
    }

    SYMHEAP_INLINE bool is_odd_lap(u64 index) const { return (u32(index) & depth()) != 0; }

    SYMHEAP_INLINE u64 *mark(u64 index) const { return marks + (u32(index) & (depth() - 1)) / BATCH; }

    SYMHEAP_INLINE void turn_over(u64 index, u64 slots, bool holds) {
        fetch_add(mark(index), (is_odd_lap(index) ? -slots : slots) + (holds ? slots << 32 : 0));
    }

    SYMHEAP_INLINE mlx5::Tail tail(u32 index) const {
        return {load_acquire(&site.completions[index & (depth() - 1)].tail)};
    }

    SYMHEAP_INLINE bool has_completed(u32 completion, u32 &last) const {
        mlx5::Tail found = tail(completion);
        last = found.index();
        return found.is_success(is_odd_lap(completion));
    }

    // While more is being filled, fewer than BATCH slots are left for its scan. Those who fill then
    // wait only for what has been rung.
    SYMHEAP_INLINE void scan() {
        u64 wanted = load_acquire(&demands), start = load_relaxed(&rung), ready = start;
        for (u32 run = BATCH; run != 0; run = ready % BATCH == 0 ? run : 0) {
            u32 published = u32(load_acquire(mark(ready))) ^ (is_odd_lap(ready) ? ~0u : 0u);
            u32 gaps = ~(published >> ready % BATCH);
            run = gaps == 0 ? BATCH : __ffs(int(gaps)) - 1;
            ready += run;
        }
        bool meets = wanted != load_relaxed(&met) && ready == load_relaxed(&reserved);
        if (meets ? ready != start : ready / BATCH != start / BATCH) {
            ring(ready);
        }
        if (meets) {
            store_relaxed(&met, wanted);
        }
    }

    SYMHEAP_INLINE void ring(u64 next) {
        site.ring[u32(next - 1) & (depth() - 1)].ask_for_completion();
        store_relaxed(&rung, next);
        fetch_add(&doorbells, u64(1));
        fence_system();
        store_relaxed(site.record, mlx5::record_word(next));
        if (site.bell != nullptr) {
            fence_system();
            store_relaxed(site.bell, mlx5::bell_word(next, site.number));
        }
    }
};

// When the threads that post a batch go on.
enum class Awaits : u32 {
    // At once. It is sent with a later one.
    COMPANY,
    // At once. It is sent soon.
    NOTHING,
    // When the NIC is done with it.
    COMPLETION,
    // When they have taken what the NIC left in its payload.
    ANSWER,
};

// Posts a batch of up to BATCH slots, whose last request takes one. Each thread runs `fill(first)`,
// and for an answer `take(first)`. While the first waits it asks `endures()`. If that says no, a gap
// may be left, and the queue is of no more use.
template <class Scope, class Fill, class Take, class Endures>
SYMHEAP_INLINE bool submit(Scope, Queue &queue, u32 slots, Awaits awaits, Fill fill, Take take,
                           Endures endures) {
    enum Phase : u32 { RESERVED, PUBLISHED, DONE };
    enum News : u32 { NOT_YET, READY, GIVEN_UP };
    bool is_first = Scope::index() == 0;
    // A thread that is yet to come may post by itself, which must not be behind us.
    Scope::sync();
    u64 first = Scope::share(is_first ? fetch_add(&queue.reserved, u64(slots)) : 0), turn = 0;
    u32 phase = RESERVED;
    auto is_ready = [&] {
        bool needs_room = phase == RESERVED;
        turn = turn != 0 && queue.is_scanned(turn) ? 0 : turn;
        if (turn != 0 || (!needs_room && awaits < Awaits::COMPLETION)) {
            return turn == 0;
        }
        return queue.has_finished(first + slots, needs_room ? queue.depth() : 0) &&
               (!needs_room || queue.is_released(first, slots));
    };
    // All steps are in one loop, so that a warp in lockstep holds nothing while it waits for
    // another. The load, which changes nothing, keeps the compiler from moving the last step out.
    while (load_relaxed(&queue.reserved) <= first || phase != DONE) {
        u32 news = NOT_YET;
        if (is_first) {
            do {
                news = is_ready() ? READY : endures() ? NOT_YET : GIVEN_UP;
            } while (news == NOT_YET && Scope::size() > 1);
        }
        if (phase == RESERVED || awaits >= Awaits::COMPLETION) {
            Scope::order();
        }
        news = u32(Scope::share(news));
        if (news == GIVEN_UP) {
            return false;
        }
        if (news == READY && phase == RESERVED) {
            fill(first);
            Scope::order();
            if (is_first) {
                queue.publish(first, slots, awaits == Awaits::ANSWER);
                turn = queue.knock(awaits != Awaits::COMPANY);
            }
        } else if (news == READY && awaits == Awaits::ANSWER) {
            take(first);
            Scope::order();
            if (is_first) {
                queue.release(first, slots);
            }
        }
        phase += news;
    }
    return true;
}

} // namespace detail
} // namespace symheap

#endif
