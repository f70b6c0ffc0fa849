// One-sided operations towards *far* members, which only a link reaches, through threads of the hosts.
//
// They go through a ring in pinned memory, with payloads in far memory. It is not the ring of the
// collectives, which would then wait behind operations that need the target's driver.
#ifndef SYMHEAP_FAR_H
#define SYMHEAP_FAR_H

#include "copy.h"
#include "ring.h"
#include "view.h"

namespace symheap {
namespace detail {

// Each slot has this much payload. An access takes adjacent slots, and is posted in the first.
constexpr u64 SLOT_BYTES = 2048;
constexpr u64 MOST_PAYLOAD = 64 * SLOT_BYTES;

// `Access::local`, for rows that are packed in the payload.
constexpr u64 IN_PAYLOAD = ~0ull;

// A transfer of rows, and then an update of a word of the same member. Places are packed keys.
struct Access {
    u32 member;
    Transfer transfer;
    Update update;
    u8 word_bytes;
    u8 slots;
    u64 local;
    u64 remote;
    u64 pitch;
    u64 row_bytes;
    u64 rows;
    u64 word;
    u64 value;
    u64 expected;
};

// The turn of the access at `index` is `index * PHASES` plus its phase.
struct AccessSlot {
    u64 turn;
    u64 answer;
    Access access;
};

struct AccessRing {
    // The host writes these: how many slots are free again, and whom the next is waiting for.
    u64 retired;
    u64 awaited;
    AccessSlot slots[RING_SLOTS];
};

namespace far {

// One load in flight for each thread. More would cost kernels registers, even on the mapped path.
template <class Element, class Scope>
SYMHEAP_INLINE void copy_payload(Scope, char *to, const char *from, u64 bytes) {
    copy<Element, 1>(to, from, bytes, Scope::index(), Scope::size());
}

// What follows a put.
struct Signal {
    Update update;
    u64 word;
    u64 value;
};

SYMHEAP_INLINE Access transfer(u32 member, Transfer transfer, u64 remote, u64 bytes,
                               const Signal &signal = {}) {
    return {member, transfer, signal.update, sizeof(u64), 0, IN_PAYLOAD, remote, bytes, bytes, 1,
            signal.word, signal.value, 0};
}

// Makes one access. `use(payload, slot)` runs once in each thread: when the answer has come, or
// before the access is posted if it has none. False if the team has failed.
template <class Scope, class Use>
SYMHEAP_INLINE bool carry(Scope, const TeamView &team, Access access, Use use) {
    enum News : u32 { NOT_YET, READY, GIVEN_UP };
    constexpr u64 REFUSED = ~0ull;
    TeamState *state = team.state;
    AccessRing *ring = state->accesses;
    bool is_first = Scope::index() == 0;
    bool is_answered = access.transfer == GET || access.update >= Update::FETCH_ADD;
    u64 bytes = access.local == IN_PAYLOAD ? access.rows * access.row_bytes : 0;
    access.slots = u8(bytes == 0 ? 1 : (bytes + SLOT_BYTES - 1) / SLOT_BYTES);
    // A thread that is yet to come may make an access of its own, which must not be behind ours.
    Scope::sync();
    u64 index = Scope::share(!is_first || team.has_failed()
                                 ? REFUSED
                                 : fetch_add(&state->accesses_taken, u64(access.slots)));
    if (index == REFUSED) {
        return false;
    }
    AccessSlot *slot = ring->slots + index % RING_SLOTS;
    u32 phase = FREE, last = is_answered ? TAKEN : POSTED;
    auto is_ready = [&] {
        return phase == FREE ? index + access.slots <= load_acquire(&ring->retired) + RING_SLOTS
                             : load_acquire(&slot->turn) == index * PHASES + ANSWERED;
    };
    auto awaited = [&] {
        bool is_ours = phase != FREE && access.update != Update::QUIET;
        return is_ours ? access.member : u32(load_relaxed(&ring->awaited));
    };
    Patience patience;
    // All steps are in one loop, so that a warp in lockstep holds no slot while it waits for
    // another. The load, which changes nothing, keeps the compiler from moving the last step out.
    while (load_relaxed(&state->accesses_taken) <= index || phase != last) {
        u32 news = NOT_YET;
        if (is_first) {
            do {
                news = is_ready() ? READY : team.endures(patience, awaited) ? NOT_YET : GIVEN_UP;
            } while (news == NOT_YET && Scope::size() > 1);
        }
        Scope::order();
        news = u32(Scope::share(news));
        if (news == GIVEN_UP) {
            return false;
        }
        if (news == NOT_YET) {
            continue;
        }
        if (phase == (is_answered ? POSTED : FREE)) {
            use(state->payloads + index % RING_SLOTS * SLOT_BYTES, *slot);
            Scope::order();
        }
        phase = phase == FREE ? POSTED : TAKEN;
        if (is_first) {
            if (phase == POSTED) {
                slot->access = access;
            }
            store_release(&slot->turn, index * PHASES + phase);
        }
    }
    return true;
}

// Returns once `from` may be changed. Operations on one member take effect in their order.
template <class Element, class Scope>
SYMHEAP_INLINE bool put(Scope scope, const TeamView &team, u32 member, u64 to, const char *from,
                        u64 bytes, const Signal &signal = {}) {
    u64 done = 0;
    bool is_well = true;
#pragma unroll 1
    do {
        u64 piece = bytes - done < MOST_PAYLOAD ? bytes - done : MOST_PAYLOAD;
        Access access = transfer(member, PUT, to + done, piece, signal);
        access.update = done + piece == bytes ? signal.update : Update::NONE;
        is_well = carry(scope, team, access, [&](char *payload, AccessSlot &) {
            copy_payload<Element>(scope, payload, from + done, piece);
        });
        done += piece;
    } while (is_well && done < bytes);
    return is_well;
}

template <class Element, class Scope>
SYMHEAP_INLINE bool get(Scope scope, const TeamView &team, u32 member, u64 from, char *to,
                        u64 bytes) {
    bool is_well = true;
#pragma unroll 1
    for (u64 done = 0; is_well && done < bytes; done += MOST_PAYLOAD) {
        u64 piece = bytes - done < MOST_PAYLOAD ? bytes - done : MOST_PAYLOAD;
        Access access = transfer(member, GET, from + done, piece);
        is_well = carry(scope, team, access, [&](char *payload, AccessSlot &) {
            copy_payload<Element>(scope, to + done, payload, piece);
        });
    }
    return is_well;
}

// An atomic. Returns what the word held, or 0 if the team has failed.
template <class Scope>
SYMHEAP_INLINE u64 update(Scope scope, const TeamView &team, u32 member, u64 word, u32 word_bytes,
                          Update update, u64 value, u64 expected) {
    Access access = transfer(member, NO_TRANSFER, 0, 0, {update, word, value});
    access.word_bytes = u8(word_bytes);
    access.expected = expected;
    u64 held = 0;
    carry(scope, team, access, [&](char *, AccessSlot &slot) {
        held = Scope::index() == 0 ? load_relaxed(&slot.answer) : 0;
    });
    return Scope::share(held);
}

// One thread's wait until what it has sent, or has been handed by an `order`, has taken effect.
SYMHEAP_INLINE void quiet(const TeamView &team) {
    TeamState *state = team.state;
    if (load_relaxed(&state->accesses_taken) == load_acquire(&state->accesses_quiet)) {
        return;
    }
    Access access = transfer(team.me, NO_TRANSFER, 0, 0, {Update::QUIET, 0, 0});
    carry(Thread{}, team, access, [&](char *, AccessSlot &slot) {
        store_release(&state->accesses_quiet, load_relaxed(&slot.turn) / PHASES + 1);
    });
}

// How many barriers each far member has entered.
SYMHEAP_INLINE const u64 *arrivals(const TeamView &team) {
    return ((const FarState *)team.state->far)->barriers;
}

// One thread tells `member` that this rank has entered barrier `number`.
SYMHEAP_INLINE void arrive(const TeamView &team, u32 member, u64 number) {
    u64 offset = u64(arrivals(team) + team.me) - u64(team.state->far);
    u64 word = team.state->far_keys[member] + offset;
    Request request = {member, NO_TRANSFER, SET, 0, 0, 0, 0, word, number, 0};
    if (Cause cause = post(team.state, team.timeout, NO_TICKET, request)) {
        team.give_up(cause, member, [](Report &report) { report.waiter = BARRIER; });
    }
}

} // namespace far
} // namespace detail
} // namespace symheap

#endif
