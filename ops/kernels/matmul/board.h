// How the blocks of one kernel share out its work.
//
// A block's number means nothing: work goes by tickets, so a block waits only for work that a
// running block has taken, or for a peer. Any number of resident blocks, in any order, will finish.
#ifndef SYMHEAP_MATMUL_BOARD_H
#define SYMHEAP_MATMUL_BOARD_H

#include "lane.h"
#include "matmul/job.h"

namespace symheap::matmul {

constexpr u32 MOST_BANDS = SYMHEAP_MOST_BANDS;

// At the start of the workspace. Its counters are zero between calls, so a graph can be replayed.
struct Board {
    u32 arrivals;
    u32 departures;
    u32 tiles;
    u32 chores;
    // The rest last for the whole call.
    u32 offers;
    u32 fetches;
    u32 sends;
    u32 collections;
    u32 finished;
    u32 spread;
    u32 meetings;
    // The number of the call's first meeting, which is the same on all members. It is not cleared.
    u64 stamp;
    Matrix announced[MOST_MEMBERS];
    u32 landed[MOST_BANDS];
};

static_assert(sizeof(Board) <= SYMHEAP_BOARD_BYTES, "the host leaves too little room");

SYMHEAP_INLINE u32 take(u32 &tickets) { return fetch_add(&tickets, 1); }

// Hands over what was written before, and returns the new count.
SYMHEAP_INLINE u32 report(u32 &count, u32 done) { return fetch_add_device(&count, done) + done; }

SYMHEAP_INLINE u32 peek(const u32 &count) { return load_acquire_device(&count); }

// All threads of a block call each method from `lead` on, and get the same answer.
class Crew {
  public:
    SYMHEAP_INLINE Crew(const Call &call, const Job &job) : call_(call), job_(job) {}

    SYMHEAP_INLINE const Call &call() const { return call_; }
    SYMHEAP_INLINE const Job &job() const { return job_; }

    // What a member has offered. Valid after a meeting.
    SYMHEAP_INLINE Matrix announced(u32 member) const { return job_.board->announced[member]; }

    SYMHEAP_INLINE bool has_met(u32 meetings) const {
        return peek(job_.board->meetings) >= meetings;
    }

    // One thread runs `step`, once all have come. They go on when it has.
    template <class Step> SYMHEAP_INLINE void lead(Step step) const {
        sync_block();
        if (threadIdx.x == 0) {
            step();
        }
        sync_block();
    }

    template <class Question> SYMHEAP_INLINE bool decide(Question question) const {
        lead([&] { verdict() = question(); });
        return verdict();
    }

    SYMHEAP_INLINE bool is_well() const {
        return decide([&] { return load_relaxed(&call_.team->has_failed) == 0; });
    }

    // False if the team has failed.
    template <class IsReady> SYMHEAP_INLINE bool await(IsReady is_ready) const {
        return decide([&] { return wait_locally(call_, is_ready); });
    }

    // Counts the tasks that this block has `done`. True for the one that finishes all `tasks`.
    SYMHEAP_INLINE bool finishes(u32 &count, u32 done, u32 tasks) const {
        order_block();
        return decide([&] { return done > 0 && report(count, done) == tasks; });
    }

    // Meets the team for the whole kernel, which has then had that many `meetings`.
    SYMHEAP_INLINE void meet(u32 meetings) const {
        Board &board = *job_.board;
        const bool has_met =
            detail::meet(call_, job_.announcement, [&](u32 member, const u64 *words) {
                board.announced[member] = {u64(announced_address(call_, member, words[0])),
                                           words[1]};
            });
        if (has_met && threadIdx.x == 0) {
            if (meetings == 1) {
                board.stamp = load_relaxed(&call_.team->sequence);
            }
            store_release_device(&board.meetings, meetings);
        }
    }

    // Once this returns true, the block sees what the peers wrote before that meeting.
    SYMHEAP_INLINE bool await_meetings(u32 meetings) const {
        if (seen_ < meetings && await([&] { return has_met(meetings); })) {
            fence_system();
            seen_ = meetings;
        }
        return seen_ >= meetings;
    }

    // The last block to leave clears the board. If peers' memory was read, it first meets them
    // again: they may then change it, and we learn that none had given up and done so earlier.
    // That also shows that a link has delivered all.
    SYMHEAP_INLINE void leave(bool has_read_peers) const {
        Board &board = *job_.board;
        if (!decide([&] { return report(board.departures, 1) == gridDim.x; })) {
            return;
        }
        if (job_.is_last) {
            if (has_read_peers && job_.size > 1) {
                meet(0);
            }
            for (u32 band = threadIdx.x; band < parts(job_.rows, job_.band_rows); band += THREADS) {
                board.landed[band] = 0;
            }
        }
        if (threadIdx.x == 0) {
            board.arrivals = board.departures = board.tiles = board.chores = 0;
            if (job_.is_last) {
                board.offers = board.fetches = board.finished = board.meetings = 0;
                board.sends = board.collections = board.spread = 0;
            }
        }
    }

  private:
    SYMHEAP_INLINE static bool &verdict() {
        __shared__ bool verdict;
        return verdict;
    }

    const Call &call_;
    const Job &job_;
    mutable u32 seen_ = 0;
};

// Nothing that is read from shared memory stays in a register across a barrier. What is worked out
// from parameters does, for the whole kernel, and the main loop has no register to spare.
SYMHEAP_INLINE Crew crew_in_shared_memory(const Call &call, const Job &job) {
    __shared__ Call shared_call;
    __shared__ Job shared_job;
    if (threadIdx.x == 0) {
        shared_call = call;
    }
    for (u32 word = threadIdx.x; word < sizeof(Job) / sizeof(u32); word += THREADS) {
        reinterpret_cast<u32 *>(&shared_job)[word] = reinterpret_cast<const u32 *>(&job)[word];
    }
    sync_block();
    return {shared_call, shared_job};
}

} // namespace symheap::matmul

#endif
