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

extern "C" __global__ void __launch_bounds__(THREADS, 1) symheap_meet(const Call call) {
    const u64 nothing[1] = {};
    meet(call, nothing, [](u32, const u64 *) {});
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) symheap_copy_matrix(const RowCopy copy) {
    copy_rows(copy, blockIdx.x, gridDim.x);
}

// The buffer holds the members' partials for this rank, one after another.
extern "C" __global__ void __launch_bounds__(THREADS, 1) symheap_sum_partials(const Job job) {
    __shared__ u64 operands[MOST_MEMBERS];
    const Summation summation{job, operands, job.batches * job.length(job.me)};
    for (u32 member = threadIdx.x; member < job.size; member += THREADS) {
        operands[member] = job.buffer.at(u64(member) * summation.rows, 0);
    }
    sync_block();
    for (u32 piece = blockIdx.x; summation.has(piece); piece += gridDim.x) {
        summation.sum(piece);
    }
}
