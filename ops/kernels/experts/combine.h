// Returns each result to its token's rank, which sums a token's in the order of its slots.
//
// A member's results are adjacent in the inbox, so that one put brings them all.
#ifndef SYMHEAP_EXPERTS_COMBINE_H
#define SYMHEAP_EXPERTS_COMBINE_H

#include "experts/exchange.h"
#include "experts/rows.h"

namespace symheap::experts {

SYMHEAP_INLINE void send_results(const Exchange &exchange, const Results &results) {
    __shared__ u32 counts[MOST_MEMBERS];
    __shared__ char *targets[MOST_MEMBERS];
    const Job &job = exchange.job;
    const Board &board = exchange.board;
    const auto parcel = [&](u32 member) {
        const Summary &summary = board.received[member];
        return Parcel{u64(summary.first_result) * job.result_pitch,
                      u64(summary.results) * job.result_pitch};
    };
    if (const u32 member = threadIdx.x; member < exchange.call.size) {
        counts[member] = board.received[member].results;
        targets[member] = exchange.to(member, parcel(member).offset);
    }
    const auto has_rows = [&] { return exchange.expect_rows(board.rows_needed, results.capacity); };
    if (!exchange.may_send() || !exchange.decide(has_rows)) {
        return;
    }
    exchange.share_out(counts, [&](u32 member, u32 index) {
        const u64 row = job.owed[u64(member) * job.most_results + index];
        fan_out_row(results.rows + row * job.result_bytes, job.result_bytes,
                    are_aligned(results.rows, job.result_bytes), 1,
                    [&](u32) { return targets[member] + u64(index) * job.result_pitch; });
    });
    exchange.finish_sending(parcel);
}

SYMHEAP_INLINE void sum_results(const Exchange &exchange, const Sums &sums) {
    // Two take turns, which spares a barrier.
    __shared__ Term terms[2][MOST_TOP_K];
    const Job &job = exchange.job;
    const Board &board = exchange.board;
    const auto has_tokens = [&] { return exchange.expect(board.tokens == sums.count); };
    if (!exchange.await([&] { return exchange.decide(has_tokens); })) {
        return;
    }
#pragma unroll 1
    for (u32 token = blockIdx.x, turn = 0; token < sums.count; token += gridDim.x, turn ^= 1) {
        if (const u32 slot = threadIdx.x; slot < MOST_TOP_K) {
            const u32 index = token * job.top_k + slot;
            Term term = {};
            if (slot < job.top_k && job.origins[index].member != NOWHERE) {
                const Origin origin = job.origins[index];
                const u64 row = board.sent[origin.member].first_result + origin.result;
                term = {exchange.from(origin.member) + row * job.result_pitch, sums.weights[index]};
            }
            terms[turn][slot] = term;
        }
        sync_block();
        char *const output = sums.output + u64(token) * job.result_bytes;
        const bool is_aligned = are_aligned(sums.output, job.result_bytes);
        job.dtype == Type::F32   ? sum_row<F32>(job, terms[turn], output, is_aligned)
        : job.dtype == Type::F16 ? sum_row<F16>(job, terms[turn], output, is_aligned)
                                 : sum_row<Bf16>(job, terms[turn], output, is_aligned);
    }
    exchange.finish_receiving();
}

} // namespace symheap::experts

#endif
