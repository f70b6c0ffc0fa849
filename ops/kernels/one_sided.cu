// The one-sided operations that the host queues. It has checked their arguments.
#include "target.h"

using namespace symheap;
using namespace symheap::detail;

struct Rows {
    char *to;
    const char *from;
    u64 to_pitch;
    u64 from_pitch;
    u64 row_bytes;
    u64 rows;
};

// Rows of bytes, and the signal that follows them.
struct NearTransfer {
    TeamView team;
    Rows rows;
    // Null for none. Only a grid of one block has one.
    u64 *signal;
    u64 value;
    u64 adds;
};

template <class Unit> SYMHEAP_INLINE void copy_rows(const Rows &job, u64 thread, u64 threads) {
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

template <class Unit> SYMHEAP_INLINE void copy_by(const Rows &job, u64 thread, u64 threads) {
    if (job.rows == 1) {
        copy<Unit>(job.to, job.from, job.row_bytes, thread, threads);
    } else {
        copy_rows<Unit>(job, thread, threads);
    }
}

SYMHEAP_INLINE void copy_widest(const Rows &job, u64 thread, u64 threads) {
    u64 bits = u64(job.to) | u64(job.from) | job.row_bytes | job.to_pitch | job.from_pitch;
    if (bits % 16 == 0) {
        copy_by<Vector>(job, thread, threads);
    } else if (bits % 8 == 0) {
        copy_by<u64>(job, thread, threads);
    } else if (bits % 4 == 0) {
        copy_by<u32>(job, thread, threads);
    } else if (bits % 2 == 0) {
        copy_by<u16>(job, thread, threads);
    } else {
        copy_by<u8>(job, thread, threads);
    }
}

extern "C" __global__ void __launch_bounds__(512, 2) symheap_transfer(NearTransfer job) {
    u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x, threads = u64(gridDim.x) * blockDim.x;
    bool signals = thread == 0 && job.signal != nullptr && !job.team.has_failed();
    if (job.rows.rows != 0) {
        copy_widest(job.rows, thread, threads);
    }
    order_block();
    if (signals) {
        symheap::detail::signal(job.signal, job.value, job.adds != 0);
    } else if (threadIdx.x == 0) {
        // The end of a kernel need not release its writes to other GPUs.
        fence_system();
    }
}

// Rows that go to or come from a far member. Places there are packed keys.
struct FarTransfer {
    TeamView team;
    u32 member;
    u32 is_get;
    char *local;
    // Or IN_PAYLOAD. With a key there is one row, which the link reads where it is.
    u64 local_key;
    u64 local_pitch;
    u64 remote;
    u64 pitch;
    u64 row_bytes;
    u64 rows;
    // 0 for none.
    u64 signal;
    u64 value;
    u32 adds;
    // Whether this grid, of one block, sends the signal and waits for the put to take effect.
    u32 is_last;
};

// The blocks take turns at the pieces, each of which is whole rows or a part of one.
SYMHEAP_INLINE void move_pieces(const FarTransfer &job, const far::Signal &signal) {
    u64 most = job.local_key == IN_PAYLOAD ? MOST_PAYLOAD : job.row_bytes;
    u64 width = job.row_bytes < most ? job.row_bytes : most, height = most / width;
    u64 across = (job.row_bytes + width - 1) / width;
    u64 pieces = (job.rows + height - 1) / height * across;
    bool is_well = true;
    for (u64 piece = blockIdx.x; is_well && piece < pieces; piece += gridDim.x) {
        u64 row = piece / across * height, column = piece % across * width;
        u64 bytes = job.row_bytes - column < width ? job.row_bytes - column : width;
        u64 rows = job.rows - row < height ? job.rows - row : height;
        u64 remote = job.remote + row * job.pitch + column;
        Access access = far::transfer(job.member, job.is_get ? GET : PUT, remote, bytes, signal);
        access.update = piece + 1 == pieces ? signal.update : Update::NONE;
        access.local = job.local_key;
        access.pitch = job.pitch;
        access.rows = rows;
        is_well = far::carry(Block{}, job.team, access, [&](char *payload, AccessSlot &) {
            char *local = job.local + row * job.local_pitch + column;
            u64 to_pitch = job.is_get ? job.local_pitch : bytes;
            u64 from_pitch = job.is_get ? bytes : job.local_pitch;
            char *to = job.is_get ? local : payload, *from = job.is_get ? payload : local;
            if (job.local_key == IN_PAYLOAD) {
                copy_widest({to, from, to_pitch, from_pitch, bytes, rows}, threadIdx.x, blockDim.x);
            }
        });
    }
}

extern "C" __global__ void __launch_bounds__(256) symheap_far_transfer(FarTransfer job) {
    Update how = job.adds != 0 ? Update::ADD : Update::SET;
    how = job.is_last && job.signal != 0 ? how : Update::NONE;
    far::Signal signal = {how, job.signal, job.value};
    if (job.rows != 0) {
        move_pieces(job, signal);
    }
    if (threadIdx.x == 0) {
        if (job.rows == 0 && signal.update != Update::NONE) {
            Access access = far::transfer(job.member, NO_TRANSFER, 0, 0, signal);
            far::carry(Thread{}, job.team, access, [](char *, AccessSlot &) {});
        }
        if (job.is_last) {
            far::quiet(job.team);
        }
        reports_failure(job.team);
    }
}

SYMHEAP_INLINE u64 change_fenced(void *word, u64 bytes, Update how, u64 value, u64 expected) {
    fence_system();
    u64 held = bytes == 4 ? change((u32 *)word, how, u32(value), u32(expected))
                          : change((u64 *)word, how, value, expected);
    fence_system();
    return held;
}

extern "C" __global__ void symheap_atomic(Target target, u32 how, u64 value, u64 expected) {
    // Peers may take it for a signal, and after a failure the stream's data may be garbage.
    if (reports_failure(target.team)) {
        return;
    }
    if (target.word != nullptr) {
        target.deliver(change_fenced(target.word, target.bytes, Update(how), value, expected));
        return;
    }
    u64 held = far::update(Thread{}, target.team, target.member, target.key, target.bytes,
                           Update(how), value, expected);
    if (!reports_failure(target.team)) {
        target.deliver(held);
    }
}

// A far member's atomic or signal, on this GPU's memory.
extern "C" __global__ void symheap_serve(void *word, u64 bytes, u64 *result, u32 how, u64 value,
                                         u64 expected) {
    *result = change_fenced(word, bytes, Update(how), value, expected);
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
