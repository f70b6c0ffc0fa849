// Groups the tokens that have come by expert, then by member, then in their order.
#ifndef SYMHEAP_EXPERTS_DISPATCH_RECEIVE_H
#define SYMHEAP_EXPERTS_DISPATCH_RECEIVE_H

#include "experts/exchange.h"
#include "experts/rows.h"

namespace symheap::experts {

class DispatchReceive {
  public:
    // The threads add up their rows in groups of this many.
    static constexpr u32 GROUP = 16;

    struct Shared {
        // Laid out as `Job::starts`.
        u32 counts[MOST_EXPERTS + MOST_MEMBERS];
        u32 rows_of_threads[THREADS];
        u32 rows_of_groups[THREADS / GROUP];
        u32 rows_needed;
        u32 records[MOST_MEMBERS];
        // Where a record goes, by slot. Two take turns, which spares a barrier.
        u32 rows[2][MOST_TOP_K];
    };

    SYMHEAP_INLINE DispatchReceive(const Exchange &exchange, const Batches &batches, Shared &shared)
        : exchange(exchange), job(exchange.job), size(exchange.call.size),
          experts(job.experts_of(exchange.call.me)), batches(batches), shared(shared) {}

    SYMHEAP_INLINE void run() const {
        if (!exchange.await([&] { return plan(); })) {
            return;
        }
        if (threadIdx.x < size) {
            shared.records[threadIdx.x] = exchange.board.received[threadIdx.x].records;
        }
        sync_block();
        u32 turn = 0;
        exchange.share_out(shared.records, [&](u32 member, u32 index) {
            deliver(member, message(member) + job.record_at(index), shared.rows[turn ^= 1]);
        });
        exchange.finish_receiving();
    }

  private:
    SYMHEAP_INLINE const char *message(u32 member) const {
        return exchange.from(member) + member * job.message_bytes;
    }

    // Works out `Job::starts`. Each thread takes some adjacent experts.
    SYMHEAP_INLINE bool plan() const {
        for (u32 index = threadIdx.x; index < experts * size; index += THREADS) {
            const u32 member = index / experts, expert = index % experts;
            shared.counts[expert * size + member] =
                ((const u32 *)(message(member) + sizeof(Summary)))[expert];
        }
        if (threadIdx.x < size) {
            exchange.board.received[threadIdx.x] = *(const Summary *)message(threadIdx.x);
        }
        if (threadIdx.x == 0) {
            shared.rows_needed = 0;
        }
        sync_block();
        const u32 each = (experts + THREADS - 1) / THREADS, first = threadIdx.x * each;
        const u32 end = first + each < experts ? first + each : experts;
        u32 rows = 0;
        for (u32 expert = first; expert < end; ++expert) {
            u32 count = 0;
            for (u32 member = 0; member < size; ++member) {
                count += shared.counts[expert * size + member];
            }
            batches.counts[expert] = count;
            rows += job.room(count);
        }
        u32 start = rows_before(rows);
        for (u32 expert = first; expert < end; ++expert) {
            u32 count = 0;
            for (u32 member = 0; member < size; ++member) {
                job.starts[expert * size + member] = start + count;
                count += shared.counts[expert * size + member];
            }
            atomicMax(&shared.rows_needed, count == 0 ? 0 : start + count);
            start += job.room(count);
        }
        sync_block();
        return exchange.decide([&] {
            exchange.board.rows_needed = shared.rows_needed;
            return exchange.expect_rows(shared.rows_needed, batches.capacity);
        });
    }

    // The sum of the earlier threads' `rows`.
    SYMHEAP_INLINE u32 rows_before(u32 rows) const {
        const u32 group = threadIdx.x / GROUP;
        shared.rows_of_threads[threadIdx.x] = rows;
        sync_block();
        u32 before = 0;
        for (u32 thread = group * GROUP; thread < threadIdx.x; ++thread) {
            before += shared.rows_of_threads[thread];
        }
        if (threadIdx.x % GROUP == GROUP - 1) {
            shared.rows_of_groups[group] = before + rows;
        }
        sync_block();
        for (u32 earlier = 0; earlier < group; ++earlier) {
            before += shared.rows_of_groups[earlier];
        }
        return before;
    }

    SYMHEAP_INLINE void deliver(u32 member, const char *record, u32 *rows) const {
        if (const u32 slot = threadIdx.x; slot < job.top_k) {
            const Entry entry = ((const Entry *)(record + job.entries_at))[slot];
            const u32 expert = entry.expert - job.first_expert(exchange.call.me);
            u32 row = NOWHERE;
            if (expert < experts) {
                row = job.starts[expert * size + member] + entry.position;
                job.owed[u64(member) * job.most_results + entry.result] = row;
                if (batches.sources != nullptr) {
                    batches.sources[row] = member * job.max_tokens * job.top_k + entry.source;
                }
            }
            rows[slot] = row;
        }
        sync_block();
        const auto in = [rows](char *array, u64 row_bytes) {
            return [=](u32 slot) {
                return rows[slot] == NOWHERE ? nullptr : array + rows[slot] * row_bytes;
            };
        };
        fan_out_row(record, job.row_bytes, are_aligned(batches.rows, job.row_bytes), job.top_k,
                    in(batches.rows, job.row_bytes));
        const u32 bytes = job.scales * sizeof(float);
        fan_out<u32>(record + job.scales_at, bytes, job.top_k, in(batches.scales, bytes));
    }

    const Exchange &exchange;
    const Job &job;
    const u32 size;
    const u32 experts;
    const Batches &batches;
    Shared &shared;
};

} // namespace symheap::experts

#endif
