// Advances a group of sends and receives side by side.
//
// A message is cut into parts, which the blocks take in turn. Each block has a ring of slots in the
// receiver's scratch for each sender; for a far one, in far memory. Thread `t` minds message `t`,
// and all threads copy.
#include "symheap/copy.h"
#include "symheap/ring.h"

namespace symheap {
namespace detail {

constexpr u32 THREADS = 512, MOST_MESSAGES = 240, SLOTS = 4;

// A look crosses the PCI bus, so only a wait that has lasted takes one.
constexpr u32 POLLS_PER_LOOK = 256;

struct Message {
    char *data;
    // From the lowest bit: 48 of bytes, 8 of the peer, 7 of the element type, and 1 for a send.
    u64 packed;

    SYMHEAP_INLINE u64 bytes() const { return packed << 16 >> 16; }
    SYMHEAP_INLINE u32 peer() const { return packed >> 48 & 0xff; }
    SYMHEAP_INLINE u32 dtype() const { return packed >> 56 & 0x7f; }
    SYMHEAP_INLINE bool is_send() const { return packed >> 63; }
};

struct alignas(32) Label {
    u64 count, bytes, dtype, stride;
};

// What a member writes to a block: its parts for us, and how many of ours it has taken.
struct Tray {
    Label labels[SLOTS];
    alignas(128) u64 credit;
};

// A block's traffic with one member.
struct Ring {
    Tray tray;
    u64 posted;
    u64 taken;
};

// The tray of a far member, and where our labels for it are sent from.
struct FarRing {
    Tray tray;
    Label outgoing[SLOTS];
};

struct Group {
    TeamState *team;
    u32 me;
    u32 size;
    u64 timeout;
    // What a report calls this kind of call.
    u64 kind;
    u64 rings_at;
    u64 slots_at;
    u64 far_rings_at;
    u64 far_slots_at;
    u32 slot_bytes;
    // The blocks that take turns. Those that no message reaches are not launched.
    u32 stride;
    u64 count;
    Message messages[MOST_MESSAGES];
};

struct Move {
    char *to;
    const char *from;
    u64 bytes;
};

// What one thread knows of its message.
class Errand {
  public:
    SYMHEAP_INLINE Errand(const Group &group, Message message)
        : group(group), message(message), start(u64(blockIdx.x) * group.slot_bytes) {}

    // An empty message is one part of block 0.
    SYMHEAP_INLINE bool is_done() const { return start != 0 && start >= message.bytes(); }

    // Says whether the next part can be moved, and how. Fails the team if it never can.
    SYMHEAP_INLINE bool poll(Move &move, bool looks) {
        Cause cause = looks ? look() : NONE;
        // Asked last, as the peer may have done its part just before it went.
        bool is_ready = message.is_send() ? own()->posted - load_acquire(&tray()->credit) < SLOTS
                                          : load_acquire(&label()->count) > own()->taken;
        if (is_ready) {
            const Label *found = label();
            bool differs = !message.is_send() &&
                           (found->bytes != message.bytes() || found->dtype != message.dtype() ||
                            found->stride != group.stride);
            cause = differs ? MESSAGES_DIFFER : NONE;
        }
        if (cause != NONE) {
            give_up(cause);
        } else if (is_ready) {
            char *data = message.data + start;
            move = {message.is_send() ? slot() : data, message.is_send() ? data : slot(),
                    part_bytes()};
        }
        return is_ready && cause == NONE;
    }

    // Once the block has moved the part.
    SYMHEAP_INLINE void advance() {
        if (is_far()) {
            tell_far_peer();
        } else if (Tray *theirs = &ring_in(message.peer(), group.me)->tray; message.is_send()) {
            Label *label = fill(&theirs->labels[own()->posted % SLOTS]);
            store_release(&label->count, ++own()->posted);
        } else {
            store_release(&theirs->credit, ++own()->taken);
        }
        start += u64(group.stride) * group.slot_bytes;
        since = 0;
    }

    // Once the block has done its part.
    SYMHEAP_INLINE void close() {
        if (Cause cause = is_far() ? settle(group.team, group.timeout, NO_TICKET, message.peer(), blockIdx.x)
                                   : NONE) {
            give_up(cause);
        }
    }

    bool has_failed = false;

  private:
    SYMHEAP_INLINE Ring *ring_in(u32 owner, u32 member) const {
        return (Ring *)(group.team->scratch[owner] + group.rings_at) + blockIdx.x * group.size +
               member;
    }

    SYMHEAP_INLINE Ring *own() const { return ring_in(group.me, message.peer()); }
    SYMHEAP_INLINE bool is_far() const { return group.team->is_far(message.peer()); }

    // Where, in any member's far memory, this block's ring for `member` is.
    SYMHEAP_INLINE u64 far_ring_at(u32 member) const {
        return group.far_rings_at + (blockIdx.x * group.size + member) * sizeof(FarRing);
    }

    // The same for a slot. Those from SLOTS on are where ours for the member are sent from.
    SYMHEAP_INLINE u64 far_slot_at(u32 member, u64 slot) const {
        u64 index = (blockIdx.x * group.size + member) * 2 * SLOTS + slot;
        return group.far_slots_at + index * group.slot_bytes;
    }

    SYMHEAP_INLINE FarRing *far_ring() const {
        return (FarRing *)(group.team->far + far_ring_at(message.peer()));
    }

    SYMHEAP_INLINE const Tray *tray() const { return is_far() ? &far_ring()->tray : &own()->tray; }
    SYMHEAP_INLINE const Label *label() const { return &tray()->labels[own()->taken % SLOTS]; }

    SYMHEAP_INLINE Label *fill(Label *label) const {
        label->bytes = message.bytes();
        label->dtype = message.dtype();
        label->stride = group.stride;
        return label;
    }

    SYMHEAP_INLINE u64 part_bytes() const {
        u64 left = message.bytes() - start;
        return left < group.slot_bytes ? left : group.slot_bytes;
    }

    SYMHEAP_INLINE void tell_far_peer() {
        u32 peer = message.peer();
        u16 channel = u16(blockIdx.x);
        u64 ours = group.team->far_keys[group.me], theirs = group.team->far_keys[peer];
        u64 tray = theirs + far_ring_at(group.me), slot = own()->posted % SLOTS;
        if (!message.is_send()) {
            u64 credit = tray + sizeof(Tray::labels);
            return send({peer, NO_TRANSFER, SET, channel, 0, 0, 0, credit, ++own()->taken, 0});
        }
        send({peer, PUT, NO_CHANGE, channel, ours + far_slot_at(peer, SLOTS + slot),
              theirs + far_slot_at(group.me, slot), part_bytes(), 0, 0, 0});
        u64 fields = (char *)&fill(&far_ring()->outgoing[slot])->bytes - group.team->far;
        u64 count = tray + slot * sizeof(Label);
        send({peer, PUT, SET, channel, ours + fields, count + sizeof(u64), sizeof(Label) - sizeof(u64),
              count, ++own()->posted, 0});
    }

    SYMHEAP_INLINE void send(const Request &request) {
        if (Cause cause = has_failed ? NONE : post(group.team, group.timeout, NO_TICKET, request)) {
            give_up(cause);
        }
    }

    SYMHEAP_INLINE char *slot() const {
        if (is_far()) {
            u64 slot = message.is_send() ? SLOTS + own()->posted % SLOTS : own()->taken % SLOTS;
            return group.team->far + far_slot_at(message.peer(), slot);
        }
        u32 receiver = message.is_send() ? message.peer() : group.me;
        u32 sender = message.is_send() ? group.me : message.peer();
        u64 count = message.is_send() ? own()->posted : own()->taken;
        u64 index = (blockIdx.x * group.size + sender) * SLOTS + count % SLOTS;
        return group.team->scratch[receiver] + group.slots_at + index * group.slot_bytes;
    }

    SYMHEAP_INLINE Cause look() {
        u64 now = ticks();
        since = since == 0 || now < since ? now : since;
        Cause cause = reason_to_stop(group.team, message.peer(), NO_TICKET, ~0ull);
        return cause == NONE && now - since >= group.timeout ? TIMED_OUT : cause;
    }

    SYMHEAP_INLINE void give_up(Cause cause) {
        has_failed = true;
        fail(group.team, cause, group.team->sequence + 1, [&](Report &report) {
            report.ticket = NO_TICKET;
            report.timeout = group.timeout;
            report.member = message.peer();
            report.ours[0] = message.bytes();
            report.ours[1] = group.kind;
            report.ours[2] = message.dtype();
            report.ours[3] = group.stride;
            report.theirs[0] = label()->bytes;
            report.theirs[2] = label()->dtype;
            report.theirs[3] = label()->stride;
        });
    }

    const Group &group;
    Message message;
    // Of this block's next part.
    u64 start;
    // When the wait for that part was first looked at.
    u64 since = 0;
};

} // namespace detail
} // namespace symheap

extern "C" __global__ void __launch_bounds__(symheap::detail::THREADS)
    symheap_messages(const symheap::detail::Group group) {
    using namespace symheap;
    using namespace symheap::detail;
    enum State : u32 { DONE, WAITING, READY, FAILED };
    __shared__ State states[MOST_MESSAGES];
    __shared__ Move moves[MOST_MESSAGES];

    u32 mine = threadIdx.x, count = group.count;
    Message message = group.messages[mine < count ? mine : 0];
    Errand errand(group, message);
    // A pair's messages keep their order: this is the one that ours follows, or else ours.
    u32 before = mine;
    for (u32 other = 0; other < mine && mine < count; ++other) {
        Message earlier = group.messages[other];
        if (earlier.peer() == message.peer() && earlier.is_send() == message.is_send() &&
            !Errand(group, earlier).is_done()) {
            before = other;
        }
    }
    errand.has_failed = load_relaxed(&group.team->has_failed) != 0;
    bool has_turn = before == mine;

    for (u32 polls = 1;; ++polls) {
        if (mine < count) {
            bool is_ready = !errand.has_failed && !errand.is_done() && has_turn &&
                            errand.poll(moves[mine], polls % POLLS_PER_LOOK == 0);
            states[mine] = errand.has_failed  ? FAILED
                           : is_ready         ? READY
                           : errand.is_done() ? DONE
                                              : WAITING;
        }
        order_block();
        State worst = DONE;
        for (u32 index = 0; index < count; ++index) {
            worst = states[index] > worst ? states[index] : worst;
            if (states[index] == READY) {
                Move move = moves[index];
                copy(move.to, move.from, move.bytes, threadIdx.x, blockDim.x);
            }
        }
        if (worst == DONE || worst == FAILED) {
            if (worst == DONE && mine < count) {
                errand.close();
            }
            return;
        }
        bool has_moved = mine < count && states[mine] == READY;
        has_turn = has_turn || states[before] == DONE;
        order_block();
        if (has_moved) {
            errand.advance();
        } else if (worst == WAITING) {
            relax();
        }
    }
}
