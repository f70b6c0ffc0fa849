// How a kernel reaches the members that its GPU cannot map: it leaves requests in a ring in pinned
// memory, and a thread of the host posts them to the link, in the order of their slots.
#ifndef SYMHEAP_RING_H
#define SYMHEAP_RING_H

#include "state.h"

namespace symheap {
namespace detail {

constexpr u32 RING_SLOTS = 1024;

enum Transfer : u8 { NO_TRANSFER, PUT, GET };
enum Change : u8 { NO_CHANGE, SET };

// A transfer, and then a change to a word of the same member. Places are packed keys, to which
// bytes can be added.
struct Request {
    u32 member;
    Transfer transfer;
    Change change;
    u16 unused;
    u64 local;
    u64 remote;
    u64 bytes;
    u64 word;
    u64 value;
    u64 spare;
};

// In its lap `n` round the ring, a slot's turn is `n * PHASES` plus one of these. Only the ring
// of `far.h` has answers.
enum Phase : u32 { FREE, POSTED, ANSWERED, TAKEN, PHASES };

struct alignas(64) Slot {
    u64 turn;
    Request request;
};

// One thread's request, after all that it has written or has been handed by an `order`. It waits
// only while the ring is full. Any cause but NONE leaves a gap in the ring, and must fail the team.
SYMHEAP_INLINE Cause post(TeamState *team, u64 timeout, const Request &request) {
    u64 index = fetch_add(&team->requests, u64(1)), lap = index / RING_SLOTS * PHASES;
    Slot *slot = team->ring + index % RING_SLOTS;
    // Filled within the loop, so that a warp in lockstep holds no slot while it waits for another.
    auto has_posted = [&] {
        if (load_acquire(&slot->turn) != lap + FREE) {
            return false;
        }
        slot->request = request;
        store_release(&slot->turn, lap + POSTED);
        return true;
    };
    return spin(timeout, has_posted,
                [&] { return load_relaxed(&team->has_failed) != 0 ? STOPPED : NONE; });
}

} // namespace detail
} // namespace symheap

#endif
