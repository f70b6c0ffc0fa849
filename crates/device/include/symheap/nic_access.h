// One-sided operations that a kernel hands to the NIC itself. A block keeps to one channel.
#ifndef SYMHEAP_NIC_ACCESS_H
#define SYMHEAP_NIC_ACCESS_H

#include "nic.h"
#include "view.h"

namespace symheap {
namespace detail {
namespace nic {

// With the slot that aligns it and those of a signal, this fills a batch.
constexpr u64 MOST_STAGED = (BATCH - 3) * PAYLOAD_PER_SLOT;

// From this many bytes for each thread, a copy takes longer than the wait for the NIC's answer.
constexpr u64 IN_PLACE_FROM = 256;

// A place in a member's window.
struct Remote {
    u32 member;
    u64 address;
    Extents extents;

    SYMHEAP_INLINE Keyed keyed() const { return {address, extents.find(address).remote_key}; }
};

// What follows a put.
struct Signal {
    Update update;
    Keyed word;
    u64 value;
};

SYMHEAP_INLINE u64 least(u64 one, u64 other) { return one < other ? one : other; }

SYMHEAP_INLINE u32 slots_of(u64 payload) {
    return u32(payload + PAYLOAD_PER_SLOT - 1) / PAYLOAD_PER_SLOT;
}

SYMHEAP_INLINE Queue &queue_to(const TeamView &team, u32 member) {
    return team.nic->queue(member, (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x);
}

// One turn of one thread's wait for the NIC. False if it gave up.
SYMHEAP_INLINE bool endures(const TeamView &team, Patience &patience, u32 member) {
    if (patience.is_about_to_look() && has_ended(team.state, member)) {
        team.give_up(PEER_GONE, member, [](Report &report) { report.waiter = ACCESS; });
        return false;
    }
    return team.endures(patience, [&] { return member; });
}

// A `submit`, unless the team has failed.
template <class Scope, class Fill, class Take>
SYMHEAP_INLINE bool carry(Scope scope, const TeamView &team, u32 member, Queue &queue, u32 slots,
                          Awaits awaits, Fill fill, Take take) {
    Patience patience;
    return Scope::share(Scope::index() == 0 && !team.has_failed()) != 0 &&
           submit(scope, queue, slots, awaits, fill, take,
                  [&] { return endures(team, patience, member); });
}

// The keys of `bytes` at `from`, if they are worth sending from there and are in the heap or in
// `own`, this rank's part of a window. Otherwise there are none.
template <class Scope>
SYMHEAP_INLINE Extents keys_of_source(Scope, const TeamView &team, u64 from, u64 bytes,
                                      const Remote &own, u64 own_bytes) {
    if (bytes < IN_PLACE_FROM * Scope::size()) {
        return {};
    }
    if (from >= own.address && from + bytes <= own.address + own_bytes) {
        return own.extents;
    }
    const HeapKeys *heap = team.nic->heap;
    u64 count = Scope::share(Scope::index() == 0 ? load_acquire(&heap->extents.count) : 0);
    Scope::order();
    bool is_within = from >= heap->start && from + bytes <= heap->extents.all[count - 1].end;
    return {heap->extents.all, is_within ? count : 0};
}

// Returns once `from` may be changed. Unless it has keys, it is copied into the request or to the
// payload.
template <class Element, class Scope>
SYMHEAP_INLINE bool put(Scope scope, const TeamView &team, Remote to, const char *from, u64 bytes,
                        Extents keys, Signal then, bool is_deferred) {
    using Unit = typename Unsigned<sizeof(Element) < 4 ? sizeof(Element) : 4>::Type;
    Queue &queue = queue_to(team, to.member);
    bool is_well = true;
#pragma unroll 1
    while (is_well && (bytes != 0 || then.update != Update::NONE)) {
        bool is_in_place = bytes != 0 && keys.count != 0;
        Extent there = bytes != 0 ? to.extents.find(to.address) : Extent{};
        Extent here = is_in_place ? keys.find(u64(from)) : Extent{};
        u64 most = is_in_place ? least(here.end - u64(from), mlx5::LONGEST_MESSAGE) : MOST_STAGED;
        u32 piece = u32(least(least(bytes, there.end - to.address), most));
        bool is_staged = !is_in_place && piece > mlx5::MOST_INLINE;
        // If the wait for the NIC fails, the source may change. No signal must follow that.
        bool signals = then.update != Update::NONE && piece == bytes && !is_in_place;
        u32 skew = u64(from) % sizeof(Vector), slots = is_staged ? slots_of(skew + piece) : piece != 0;
        auto fill = [&](u64 first) {
            mlx5::Pen pen = queue.pen(first);
            char *staged = queue.payload(first) + skew;
            if (is_staged) {
                copy<Element, 1>(staged, from, piece, Scope::index(), Scope::size());
            } else if (!is_in_place) {
                copy_units<Unit, 1>((Unit *)pen.inline_bytes(), (const Unit *)from,
                                    piece / sizeof(Unit), Scope::index(), Scope::size());
            }
            if (Scope::index() != 0) {
                return;
            }
            if (is_staged || is_in_place) {
                Keyed source = {u64(is_staged ? staged : from),
                                is_staged ? queue.site.payload_key : here.local_key};
                pen.transfer(mlx5::WRITE, {to.address, there.remote_key}, source, piece);
            } else if (piece != 0) {
                pen.write_inline({to.address, there.remote_key}, piece);
            }
            pen.nops(slots > 1 ? slots - 1 : 0);
            if (signals) {
                signal(pen, team.state, to.member, then.word, then.value, then.update == Update::ADD);
            }
        };
                // A signal to a near member has taken effect on return, as it has with any link.
        bool is_awaited = is_in_place || (signals && !team.state->is_far(to.member));
        Awaits awaits = is_awaited    ? Awaits::COMPLETION
                        : is_deferred ? Awaits::COMPANY
                                      : Awaits::NOTHING;
u32 all = slots + (signals ? slots_of_signal(team.state) : 0);
        is_well = carry(scope, team, to.member, queue, all, awaits, fill, [](u64) {});
        to.address += piece, from += piece, bytes -= piece;
        then.update = signals ? Update::NONE : then.update;
    }
    return is_well;
}

// On a GPU that does not order the NIC's writes, a completion may show before the answer that it
// stands for. This request makes the NIC read from the GPU between the two.
SYMHEAP_INLINE void flush_answer(mlx5::Pen &pen, const TeamState *team, u32 member) {
    pen.transfer(mlx5::WRITE, sink_of(team, member), own_sink(team), 1, mlx5::FENCED);
}

// It is never made in place: after a failure the NIC could still write there.
template <class Element, class Scope>
SYMHEAP_INLINE bool get(Scope scope, const TeamView &team, Remote from, char *to, u64 bytes) {
    Queue &queue = queue_to(team, from.member);
    bool is_well = true;
#pragma unroll 1
    while (is_well && bytes != 0) {
        Extent there = from.extents.find(from.address);
        u32 piece = u32(least(least(bytes, there.end - from.address), MOST_STAGED));
        u32 skew = u64(to) % sizeof(Vector), slots = slots_of(skew + piece);
        u32 all = slots + team.nic->is_unordered;
        auto fill = [&](u64 first) {
            if (mlx5::Pen pen = queue.pen(first); Scope::index() == 0) {
                Keyed staged = {u64(queue.payload(first) + skew), queue.site.payload_key};
                pen.transfer(mlx5::READ, {from.address, there.remote_key}, staged, piece);
                pen.nops(slots - 1);
                if (team.nic->is_unordered != 0) {
                    flush_answer(pen, team.state, from.member);
                }
                queue.needs_no_flush(first, all);
            }
        };
        auto take = [&](u64 first) {
            copy<Element, 1>(to, queue.payload(first) + skew, piece, Scope::index(), Scope::size());
        };
        is_well = carry(scope, team, from.member, queue, all, Awaits::ANSWER, fill, take);
        from.address += piece, to += piece, bytes -= piece;
    }
    return is_well;
}

// One thread's atomic. Returns what the word held, or 0 if the team has failed.
SYMHEAP_INLINE u64 update(const TeamView &team, u32 member, Keyed word, u32 bytes, Update how,
                          u64 value, u64 expected) {
    Queue &queue = queue_to(team, member);
    bool is_long = how == Update::SWAP && bytes == 8, is_unordered = team.nic->is_unordered != 0;
    u32 slots = 1 + is_long + (is_long || is_unordered);
    auto fill = [&](u64 first) {
        mlx5::Pen pen = queue.pen(first);
        Keyed answer = {u64(queue.payload(first)), queue.site.payload_key};
        if (how == Update::FETCH_ADD) {
            pen.add(word, bytes, value, answer);
        } else if (how == Update::SWAP) {
            pen.swap(word, bytes, value, answer);
        } else {
            pen.compare_swap(word, bytes, expected, value, answer);
        }
        if (is_unordered) {
            flush_answer(pen, team.state, member);
        } else {
            pen.nops(is_long);
        }
        // The answer may come before the word is written, and a store to a near one would be as fast.
        if (!is_unordered && team.state->is_far(member)) {
            queue.needs_no_flush(first, slots);
        }
    };
    u64 held = 0;
    auto take = [&](u64 first) {
        u64 answer = load_relaxed((const u64 *)queue.payload(first));
                held = bytes == 4 ? big_endian(u32(answer)) : answer;
};
    carry(Thread{}, team, member, queue, slots, Awaits::ANSWER, fill, take);
    return held;
}

// Waits until what the scope has sent, or has been handed by an `order`, has taken effect. A NIC
// acknowledges a write that has yet to reach the GPU, so each queue that was used gets a flush.
template <class Scope> SYMHEAP_INLINE void quiet(Scope, const TeamView &team) {
    u32 channels = team.nic->channels, count = team.size * channels, member = 0;
    Patience patience;
    auto endures = [&] {
        // One that was killed is found by the look.
        bool is_done = patience.is_about_to_look() && has_ended(team.state, member) &&
                       load_acquire(&team.state->status->killed) == 0;
        return !is_done && team.endures(patience, [&] { return member; });
    };
#pragma unroll 1
    for (u32 index = Scope::index(); index < count; index += Scope::size()) {
        Queue &queue = team.nic->queues[index];
        u64 end = 0, known = load_relaxed(&queue.flushed);
        member = index / channels;
        auto fill = [&](u64 first) {
            mlx5::Pen pen = queue.pen(first);
            flush(pen, team.state, member);
            end = first + 1;
        };
        if (load_relaxed(&queue.reserved) > known && !team.has_failed() &&
            submit(Thread{}, queue, 1, Awaits::NOTHING, fill, [](u64) {}, endures)) {
            while (known < end) {
                known = compare_exchange(&queue.flushed, known, end);
            }
        }
    }
#pragma unroll 1
    for (u32 index = Scope::index(); index < count; index += Scope::size()) {
        Queue &queue = team.nic->queues[index];
        member = index / channels;
        for (u64 end = load_relaxed(&queue.flushed); !queue.has_finished(end) && endures();) {
        }
    }
}

} // namespace nic
} // namespace detail
} // namespace symheap

#endif
