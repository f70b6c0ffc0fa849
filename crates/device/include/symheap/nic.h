// A team whose kernels drive the NIC: it has queues to every member, this rank too.
#ifndef SYMHEAP_NIC_H
#define SYMHEAP_NIC_H

#include "queue.h"
#include "scope.h"
#include "state.h"

namespace symheap {
namespace detail {

// Adjacent bytes under one registration, up to the address `end`.
struct Extent {
    u64 end;
    u32 local_key;
    u32 remote_key;
};

// Those of some memory, in order.
struct Extents {
    const Extent *all;
    u64 count;

    // Of an address within that memory.
    SYMHEAP_INLINE Extent find(u64 address) const {
        u32 low = 0, high = u32(count) - 1;
#pragma unroll 1
        while (low < high) {
            u32 middle = (low + high) / 2;
            bool is_later = all[middle].end <= address;
            low = is_later ? middle + 1 : low;
            high = is_later ? high : middle;
        }
        return all[low];
    }
};

// This rank's heap. As it grows, the host adds to the extents and then to their count.
struct HeapKeys {
    u64 start;
    Extents extents;
};

struct NicState {
    // The channels to member 0, then those to member 1, and so on.
    Queue *queues;
    u32 channels;
    // Whether some GPU may show a NIC's writes out of order, until the NIC has read from it.
    u32 is_unordered;
    // The queue that is next to be looked at for an error.
    u32 cursor;
    const HeapKeys *heap;
    // Of each member's far scratch: our own local key, and below it the member's remote one.
    u64 scratch_keys[MOST_MEMBERS];

    SYMHEAP_INLINE Queue &queue(u32 member, u32 channel) const {
        return queues[member * channels + channel % channels];
    }
};

namespace nic {

// Tells the host of an error on the next queue in turn, and the host then fails the team. Every
// wait looks, since what was lost may be what a third rank is waiting for.
SYMHEAP_INLINE void inspect(TeamState *team) {
    if (team->has_nic()) {
        NicState *nic = team->nic;
        u32 index = fetch_add(&nic->cursor, 1u) % (team->size * nic->channels);
        if (u32 complaint = nic->queues[index].complaint()) {
            store_relaxed(&team->status->complaints[index / nic->channels], complaint);
        }
    }
}

// Its queue pairs have gone with its world. What was for it is no longer needed, or it was killed.
SYMHEAP_INLINE bool has_ended(const TeamState *team, u32 member) {
    return load_acquire(&team->status->is_gone[member]) == ENDED;
}

// A word of a member's, and of ours, whose value means nothing.
SYMHEAP_INLINE Keyed sink_of(const TeamState *team, u32 member) {
    return {u64(&((FarState *)team->far_keys[member])->sink), u32(team->nic->scratch_keys[member])};
}

SYMHEAP_INLINE Keyed own_sink(const TeamState *team) {
    return {u64(&((FarState *)team->far)->sink), u32(team->nic->scratch_keys[0] >> 32)};
}

// When this has ended, the member's GPU shows all that the queue has written to it.
SYMHEAP_INLINE void flush(mlx5::Pen &pen, const TeamState *team, u32 member) {
    pen.transfer(mlx5::READ, sink_of(team, member), own_sink(team), 1);
}

SYMHEAP_INLINE u32 slots_of_signal(const TeamState *team) { return 1 + team->nic->is_unordered; }

// Changes a word of 64 bits, after what the queue has written.
SYMHEAP_INLINE void signal(mlx5::Pen &pen, const TeamState *team, u32 member, Keyed word, u64 value,
                           bool adds) {
    mlx5::Flags flags = mlx5::PLAIN;
    if (team->nic->is_unordered != 0) {
        flush(pen, team, member);
        flags = mlx5::FENCED;
    }
    if (adds) {
        pen.add(word, sizeof(u64), value, own_sink(team), flags);
    } else {
        pen.write_word(word, value, flags);
    }
}

} // namespace nic
} // namespace detail
} // namespace symheap

#endif
