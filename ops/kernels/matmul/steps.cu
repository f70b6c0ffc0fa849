// The kernels that go between the calls to copy engines and BLAS.
#include "matmul/spread.h"
#include "matmul/sum.h"

using namespace symheap;
using namespace symheap::matmul;

// The first meeting of a call is given the board, to stamp and to note the members' workspaces on.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_meet(const Call call, Board *board, u64 workspace) {
    const u64 ours[1] = {workspace};
    const bool has_met = meet(call, ours, [&](u32 member, const u64 *words) {
        if (board != nullptr) {
            board->announced[member].address = u64(announced_address(call, member, words[0]));
        }
    });
    if (has_met && board != nullptr && threadIdx.x == 0) {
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

// Sends a far `owner` its rows of some batches. All our partials are there, in their order.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_send_partials(const Call call, const Job job, u32 owner, u32 first_batch, u32 batches) {
    const Crew crew = crew_in_shared_memory(call, job);
    const Job &ours = crew.job();
    const Link link = Link::for_partials(crew);
    const u32 length = ours.length(owner), height = ours.partials_link.strip_rows;
    const u32 pieces = crew.is_well() ? parts(length, height) : 0;
    for (u32 piece = blockIdx.x; piece < batches * pieces; piece += gridDim.x) {
        const u32 batch = first_batch + piece / pieces, first = piece % pieces * height;
        const u32 rows = least(height, length - first), owned = batch * length + first;
        const Matrix from =
            ours.partials.from(batch * ours.starts[ours.size] + ours.starts[owner] + first, 0);
        const Matrix to = Matrix{link.slot(link.outgoing(owner)), from.pitch}.from(owned, 0);
        copy_rows({from, to, 0, rows, u32(from.pitch / sizeof(Element))});
        order_block();
        for (u32 row = threadIdx.x; row < rows; row += THREADS) {
            link.hand_over(owner, owned + row, 1);
        }
    }
}

// The near members' partials for this rank are in a slot for each member.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_sum_partials(const Call call, const Job job) {
    __shared__ u64 operands[MOST_MEMBERS];
    const Crew crew = crew_in_shared_memory(call, job);
    const Link link = Link::for_partials(crew);
    const Summation summation{crew.job(), operands, job.batches * crew.job().length(job.me)};
    for (u32 member = threadIdx.x; member < job.size; member += THREADS) {
        const u64 near = job.partials.at(u64(member) * summation.rows, 0);
        operands[member] = link.is_far(member) ? link.slot(member) : near;
    }
    sync_block();
    for (u32 piece = blockIdx.x; piece < summation.pieces(); piece += gridDim.x) {
        const Patch patch = summation.patch(piece);
        if (job.has_far() && !summation.await(crew, patch, job.near)) {
            return;
        }
        summation.sum(patch);
    }
}

// Passes on some `rows` of our shard of C, which are in the output.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_share_outputs(const Call call, const Job job, u32 first_row, u32 rows) {
    constexpr u32 HEIGHT = 16, WIDTH = 1024;
    __shared__ Spread::Shared shared;
    const Crew crew = crew_in_shared_memory(call, job);
    const u32 cols = job.products[0].cols, across = crew.is_well() ? parts(cols, WIDTH) : 0;
    for (u32 piece = blockIdx.x; piece < parts(rows, HEIGHT) * across; piece += gridDim.x) {
        crew.lead([&] {
            const u32 row = piece / across * HEIGHT, col = piece % across * WIDTH;
            const u32 width = least(WIDTH, cols - col);
            shared.patch = {first_row + row, least(HEIGHT, rows - row), col, width, across};
        });
        Spread(crew, shared).share();
    }
}

// Follows a meeting to which all came once they had shared their shards of C.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_deliver_outputs(const Call call, const Job job) {
    __shared__ Spread::Shared shared;
    const Crew crew = crew_in_shared_memory(call, job);
    if (crew.is_well()) {
        Spread(crew, shared).deliver([] { return true; });
    }
    crew.leave(false);
}
