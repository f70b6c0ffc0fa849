// How the library's kernels reach the members that their GPU cannot map. Unless they drive the NIC,
// they leave requests in a ring in pinned memory, and a thread of the host posts them to the link.
#ifndef SYMHEAP_RING_H
#define SYMHEAP_RING_H

#include "nic.h"

namespace symheap {
namespace detail {

constexpr u32 RING_SLOTS = 1024;

enum Transfer : u8 { NO_TRANSFER, PUT, GET };
enum Change : u8 { NO_CHANGE, SET };

// A transfer, and then a change to a word of the same member, in one block of far memory. Those on
// one channel take effect in their order. Places are packed keys, or for a NIC addresses, and bytes
// can be added to either.
struct Request {
    u32 member;
    Transfer transfer;
    Change change;
    u16 channel;
    u64 local;
    u64 remote;
    u64 bytes;
    u64 word;
    u64 value;
    // For a NIC: the block's, as in `NicState::scratch_keys`, or 0 if it is the scratch.
    u64 keys;
};

// In its lap `n` round the ring, a slot's turn is `n * PHASES` plus one of these. Only the ring
// of `far.h` has answers.
enum Phase : u32 { FREE, POSTED, ANSWERED, TAKEN, PHASES };

struct alignas(64) Slot {
    u64 turn;
    Request request;
};

// Why work with `ticket` should stop waiting for `member` in call `sequence`, if it should.
SYMHEAP_INLINE Cause reason_to_stop(TeamState *team, u32 member, u64 ticket, u64 sequence) {
    nic::inspect(team);
    if (is_stopped(team, ticket)) {
        return STOPPED;
    }
    u64 failed_at = load_relaxed(&team->failed_at[member]);
    if (failed_at != 0 && failed_at <= sequence) {
        return PEER_FAILED;
    }
    return load_acquire(&team->status->is_gone[member]) != 0 ? PEER_GONE : NONE;
}

// The waits of the library's kernels for the NIC. That for a member which has ended is given up
// without a cause: whoever still needs that member will find that it has gone.
struct NicWait {
    TeamState *team;
    u64 timeout;
    u64 ticket;
    u32 member;
    Cause cause = NONE;
    Patience patience = {};

    SYMHEAP_INLINE bool endures() {
        Cause found = patience.turn(timeout, [&] {
            nic::inspect(team);
            return nic::has_ended(team, member) ? PEER_GONE : is_stopped(team, ticket) ? STOPPED : NONE;
        });
        cause = found == PEER_GONE ? NONE : found;
        return found == NONE;
    }
};

SYMHEAP_INLINE Cause post_to_nic(TeamState *team, u64 timeout, u64 ticket, const Request &request) {
    Queue &queue = team->nic->queue(request.member, request.channel);
    bool moves = request.transfer != NO_TRANSFER && request.bytes != 0;
    u32 slots = moves + (request.change == SET ? nic::slots_of_signal(team) : 0);
    auto fill = [&](u64 first) {
        u64 keys = request.keys != 0 ? request.keys : team->nic->scratch_keys[request.member];
        mlx5::Pen pen = queue.pen(first);
        if (moves) {
            pen.transfer(request.transfer == PUT ? mlx5::WRITE : mlx5::READ,
                         {request.remote, u32(keys)}, {request.local, u32(keys >> 32)},
                         u32(request.bytes));
        }
        if (request.change == SET) {
            nic::signal(pen, team, request.member, {request.word, u32(keys)}, request.value, false);
        }
        queue.needs_no_flush(first, slots);
    };
    NicWait wait = {team, timeout, ticket, request.member};
    if (slots != 0) {
        submit(Thread{}, queue, slots, Awaits::NOTHING, fill, [](u64) {}, [&] { return wait.endures(); });
    }
    return wait.cause;
}

// One thread's request, after all that it has written or has been handed by an `order`. It waits
// only for room. Any cause but NONE may leave a gap, and must fail the team.
SYMHEAP_INLINE Cause post(TeamState *team, u64 timeout, u64 ticket, const Request &request) {
    if (team->has_nic()) {
        return post_to_nic(team, timeout, ticket, request);
    }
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

// One thread's wait until its requests on a channel no longer need this process, which may exit
// once the kernel has ended. The host sees to that for the ring.
SYMHEAP_INLINE Cause settle(TeamState *team, u64 timeout, u64 ticket, u32 member, u32 channel) {
    if (!team->has_nic()) {
        return NONE;
    }
    Queue &queue = team->nic->queue(member, channel);
    NicWait wait = {team, timeout, ticket, member};
    u64 wanted = load_relaxed(&queue.demands), end = load_relaxed(&queue.reserved);
    while (!queue.has_settled(wanted, end) && wait.endures()) {
    }
    return wait.cause;
}

} // namespace detail
} // namespace symheap

#endif
