// How strips of rows pass between the members of a team that has far ones.
//
// A strip is written to a slot in far memory and put into one of its receiver's. A flag follows it,
// which takes the call's stamp and so needs no clearing. Slots are written only after the call's
// first meeting, and a rank comes to the last once it has had all its strips. So between calls no
// link reads or writes them.
#ifndef SYMHEAP_MATMUL_LINK_H
#define SYMHEAP_MATMUL_LINK_H

#include "matmul/board.h"

namespace symheap::matmul {

constexpr u32 MOST_FLAGS = SYMHEAP_MOST_FLAGS;

// The host fills it in. ops/src/device/fused/parameters.rs has the same struct.
struct Routes {
    u64 memory;                  // our part of far memory: the far members' flags, then the slots
    u64 keys[MOST_MEMBERS];      // of each member's part
    u64 nic_keys[MOST_MEMBERS];  // the `Request::keys` for it
    Depot *depots[MOST_MEMBERS]; // null for a far member
    u8 members[MOST_MEMBERS];    // domain after domain, from ours on
    u8 ends[MOST_MEMBERS];       // of each domain there
    u64 domains;
};

// In the workspace, between the board and the buffer.
struct alignas(128) Depot {
    Routes routes;
    u64 flags[MOST_FLAGS];  // the near members set these
    u32 counts[MOST_FLAGS]; // of the finished parts of strips; zero between calls
};

static_assert(sizeof(Depot) == SYMHEAP_DEPOT_BYTES, "the host lays the depot out differently");

// A member's strip of some `round` starts at row `round * strip_rows`. Each method is for one
// thread.
class Link {
  public:
    SYMHEAP_INLINE static Link for_shards(const Crew &crew) { return {crew, crew.job().link}; }
    SYMHEAP_INLINE static Link for_partials(const Crew &crew) {
        return {crew, crew.job().partials_link};
    }

    SYMHEAP_INLINE const Routes &routes() const { return job_.depot->routes; }

    SYMHEAP_INLINE bool is_far(u32 member) const {
        return job_.has_far() && routes().depots[member] == nullptr;
    }

    SYMHEAP_INLINE u64 slot(u32 index) const { return routes().memory + slot_at(index); }

    // From our buffer to a near member's.
    SYMHEAP_INLINE u64 distance_to(u32 member) const {
        return u64(routes().depots[member]) - u64(job_.depot);
    }

    // Puts a strip of our slot `from` into the slot that a far member has for us.
    SYMHEAP_INLINE void send(u32 member, u32 from, u32 round, u32 rows, u64 pitch) const {
        const u64 ours = routes().keys[job_.me], theirs = routes().keys[member];
        const u64 start = u64(round) * link_.strip_rows * pitch;
        const u64 word = theirs + flag(job_.me, round) * sizeof(u64);
        detail::send(call_, {member, pitch == 0 ? NO_TRANSFER : PUT, SET, u16(round),
                             ours + slot_at(from) + start, theirs + slot_at(job_.me) + start,
                             rows * pitch, word, stamp(), routes().nic_keys[member]});
    }

    // Tells a near member that it can read a strip of `origin`'s.
    SYMHEAP_INLINE void tell(u32 member, u32 origin, u32 round) const {
        store_release(&routes().depots[member]->flags[flag(origin, round)], stamp());
    }

    // Waits until `member` has sent or told of a strip of `origin`'s. False if the team has failed.
    SYMHEAP_INLINE bool await(u32 member, u32 origin, u32 round) const {
        const u64 *flags = is_far(member) ? (const u64 *)routes().memory : job_.depot->flags;
        const u64 *const word = flags + flag(origin, round);
        const u64 expected = stamp();
        // One that passes a strip on knows more, and so is given the time to report first.
        const u64 timeout = call_.timeout + (member == origin ? 0 : call_.timeout / 2);
        const auto has_come = [&] { return load_acquire(word) == expected; };
        // It fails the team from within, for the sake of warps that run in lockstep.
        const Cause cause = spin(timeout, has_come, [&] {
            if (load_relaxed(&call_.team->has_failed) != 0) {
                return STOPPED;
            }
            if (Cause found = reason_to_stop(call_.team, member, call_.ticket, next_meeting())) {
                blame(member, found);
            }
            return NONE;
        });
        if (cause == TIMED_OUT) {
            blame(member, cause);
        }
        return cause == NONE;
    }

    // Counts a `row` of the `total` that concern `owner`, each of which is finished in that many
    // `shares`. Whoever finishes a strip gets the number of its rows, and all others 0.
    SYMHEAP_INLINE u32 count_row(u32 owner, u32 row, u32 total, u32 shares) const {
        const u32 height = link_.strip_rows, round = row / height;
        const u32 rows = least(height, total - round * height);
        u32 &count = job_.depot->counts[flag(owner, round)];
        if (report(count, 1) != rows * shares) {
            return 0;
        }
        count = 0;
        return rows;
    }

    // Counts a row of our partials for `owner`. Whoever finishes a strip passes it on.
    SYMHEAP_INLINE void hand_over(u32 owner, u32 row, u32 shares) const {
        const u32 rows = count_row(owner, row, job_.batches * job_.length(owner), shares);
        const u32 round = row / link_.strip_rows;
        if (rows == 0) {
            return;
        }
        if (is_far(owner)) {
            send(owner, outgoing(owner), round, rows, job_.partials.pitch);
        } else {
            tell(owner, job_.me, round);
        }
    }

    // The slot of our partials for a far `owner`.
    SYMHEAP_INLINE u32 outgoing(u32 owner) const { return job_.size + owner; }

  private:
    SYMHEAP_INLINE Link(const Crew &crew, const LinkJob &link)
        : call_(crew.call()), job_(crew.job()), link_(link) {}

    SYMHEAP_INLINE u64 stamp() const { return job_.board->stamp; }
    SYMHEAP_INLINE u64 next_meeting() const { return load_relaxed(&call_.team->sequence) + 1; }
    SYMHEAP_INLINE u32 flag(u32 member, u32 round) const {
        return link_.first_flag + member * link_.rounds + round;
    }
    SYMHEAP_INLINE u64 slot_at(u32 index) const {
        return link_.first_slot + index * link_.slot_bytes;
    }

    // All have come to the first meeting, so the report lists nobody as late.
    SYMHEAP_INLINE void blame(u32 member, Cause cause) const {
        fail(call_.team, cause, next_meeting(), [&](Report &report) {
            report.ticket = call_.ticket;
            report.timeout = call_.timeout;
            report.member = member;
#pragma unroll
            for (u32 word = 1; word < HEADER_WORDS; ++word) {
                report.ours[word] = call_.signature[word - 1];
            }
        });
    }

    const Call &call_;
    const Job &job_;
    const LinkJob &link_;
};

} // namespace symheap::matmul

#endif
