// Sends each token once to each member that has one of its experts.
//
// A block takes adjacent tokens. It learns their places by counting the ids before them, so it
// waits for no other block, and the block with the last tokens ends up with the totals.
#ifndef SYMHEAP_EXPERTS_DISPATCH_SEND_H
#define SYMHEAP_EXPERTS_DISPATCH_SEND_H

#include "experts/exchange.h"
#include "experts/rows.h"

namespace symheap::experts {

class DispatchSend {
  public:
    // Where one token goes, by slot.
    struct Fan {
        Entry entries[MOST_TOP_K];
        // Null but for the first slot of each member.
        char *records[MOST_TOP_K];
    };

    struct Shared {
        // What the tokens so far come to, by expert and by member.
        u32 counts[MOST_EXPERTS];
        u32 records[MOST_MEMBERS];
        u32 results[MOST_MEMBERS];
        // The index of the first id that is out of range.
        u32 bad_id;
        // They take turns, which spares a barrier.
        Fan fans[2];
    };

    SYMHEAP_INLINE DispatchSend(const Exchange &exchange, const Tokens &tokens, Shared &shared)
        : exchange(exchange), job(exchange.job), tokens(tokens), shared(shared) {}

    SYMHEAP_INLINE void run() const {
        clear();
        if (!exchange.may_send()) {
            return;
        }
        const u32 first = u32(u64(tokens.count) * blockIdx.x / gridDim.x);
        const u32 end = u32(u64(tokens.count) * (blockIdx.x + 1) / gridDim.x);
#pragma unroll 1
        for (u32 index = threadIdx.x; index < first * job.top_k; index += THREADS) {
            count(index);
        }
        sync_block();
#pragma unroll 1
        for (u32 token = first; token < end; ++token) {
            send(token, shared.fans[token % 2]);
        }
        if (blockIdx.x == gridDim.x - 1) {
            summarise();
        }
        exchange.finish_sending([&](u32 member) {
            return Parcel{message_at(), job.record_at(exchange.board.sent[member].records)};
        });
    }

  private:
    struct Counted {
        Entry entry;
        // The expert's owner, and the token's record there if no earlier slot has taken it.
        u32 member;
        u32 record;
        // The index of the token's first slot with this expert.
        u32 original;
    };

    SYMHEAP_INLINE u64 message_at() const { return exchange.call.me * job.message_bytes; }

    SYMHEAP_INLINE void clear() const {
        for (u32 expert = threadIdx.x; expert < job.experts; expert += THREADS) {
            shared.counts[expert] = 0;
        }
        if (threadIdx.x < MOST_MEMBERS) {
            shared.records[threadIdx.x] = shared.results[threadIdx.x] = 0;
        }
        if (threadIdx.x == 0) {
            shared.bad_id = NOWHERE;
        }
    }

    // One thread counts a slot. It gets the right places if all earlier tokens have been counted.
    SYMHEAP_INLINE Counted count(u32 index) const {
        Counted counted = {{NOWHERE, 0, 0, index}, NOWHERE, NOWHERE, index};
        const long long id = tokens.id(index);
        if (u64(id) >= job.experts) {
            if (id != -1) {
                atomicMin(&shared.bad_id, index);
            }
            return counted;
        }
        const u32 member = counted.member = job.owner(u32(id));
        bool has_record = false;
        for (u32 earlier = index - index % job.top_k; earlier < index; ++earlier) {
            const long long other = tokens.id(earlier);
            has_record |= u64(other) - job.first_expert(member) < job.experts_of(member);
            counted.original = other == id && earlier < counted.original ? earlier : counted.original;
        }
        if (counted.original == index) {
            counted.entry.expert = u32(id);
            counted.entry.position = atomicAdd(&shared.counts[id], 1u);
            counted.entry.result = atomicAdd(&shared.results[member], 1u);
            counted.record = has_record ? NOWHERE : atomicAdd(&shared.records[member], 1u);
        }
        return counted;
    }

    SYMHEAP_INLINE void send(u32 token, Fan &fan) const {
        const u32 slot = threadIdx.x, first = token * job.top_k;
        Counted counted = {};
        if (slot < job.top_k) {
            counted = count(first + slot);
            fan.entries[slot] = counted.entry;
            fan.records[slot] =
                counted.record == NOWHERE
                    ? nullptr
                    : exchange.to(counted.member, message_at()) + job.record_at(counted.record);
        }
        sync_block();
        const auto at = [&](u32 offset) {
            return [&fan, offset](u32 slot) {
                return fan.records[slot] == nullptr ? nullptr : fan.records[slot] + offset;
            };
        };
        if (job.scales != 0 && tokens.scales == nullptr) {
            quantise(job, tokens.values + u64(token) * job.result_bytes,
                     are_aligned(tokens.values, job.result_bytes), fan.records);
        } else {
            fan_out_row(tokens.values + u64(token) * job.row_bytes, job.row_bytes,
                        are_aligned(tokens.values, job.row_bytes), job.top_k, at(0));
            const u32 bytes = job.scales * sizeof(float);
            fan_out<u32>(tokens.scales + u64(token) * bytes, bytes, job.top_k, at(job.scales_at));
        }
        fan_out<Vector>((const char *)fan.entries, job.top_k * sizeof(Entry), job.top_k,
                        at(job.entries_at));
        if (slot < job.top_k) {
            job.origins[first + slot] = {counted.member, fan.entries[counted.original - first].result};
        }
    }

    SYMHEAP_INLINE void summarise() const {
        Board &board = exchange.board;
        for (u32 expert = threadIdx.x; expert < job.experts; expert += THREADS) {
            const u32 member = job.owner(expert);
            u32 *const counts = (u32 *)(exchange.to(member, message_at()) + sizeof(Summary));
            counts[expert - job.first_expert(member)] = shared.counts[expert];
        }
        if (const u32 member = threadIdx.x; member < exchange.call.size) {
            Summary summary = {shared.records[member], shared.results[member], 0};
            for (u32 earlier = 0; earlier < member; ++earlier) {
                summary.first_result += shared.results[earlier];
            }
            *(Summary *)exchange.to(member, message_at()) = summary;
            board.sent[member] = summary;
        }
        if (threadIdx.x == 0) {
            board.tokens = tokens.count;
            if (shared.bad_id != NOWHERE) {
                exchange.refuse(BAD_EXPERT, shared.bad_id / job.top_k, tokens.id(shared.bad_id));
            }
        }
    }

    const Exchange &exchange;
    const Job &job;
    const Tokens &tokens;
    Shared &shared;
};

} // namespace symheap::experts

#endif
