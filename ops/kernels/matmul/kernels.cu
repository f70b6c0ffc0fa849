// The fused ops, for one element type and one shape of tile.
#include "matmul/gather.h"
#include "matmul/scatter.h"

using namespace symheap;
using namespace symheap::matmul;

// Nothing that is read from shared memory stays in a register across a barrier. What is worked out
// from parameters does, for the whole kernel, and the main loop has no register to spare.
SYMHEAP_INLINE Crew crew_in_shared_memory(const Call &call, const Job &job) {
    __shared__ Call shared_call;
    __shared__ Job shared_job;
    if (threadIdx.x == 0) {
        shared_call = call;
    }
    for (u32 word = threadIdx.x; word < sizeof(Job) / sizeof(u32); word += THREADS) {
        reinterpret_cast<u32 *>(&shared_job)[word] = reinterpret_cast<const u32 *>(&job)[word];
    }
    sync_block();
    return {shared_call, shared_job};
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_all_gather_matmul(const Call call, const Job job) {
    __shared__ Gather::Shared shared;
    const Crew crew = crew_in_shared_memory(call, job);
    Gather(crew, shared).run();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_matmul_reduce_scatter(const Call call, const Job job) {
    __shared__ Scatter::Shared shared;
    const Crew crew = crew_in_shared_memory(call, job);
    Scatter(crew, shared).run();
}

// The rest go between the calls to copy engines and BLAS.

// The first meeting of a call is given the board, to stamp.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_meet(const Call call, Board *board) {
    const u64 nothing[1] = {};
    if (meet(call, nothing, [](u32, const u64 *) {}) && board != nullptr && threadIdx.x == 0) {
        board->stamp = load_relaxed(&call.team->sequence);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) symheap_copy_matrix(const RowCopy copy) {
    copy_rows(copy, blockIdx.x, gridDim.x);
}

// Sends our shard to the far members, and brings theirs into the buffer.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_carry_shards(const Call call, const Job job) {
    __shared__ Strip strip;
    __shared__ RowCopy copy;
    const Crew crew = crew_in_shared_memory(call, job);
    const Courier courier(crew, strip, copy);
    if (crew.is_well()) {
        while (courier.send()) {
        }
        while (courier.collect(true)) {
        }
    }
    crew.leave(false);
}

// Sends a far `owner` its rows of some batches. The buffer holds all our partials, in their order.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_send_partials(const Call call, const Job job, u32 owner, u32 first_batch, u32 batches) {
    const Crew crew = crew_in_shared_memory(call, job);
    const Job &ours = crew.job();
    const Link link(crew);
    const u32 length = ours.length(owner), height = ours.link.strip_rows;
    const u32 pieces = crew.is_well() ? parts(length, height) : 0;
    for (u32 piece = blockIdx.x; piece < batches * pieces; piece += gridDim.x) {
        const u32 batch = first_batch + piece / pieces, first = piece % pieces * height;
        const u32 rows = least(height, length - first), owned = batch * length + first;
        const Matrix from =
            ours.buffer.from(batch * ours.starts[ours.size] + ours.starts[owner] + first, 0);
        const Matrix to = Matrix{link.slot(link.outgoing(owner)), from.pitch}.from(owned, 0);
        copy_rows({from, to, 0, rows, u32(from.pitch / sizeof(Element)), 0, 0, 0});
        order_block();
        for (u32 row = threadIdx.x; row < rows; row += THREADS) {
            link.hand_over(owner, owned + row, 1);
        }
    }
}

// The buffer holds the near members' partials for this rank, in a slot for each member.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_sum_partials(const Call call, const Job job) {
    __shared__ u64 operands[MOST_MEMBERS];
    const Crew crew = crew_in_shared_memory(call, job);
    const Link link(crew);
    const Summation summation{crew.job(), operands, job.batches * crew.job().length(job.me)};
    for (u32 member = threadIdx.x; member < job.size; member += THREADS) {
        const u64 near = job.buffer.at(u64(member) * summation.rows, 0);
        operands[member] = link.is_far(member) ? link.slot(member) : near;
    }
    sync_block();
    for (u32 piece = blockIdx.x; summation.has(piece); piece += gridDim.x) {
        if (job.has_far() && !summation.await(crew, piece, job.near)) {
            return;
        }
        summation.sum(piece);
    }
}
