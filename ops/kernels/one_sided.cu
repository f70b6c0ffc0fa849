// The one-sided operations that the host queues. It has checked their arguments.
#include "symheap.h"

using namespace symheap;
using namespace symheap::detail;

// Rows of bytes, and the signal that follows them.
struct Transfer {
    TeamView team;
    char *to;
    const char *from;
    u64 to_pitch;
    u64 from_pitch;
    u64 row_bytes;
    u64 rows;
    // Null for none. Only a grid of one block has one.
    u64 *signal;
    u64 value;
    u64 adds;
};

template <class Unit> SYMHEAP_INLINE void copy_rows(const Transfer &job, u64 thread, u64 threads) {
    u64 width = job.row_bytes / sizeof(Unit);
    u64 row = thread / width, column = thread % width;
    u64 rows_on = threads / width, columns_on = threads % width;
    while (row < job.rows) {
        const Unit *from = (const Unit *)(job.from + row * job.from_pitch);
        ((Unit *)(job.to + row * job.to_pitch))[column] = from[column];
        column += columns_on;
        row += rows_on + (column >= width);
        column -= column >= width ? width : 0;
    }
}

template <class Unit> SYMHEAP_INLINE void transfer(const Transfer &job, u64 thread, u64 threads) {
    if (job.rows == 1) {
        copy<Unit>(job.to, job.from, job.row_bytes, thread, threads);
    } else {
        copy_rows<Unit>(job, thread, threads);
    }
}

extern "C" __global__ void __launch_bounds__(512, 2) symheap_transfer(Transfer job) {
    u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x, threads = u64(gridDim.x) * blockDim.x;
    bool signals = thread == 0 && job.signal != nullptr && !job.team.has_failed();
    u64 bits = u64(job.to) | u64(job.from) | job.row_bytes | job.to_pitch | job.from_pitch;
    if (job.rows != 0) {
        if (bits % 16 == 0) {
            transfer<Vector>(job, thread, threads);
        } else if (bits % 8 == 0) {
            transfer<u64>(job, thread, threads);
        } else if (bits % 4 == 0) {
            transfer<u32>(job, thread, threads);
        } else if (bits % 2 == 0) {
            transfer<u16>(job, thread, threads);
        } else {
            transfer<u8>(job, thread, threads);
        }
    }
    order_block();
    if (signals) {
        symheap::detail::signal(job.signal, job.value, job.adds != 0);
    } else if (threadIdx.x == 0) {
        // The end of a kernel need not release its writes to other GPUs.
        fence_system();
    }
}

// An element of a window, and where the value that it held goes, unless that is null.
struct Target {
    TeamView team;
    void *word;
    void *result;
    u64 bytes;

    SYMHEAP_INLINE void deliver(u64 value) const {
        if (result != nullptr && bytes == 4) {
            *(u32 *)result = u32(value);
        } else if (result != nullptr) {
            *(u64 *)result = value;
        }
    }
};

enum Change : u32 { ADD, SWAP, COMPARE_SWAP };

template <class Word> SYMHEAP_INLINE Word change(Word *word, u32 how, Word value, Word expected) {
    return how == ADD    ? fetch_add(word, value)
           : how == SWAP ? exchange(word, value)
                         : compare_exchange(word, expected, value);
}

extern "C" __global__ void symheap_atomic(Target target, u32 how, u64 value, u64 expected) {
    // Peers may take it for a signal, and after a failure the stream's data may be garbage.
    if (target.team.has_failed()) {
        // The kernel that gave up may not have said so yet, and the host must not use the result.
        store_release(&target.team.state->status->is_failing, u64(1));
        return;
    }
    fence_system();
    target.deliver(target.bytes == 4 ? change((u32 *)target.word, how, u32(value), u32(expected))
                                     : change((u64 *)target.word, how, value, expected));
    fence_system();
}

// Signed words compare as unsigned ones once their `sign` bit is flipped.
extern "C" __global__ void symheap_wait_until(Target target, u64 value, u64 sign, u32 accepted,
                                              u32 writer) {
    u64 seen = 0;
    bool has_come = wait_for_writer(target.team, writer, [&] {
        seen = target.bytes == 4 ? load_acquire((const u32 *)target.word)
                                 : load_acquire((const u64 *)target.word);
        return (accepted & compare(seen ^ sign, value ^ sign)) != 0;
    });
    if (has_come) {
        target.deliver(seen);
    }
}
