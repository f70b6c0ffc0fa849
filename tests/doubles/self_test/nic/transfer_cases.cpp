// Bytes arrive, in the worst order that is allowed.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <tuple>
#include <vector>

#include "self_test/nic/end.h"

namespace {

constexpr auto WRITE = IBV_WR_RDMA_WRITE, READ = IBV_WR_RDMA_READ;
constexpr auto ADD = IBV_WR_ATOMIC_FETCH_AND_ADD, SWAP = IBV_WR_ATOMIC_CMP_AND_SWP;

// Runs `attempt` until it has shown what lateness makes likely. The case's alarm ends it otherwise.
template <typename Attempt>
void eventually(Attempt attempt) {
    while (!attempt()) continue;
}

CASE(bytes_of_any_length_and_alignment_go_there_and_back, nic, "NIC_LATE=2", nullptr) {
    auto [near, other, far] = Pair();
    for (Word at = 0; at < region_bytes / 2; ++at) near.memory[at] = at % 251 + 1;
    for (uint32_t bytes : {0, 1, 7, 8, 13, 65536, 65537, 500000}) {
        for (Word shift : {1, 8}) {
            char* back = near.memory + region_bytes / 2 + 3;
            std::memset(other.memory, 0, bytes + 16);
            std::memset(back, 0, bytes + 16);
            EXPECT(near.run(WRITE, bytes, far + shift), IBV_WC_SUCCESS);
            OK(std::memcmp(other.memory + shift, near.memory, bytes));
            OK(other.memory[shift - 1] | other.memory[shift + bytes]);
            OK(near.post(READ, near.part(back - near.memory, bytes), far + shift));
            EXPECT(near.wait(), IBV_WC_SUCCESS);
            OK(std::memcmp(back, near.memory, bytes) | back[bytes]);
        }
    }
}

CASE(atomics_give_the_old_value, nic, "", nullptr) {
    auto [near, other, far] = Pair();
    other.word() = 5;
    for (auto [opcode, operand, old] : {std::tuple{ADD, 2, 5}, {SWAP, 6, 7}, {SWAP, 7, 7}}) {
        EXPECT(near.run(opcode, 8, far, operand, 9), IBV_WC_SUCCESS);
        EXPECT(near.word(), old);
    }
    EXPECT(other.word(), 9);
}

// How many of 200 additions to one word are lost, if half come through the second device.
Word lost_additions(int second_device) {
    Pair first, second(second_device);
    Far same_word = far_of(second.other.region(first.other.memory, 8));
    for (int round = 0; round < 100; ++round) {
        OK(first.near.post(ADD, first.near.part(0, 8), first.far, IBV_SEND_SIGNALED, 1));
        OK(second.near.run(ADD, 8, same_word, 1) | first.near.wait());
    }
    return 200 - first.other.word();
}

CASE(atomics_are_atomic_within_one_nic_only, nic, "NICS=2 NIC_LATE=1", nullptr) {
    EXPECT(lost_additions(0), 0);
    eventually([] { return lost_additions(1) > 0; });
}

CASE(an_atomic_loses_the_cpus, nic, "NIC_LATE=1 NIC_LAG=2000", nullptr) {
    Pair pair;
    eventually([&] {
        Word added = pair.other.word() = 0;
        OK(pair.near.post(ADD, pair.near.part(0, 8), pair.far));
        for (; ibv_poll_cq(pair.near.cq, 1, &pair.near.last) == 0; ++added, usleep(100)) {
            __atomic_fetch_add(&pair.other.word(), 1, __ATOMIC_SEQ_CST);
        }
        return pair.other.word() < added;
    });
}

CASE(a_source_is_read_late_unless_it_is_inline, nic, "NIC_LATE=1 NIC_LAG=2000", nullptr) {
    Pair pair;
    auto sent = [&](unsigned flags) {
        pair.near.word() = 1;
        OK(pair.near.post(WRITE, pair.near.part(0, 8), pair.far, IBV_SEND_SIGNALED | flags));
        pair.near.word() = 2;
        OK(pair.near.wait());
        return pair.other.word();
    };
    EXPECT(sent(IBV_SEND_INLINE), 1);
    eventually([&] { return sent(0) == 2; });
}

CASE(a_write_passes_a_read_unless_it_is_fenced, nic, "NIC_LATE=1 NIC_LAG=2000", nullptr) {
    Pair pair;
    auto seen = [&](unsigned flags) {
        pair.other.word() = 1;
        pair.near.word(1) = 2;
        OK(pair.near.post(READ, pair.near.part(0, 8), pair.far, 0));
        OK(pair.near.post(WRITE, pair.near.part(8, 8), pair.far, IBV_SEND_SIGNALED | flags));
        OK(pair.near.wait());
        return pair.near.word();
    };
    EXPECT(seen(IBV_SEND_FENCE), 1);
    eventually([&] { return seen(0) == 2; });
}

CASE(a_writes_end_lands_first_but_no_later_write_does, nic, "NIC_LATE=1 NIC_LAG=2000", nullptr) {
    Pair pair;
    End &near = pair.near, &other = pair.other;
    eventually([&] {
        Word round = near.word(0) = near.word(1) = near.word(2) = other.word(2) + 1;
        OK(near.post(WRITE, near.part(0, 16), pair.far, 0));
        OK(near.post(WRITE, near.part(16, 8), pair.far + 16));
        while (other.word(1) != round) usleep(100);
        bool was_torn = other.word(0) != round;
        while (other.word(2) != round) continue;
        EXPECT(other.word(0), round);
        OK(near.wait());
        return was_torn;
    });
}

CASE(queue_pairs_pass_each_other, nic, "NIC_LATE=2 NIC_LAG=2000", nullptr) {
    Pair first, second;
    eventually([&] {
        Word round = ++first.near.word();
        OK(first.near.post(WRITE, first.near.part(0, 8), first.far));
        OK(second.near.run(WRITE, 8, second.far));
        bool has_passed = first.other.word() != round;
        OK(first.near.wait());
        return has_passed;
    });
}

CASE(shared_pages_stay_pinned_when_others_take_their_address, nic, "", nullptr) {
    auto [near, other, far] = Pair();
    auto replace = [](char* start, Word bytes) {
        mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    };
    other.word(512) = 1;
    replace(other.memory + 4096, 4096);
    other.word(512) = 2;
    Far afresh = far_of(other.region(other.memory, 3 * 4096));
    for (auto [key, value] : {std::pair{far, 1}, {afresh, 2}}) {
        OK(near.run(READ, 3 * 4096, key));
        EXPECT(near.word(512), value);
    }
}

// Has an end's queue pair bind a new key.
int bind(End& end, std::vector<ibv_sge> entries, Far& far) {
    mlx5dv_mkey_init_attr wanted{end.pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 8};
    mlx5dv_mkey* key = mlx5dv_create_mkey(&wanted);
    far = {0, key->rkey};
    ibv_qp_ex* builder = ibv_qp_to_qp_ex(end.qp);
    ibv_wr_start(builder);
    builder->wr_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
    mlx5dv_wr_mr_list(mlx5dv_qp_ex_from_ibv_qp_ex(builder), key, all_rights, entries.size(),
                      entries.data());
    int error = ibv_wr_complete(builder);
    return error ? error : end.wait();
}

CASE(an_indirect_key_joins_its_entries, nic, "", "out of the key's bounds") {
    auto [near, other, far] = Pair();
    OK(bind(other, {other.part(100, 3), other.part(0, 4)}, far));
    std::strcpy(near.memory, "abcdef");
    OK(near.run(WRITE, 6, far + 1));
    OK(std::strcmp(other.memory + 101, "ab") | std::strcmp(other.memory, "cdef"));
    EXPECT(near.run(WRITE, 7, far + 1), IBV_WC_REM_ACCESS_ERR);
}

CASE(an_indirect_keys_entries_must_fit_inline, nic, "", "no room") {
    auto [near, other, far] = Pair();
    OK(bind(other, std::vector(4, other.part(0, 1)), far));
    EXPECT(bind(other, std::vector(5, other.part(0, 1)), far), ENOMEM);
}

}  // namespace
