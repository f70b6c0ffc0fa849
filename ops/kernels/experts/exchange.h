// How a dispatch or a combine passes between the members: an *exchange*, of two kernels.
//
// The first writes into the near members' inboxes, and into an outbox for each far one. The last of
// its blocks to finish gives each member one flag, which takes a far member's outbox along. In the
// second, the first block to start waits for all flags, and then lets the others read. So no block
// waits for one that is not running.
//
// Exchanges take turns at two sides. A member writes a side again only after it has had our flag
// for the exchange in between, and we send that only after reading. So nothing is acknowledged.
#ifndef SYMHEAP_EXPERTS_EXCHANGE_H
#define SYMHEAP_EXPERTS_EXCHANGE_H

#include "experts/job.h"

namespace symheap::experts {

// What is sent to a far member: `bytes` of its outbox, to `offset` in its inbox.
struct Parcel {
    u64 offset;
    u64 bytes;
};

// All threads of a block call the methods that return a `bool`. False means that the team has failed.
class Exchange {
  public:
    SYMHEAP_INLINE Exchange(const Call &call, const Job &job)
        : call(call), job(job), board(*job.board), side(board.exchanges & 1) {}

    // Where to write what is meant for `offset` in a member's inbox.
    SYMHEAP_INLINE char *to(u32 member, u64 offset) const {
        char *mailroom = board.routes[member].address;
        return mailroom != nullptr ? mailroom + inbox_at() + offset : job.far + outbox_at(member);
    }

    // The inbox that a member writes.
    SYMHEAP_INLINE const char *from(u32 member) const { return mailroom_for(member) + inbox_at(); }

    SYMHEAP_INLINE bool may_send() const {
        return decide([&] { return !has_failed() && expect(board.open_kind == 0); });
    }

    // Ends a block of the first kernel. `parcel(member)` may read what any block has written.
    template <class Describe> SYMHEAP_INLINE void finish_sending(Describe parcel) const {
        order_block();
        if (!decide([&] { return fence_system(), is_last_to_leave() && !has_failed(); })) {
            return;
        }
        // Flags of another call, or of other experts, never match. The histories then say why.
        const u64 header[HEADER_WORDS] = {sequence(), call.signature[0], call.signature[1],
                                          call.signature[2]};
        const u64 stamp = checksum(header);
        if (const u32 member = threadIdx.x; member < call.size) {
            if (char *mailroom = board.routes[member].address) {
                store_release((u64 *)(mailroom + flag_at(call.me)), stamp);
            } else {
                send_far(member, parcel(member), stamp);
            }
        }
        if (threadIdx.x == 0) {
            board.open_kind = job.kind;
            board.stamp = stamp;
        }
        if (Lane lane(call, 0, verdicts()); lane.open()) {
            lane.close(1, false);
        }
    }

    // Starts a block of the second kernel. Once all has come, the threads of one block run `plan`,
    // which returns a `bool` too.
    template <class Plan> SYMHEAP_INLINE bool await(Plan plan) const {
        // A call that failed may have left the board as if all had come.
        if (decide([&] { return has_failed(); })) {
            return false;
        }
        if (!decide([&] { return fetch_add(&board.arrivals, 1u) == 0; })) {
            // The first block is running, and keeps the deadline: only it knows who is late.
            const auto has_all = [&] { return load_acquire_device(&board.has_all) != 0; };
            const auto look = [&] { return has_failed() ? STOPPED : NONE; };
            const bool is_well = decide([&] { return spin(~0ull, has_all, look) == NONE; });
            fence_system();
            return is_well;
        }
        const auto has_come = [&](u32 member) {
            return load_acquire((u64 *)(mailroom_for(member) + flag_at(member))) == board.stamp;
        };
        Lane lane(call, 0, verdicts());
        if (!lane.open() || !decide([&] { return expect(board.open_kind == job.kind); }) ||
            !lane.wait_for_all(has_come) || !plan()) {
            return false;
        }
        order_block();
        if (threadIdx.x == 0) {
            store_release_device(&board.has_all, 1);
        }
        // This waits for a NIC to be done with our outboxes.
        lane.close(1);
        return true;
    }

    SYMHEAP_INLINE void finish_receiving() const {
        sync_block();
        if (threadIdx.x == 0 && is_last_to_leave()) {
            board.arrivals = board.has_all = board.open_kind = 0;
            ++board.exchanges;
        }
    }

    // Calls `each(member, index)` for this block's share of the members' `counts[member]` pieces of
    // work, which are in shared memory. Ranks start with different members.
    template <class Each> SYMHEAP_INLINE void share_out(const u32 *counts, Each each) const {
        u32 index = blockIdx.x, member = call.me;
#pragma unroll 1
        do {
            member = member + 1 == call.size ? 0 : member + 1;
#pragma unroll 1
            for (; index < counts[member]; index += gridDim.x) {
                each(member, index);
            }
            index -= counts[member];
        } while (member != call.me);
    }

    // One thread answers for all.
    template <class Question> SYMHEAP_INLINE bool decide(Question question) const {
        return Block::share(threadIdx.x == 0 && question()) != 0;
    }

    // The rest are for one thread. Each fails the team unless its condition holds, and returns that.

    // The host sees the order in which calls are captured, but not that in which graphs run.
    SYMHEAP_INLINE bool expect(bool is_in_turn) const {
        return is_in_turn || refuse(OUT_OF_TURN, 0, 0);
    }

    SYMHEAP_INLINE bool expect_rows(u64 needed, u64 capacity) const {
        return needed <= capacity || refuse(TOO_FEW_ROWS, needed, capacity);
    }

    SYMHEAP_INLINE bool refuse(Cause cause, u64 first, u64 second) const {
        const u64 header[HEADER_WORDS] = {0, call.signature[0]};
        const u64 values[HEADER_WORDS] = {first, second, job.experts};
        give_up(call, sequence(), cause, call.me, header, values);
        return false;
    }

    const Call &call;
    const Job &job;
    Board &board;

  private:
    static SYMHEAP_INLINE u32 *verdicts() {
        __shared__ u32 verdicts[2];
        return verdicts;
    }

    SYMHEAP_INLINE u64 sequence() const { return load_relaxed(&call.team->sequence) + 1; }
    SYMHEAP_INLINE bool has_failed() const { return load_relaxed(&call.team->has_failed) != 0; }

    SYMHEAP_INLINE bool is_last_to_leave() const {
        const bool is_last = fetch_add_device(&board.departures, 1) == gridDim.x - 1;
        if (is_last) {
            board.departures = 0;
        }
        return is_last;
    }

    SYMHEAP_INLINE char *mailroom_for(u32 member) const {
        return board.routes[member].address != nullptr ? board.routes[call.me].address : job.far;
    }

    SYMHEAP_INLINE u64 flag_at(u32 member) const {
        return (side * MOST_MEMBERS + member) * sizeof(u64);
    }

    SYMHEAP_INLINE u64 inbox_at() const { return job.inboxes_at + side * job.inbox_bytes; }

    SYMHEAP_INLINE u64 outbox_at(u32 member) const {
        return job.outboxes_at + side * job.outbox_sides + member * job.outbox_bytes;
    }

    // One request, and so one doorbell, unless it is longer than a NIC allows.
    SYMHEAP_INLINE void send_far(u32 member, Parcel parcel, u64 stamp) const {
        const Route &route = board.routes[member];
        const u64 ours = board.routes[call.me].key + outbox_at(member);
        const u64 theirs = route.key + inbox_at() + parcel.offset;
        fence_system();
#pragma unroll 1
        for (u64 done = 0;; done += mlx5::LONGEST_MESSAGE) {
            const bool is_last = parcel.bytes - done <= mlx5::LONGEST_MESSAGE;
            const u64 bytes = is_last ? parcel.bytes - done : mlx5::LONGEST_MESSAGE;
            const Request request = {
                member, bytes == 0 ? NO_TRANSFER : PUT, is_last ? SET : NO_CHANGE, 0, ours + done,
                theirs + done, bytes, route.key + flag_at(call.me), stamp, route.nic_keys};
            if (!send(call, request) || is_last) {
                return;
            }
        }
    }

    u32 side;
};

} // namespace symheap::experts

#endif
