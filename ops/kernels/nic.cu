// What the host queues for a NIC that kernels drive. It has checked the arguments.
#include "target.h"

using namespace symheap;
using namespace symheap::detail;

// Rows that go to or come from a member, and the signal that follows them.
struct NicTransfer {
    TeamView team;
    // The window's table, and its bytes.
    const Peer *peers;
    u64 window_bytes;
    char *local;
    u64 local_pitch;
    u64 offset;
    u64 pitch;
    u64 row_bytes;
    u64 rows;
    u32 member;
    u32 is_get;
    // Only a grid of one block has a signal.
    u64 word;
    u64 value;
    u32 word_key;
    u32 update;
};

// A put is followed by a signal or a quiet, which sends it.
template <class Scope>
SYMHEAP_INLINE bool move(Scope scope, const NicTransfer &job, u64 row, u64 column, u64 bytes) {
    nic::Remote remote = job.peers[job.member].remote(job.member, job.offset + row * job.pitch + column);
    char *local = job.local + row * job.local_pitch + column;
    if (job.is_get != 0) {
        return nic::get<u8>(scope, job.team, remote, local, bytes);
    }
    nic::Remote own = job.peers[job.team.me].remote(job.team.me, 0);
    Extents keys = nic::keys_of_source(scope, job.team, u64(local), bytes, own, job.window_bytes);
    return nic::put<u8>(scope, job.team, remote, local, bytes, keys, {}, true);
}

// A narrow row is one thread's, and a wide one a block's. The blocks share a single row.
SYMHEAP_INLINE void move_rows(const NicTransfer &job) {
    if (job.rows > 1 && job.row_bytes < nic::IN_PLACE_FROM) {
        u64 row = u64(blockIdx.x) * blockDim.x + threadIdx.x;
        while (row < job.rows && move(Thread{}, job, row, 0, job.row_bytes)) {
            row += u64(gridDim.x) * blockDim.x;
        }
        return;
    }
    u64 across = job.rows == 1 ? gridDim.x : 1;
    u64 width = (job.row_bytes / across + sizeof(Vector)) / sizeof(Vector) * sizeof(Vector);
    bool is_well = true;
#pragma unroll 1
    for (u64 piece = blockIdx.x; is_well && piece < job.rows * across; piece += gridDim.x) {
        u64 column = nic::least(piece % across * width, job.row_bytes);
        is_well = move(Block{}, job, piece / across, column, nic::least(width, job.row_bytes - column));
    }
}

// With no rows and no signal, it is a quiet.
extern "C" __global__ void __launch_bounds__(256, 1) symheap_nic_transfer(NicTransfer job) {
    bool has_work = job.rows != 0 || Update(job.update) != Update::NONE;
    if (has_work && threadIdx.x == 0 && nic::has_ended(job.team.state, job.member)) {
        job.team.give_up(PEER_GONE, job.member, [](Report &report) { report.waiter = ACCESS; });
    }
    // The stream's earlier kernels may have left puts on any channel.
#pragma unroll 1
    for (u32 pass = 0; pass < 1 + has_work; ++pass) {
        if (pass != 0) {
            move_rows(job);
            order_block();
            if (threadIdx.x == 0) {
                nic::Signal signal = {Update(job.update), {job.word, job.word_key}, job.value};
                nic::put<u8>(Thread{}, job.team, {job.member, 0, {}}, nullptr, 0, {}, signal, false);
            }
            order_block();
        }
        nic::quiet(Block{}, job.team);
        order_block();
    }
    if (threadIdx.x == 0) {
        reports_failure(job.team);
    }
}

extern "C" __global__ void symheap_nic_atomic(Target target, u32 how, u64 value, u64 expected) {
    fence_system();
    nic::quiet(Thread{}, target.team);
    u64 held = nic::update(target.team, target.member, {u64(target.word), u32(target.key)},
                           target.bytes, Update(how), value, expected);
    if (target.team.nic->is_unordered != 0) {
        nic::quiet(Thread{}, target.team);
    }
    if (!reports_failure(target.team)) {
        target.deliver(held);
    }
}

// Writes `value` to a word, and fetches it by an atomic. The outcome is 1 if it came back, and
// otherwise the queue's complaint.
extern "C" __global__ void symheap_nic_trial(Queue *queue, u64 address, u32 key, u64 value,
                                             u64 timeout, u64 *outcome) {
    Patience patience;
    auto look = [&] { return queue->complaint() != 0 ? STOPPED : NONE; };
    auto endures = [&] { return patience.turn(timeout, look) == NONE; };
    auto fill = [&](u64 first) {
        store_relaxed((u64 *)queue->payload(first), u64(0));
        mlx5::Pen pen = queue->pen(first);
        pen.write_word({address, key}, value, mlx5::PLAIN);
        pen.add({address, key}, sizeof(u64), 0, {u64(queue->payload(first)), queue->site.payload_key});
    };
    bool has_come = false;
    auto take = [&](u64 first) {
        do {
            has_come = load_acquire((const u64 *)queue->payload(first)) == value;
        } while (!has_come && endures());
    };
    submit(Thread{}, *queue, 2, Awaits::ANSWER, fill, take, endures);
    store_release(outcome, u64(has_come ? 1 : queue->complaint()));
}
