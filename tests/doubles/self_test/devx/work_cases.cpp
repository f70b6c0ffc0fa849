// What a send queue does, and what it refuses.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "self_test/devx/sender.h"

namespace {

constexpr auto WRITE = MLX5_OPCODE_RDMA_WRITE, READ = MLX5_OPCODE_RDMA_READ, NOP = MLX5_OPCODE_NOP;
constexpr auto ADD = MLX5_OPCODE_ATOMIC_FA, SWAP = MLX5_OPCODE_ATOMIC_CS;
constexpr auto MASKED_ADD = MLX5_OPCODE_ATOMIC_MASKED_FA,
               MASKED_SWAP = MLX5_OPCODE_ATOMIC_MASKED_CS;
constexpr auto MALFORMED = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
// Hundreds of times as long as a completion takes.
constexpr int a_while = 50;

void write_and_read_back(int socket, int gid_index) {
    Sender own(gid_index);
    own.peer = swap_cards(socket, own.card());
    OK(own.connect());
    swap_cards(socket, {});
    for (Word at = 0; at < 200000; ++at) own.memory[at] = at % 251;
    own.transfer(WRITE, own.part(0, 200000), own.peer.memory + 300001, 0);
    own.transfer(READ, own.part(600000, 200000), own.peer.memory + 300001);
    OK(own.run());
    EXPECT(be16toh(own.completion.wqe_counter), 1);
    OK(memcmp(own.memory, own.memory + 600000, 200000));
    swap_cards(socket, {});
    OK(memcmp(own.memory, own.memory + 300001, 200000));
}

CASE(devx_pairs_of_two_processes_meet_on_infiniband, nic, "", nullptr) {
    auto each = [](int socket) { write_and_read_back(socket, 0); };
    with_other_process("HOST=1", each, each);
}

CASE(devx_pairs_of_two_processes_meet_on_roce, nic, "NICS=roce", nullptr) {
    auto each = [](int socket) { write_and_read_back(socket, 3); };
    with_other_process("HOST=1", each, each);
}

CASE(inline_data_runs_round_the_ring, nic, "", nullptr) {
    Loop loop;
    for (Word bytes = 1; bytes < 200; ++bytes) {
        std::string text(bytes, 0);
        for (Word at = 0; at < bytes; ++at) text[at] = bytes + at;
        loop.write_inline(text, loop.far);
        loop.record();
        // As libmlx5 rings.
        loop.ring(*loop.segment<Word>(0));
        OK(loop.wait());
        OK(memcmp(loop.memory + region_bytes / 2, text.c_str(), bytes + 1));
    }
}

CASE(indexes_wrap_and_nops_complete_in_turn, nic, "NIC_LATE=0", nullptr) {
    Loop loop;
    constexpr Word batches = 65536 / depth + 10;
    for (Word batch = 0; batch < batches; ++batch) {
        loop.word() = batch;
        loop.transfer(WRITE, loop.part(0, 8), loop.far, 0);
        for (Word at = 1; at < depth; ++at)
            loop.begin(NOP, 1, at + 1 < depth ? 0 : MLX5_WQE_CTRL_CQ_UPDATE);
        OK(loop.run());
        EXPECT(be16toh(loop.completion.wqe_counter), uint16_t(loop.last_index));
        EXPECT(loop.far_word(), batch);
    }
    EXPECT(count_of("doorbells"), batches);
    EXPECT(count_of("WQEs"), batches * depth);
    EXPECT(count_of("CQEs"), batches);
}

CASE(atomics_heed_their_masks, nic, "", nullptr) {
    Loop loop;
    auto check = [&](uint8_t opcode, Word width, std::initializer_list<Word> operands, Word left) {
        loop.far_word() = 0x11223344ffffffff;
        loop.word() = 0;
        loop.atomic(opcode, width, loop.far, operands);
        OK(loop.run());
        EXPECT(loop.far_word(), left);
        EXPECT(loop.word(), width == 8 ? 0x11223344ffffffff : 0xffffffff);
    };
    check(ADD, 8, {1, 0}, 0x1122334500000000);
    check(SWAP, 8, {5, 0x11223344ffffffff}, 5);
    check(SWAP, 8, {5, 0xffffffff}, 0x11223344ffffffff);
    check(MASKED_ADD, 4, {2, 0}, 0x1122334400000001);
    check(MASKED_ADD, 8, {1, 0x8000}, 0x11223344ffff0000);
    check(MASKED_SWAP, 4, {0x1234, 0xf, 0xff, 0xf}, 0x11223344ffffff34);
    check(MASKED_SWAP, 4, {0x1234, 0xf, 0xff, 0x1f}, 0x11223344ffffffff);
    check(MASKED_SWAP, 8, {7, 1, ~Word(0), 0}, 7);
    loop.atomic(MASKED_ADD, 4, loop.far + 4, {0x01020304, 0});
    OK(loop.run());
    loop.atomic(MASKED_ADD, 4, loop.far + 4, {0, 0});
    OK(loop.run());
    EXPECT(uint32_t(loop.word()), 0x04030201);
}

CASE(long_answers_may_be_big_endian_too, nic, "NIC_ENDIAN=big", nullptr) {
    Loop loop;
    loop.far_word() = 1;
    loop.atomic(ADD, 8, loop.far, {1, 0});
    OK(loop.run());
    EXPECT(loop.far_word(), 2);
    EXPECT(loop.word(), Word(1) << 56);
}

CASE(masked_atomics_need_their_mode, nic, "", "atomic_mode") {
    Loop loop(MLX5_CMD_OP_RST2INIT_QP,
              [](void* in) { DEVX_SET(rst2init_qp_in, in, qpc.atomic_mode, 1); });
    loop.atomic(MASKED_ADD, 4, loop.far, {1, 0});
    EXPECT(loop.run(), MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
}

CASE(a_record_alone_wakes_nothing, nic, "", nullptr) {
    Loop loop;
    loop.begin(NOP, 1);
    Word first = loop.doorbell();
    loop.begin(NOP, 1);
    loop.record();
    EXPECT(loop.wait(a_while), no_completion);
    loop.ring(first);
    OK(loop.wait());
    EXPECT(loop.wait(a_while), no_completion);
    OK(loop.run());
}

CASE(no_doorbell_is_lost_on_a_shared_register, nic, "", nullptr) {
    Loop first;
    Sender second = first;
    second.queues = first.memory;
    memset(second.queues + second.completions_at, 0xff, 4096);
    second.umem = mlx5dv_devx_umem_reg(first.context, second.queues, second.queue_bytes,
                                       IBV_ACCESS_LOCAL_WRITE);
    second.completions = second.pair = nullptr;
    second.peer = second.card();
    OK(second.connect());
    auto work = [](Sender* sender) {
        for (int round = 0; round < 500; ++round) sender->begin(NOP, 1), OK(sender->run());
    };
    std::thread other(work, &second);
    work(&first);
    other.join();
    EXPECT(count_of("doorbells"), 1000);
}

CASE(the_record_comes_before_the_doorbell, nic, "", "ahead of its record") {
    Loop loop;
    loop.begin(NOP, 1);
    loop.ring(loop.doorbell());
    await_report();
}

CASE(a_doorbell_goes_to_the_pairs_own_page, nic, "", "another pair's UAR") {
    Loop loop;
    loop.uar = mlx5dv_devx_alloc_uar(loop.context, MLX5DV_UAR_ALLOC_TYPE_NC);
    loop.begin(NOP, 1);
    loop.send();
    await_report();
}

CASE(a_doorbell_names_a_pair, nic, "", "names no queue pair") {
    Loop loop;
    loop.ring(be64toh(loop.doorbell()));
    await_report();
}

CASE(only_a_connected_pair_is_rung, nic, "", "before it could send") {
    Sender sender;
    OK(sender.create_pair());
    sender.send();
    await_report();
}

CASE(a_register_takes_no_half_doorbell, nic, "", "one store of 64 bits") {
    int status;
    if (fork() == 0) *static_cast<volatile uint32_t*>(Sender().uar->reg_addr) = 0, _exit(0);
    wait(&status);
    EXPECT(WTERMSIG(status), SIGSEGV);
}

CASE(a_queue_holds_no_more_than_its_depth, nic, "", "more than a lap") {
    Loop loop;
    for (Word at = 0; at < depth; ++at) loop.begin(NOP, 1, 0);
    loop.send();
    // They are done, but no completion has said so.
    while (count_of("WQEs") < long(depth)) usleep(100);
    loop.begin(NOP, 1);
    loop.send();
    await_report();
}

CASE(a_slot_stays_until_a_completion_covers_it, nic, "", "a slot was written") {
    Loop loop;
    loop.begin(NOP, 1, 0);
    loop.send();
    while (count_of("WQEs") == 0) usleep(100);
    *loop.segment(3) = 1;
    loop.begin(NOP, 1);
    OK(loop.run());
}

CASE(an_entry_comes_before_its_record, nic, "", "another slot's index") {
    Loop loop;
    loop.next_index = 2;
    mlx5dv_set_ctrl_seg(loop.segment<mlx5_wqe_ctrl_seg>(0), 0, NOP, 0, loop.number, 0, 1, 0, 0);
    EXPECT(loop.run(), MALFORMED);
    EXPECT(be16toh(loop.completion.wqe_counter), 1);
}

CASE(an_entry_names_its_pair, nic, "", "another pair's number") {
    Loop loop;
    loop.begin(NOP, 1);
    loop.segment<mlx5_wqe_ctrl_seg>(0)->qpn_ds ^= htobe32(1 << 8);
    EXPECT(loop.run(), MALFORMED);
}

CASE(an_atomic_has_its_size, nic, "", "size does not fit its opcode") {
    Loop loop;
    loop.atomic(MASKED_SWAP, 8, loop.far, {1, 2});
    EXPECT(loop.run(), MALFORMED);
}

CASE(inline_data_has_its_size, nic, "", "does not fit its inline data") {
    Loop loop;
    loop.write_inline("twelve bytes", loop.far);
    loop.segment<mlx5_wqe_inl_data_seg>(2)->byte_count = htobe32(MLX5_INLINE_SEG | 13);
    EXPECT(loop.run(), MALFORMED);
}

CASE(a_length_of_zero_is_not_empty, nic, "", "2 GiB") {
    Loop loop;
    loop.transfer(WRITE, loop.part(0, 0), loop.far);
    EXPECT(loop.run(), MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
}

CASE(an_entry_keeps_within_its_key, nic, "", "bounds") {
    Loop loop;
    loop.write_inline("ab", loop.far + (region_bytes / 2 - 1));
    EXPECT(loop.run(), MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
}

CASE(all_after_an_injected_error_is_flushed, nic, "NIC_WQE_ERROR=2", nullptr) {
    Loop loop;
    loop.word() = ~Word(0);
    for (Word at = 0; at < 3; ++at) loop.transfer(WRITE, loop.part(0, 1), loop.far + at, 0);
    EXPECT(loop.run(), MLX5_CQE_SYNDROME_REMOTE_OP_ERR);
    EXPECT(be16toh(loop.completion.wqe_counter), 1);
    EXPECT(loop.wait(), MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    loop.begin(NOP, 1, 0);
    EXPECT(loop.run(), MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    EXPECT(loop.far_word(), 0xff);
}

CASE(retries_run_out_once_the_peer_has_gone, nic, "", nullptr) {
    Sender near, other;
    near.peer = other.card();
    other.peer = near.card();
    OK(near.connect() || other.connect());
    near.write_inline("a", near.peer.memory);
    OK(near.run());
    OK(mlx5dv_devx_obj_destroy(other.pair));
    near.write_inline("b", near.peer.memory);
    EXPECT(near.run(), MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
    EXPECT(*other.memory, 'a');
}

CASE(a_completion_queue_overruns_unless_told_not_to_care, nic, "", "overrun") {
    Sender sender;
    OK(sender.create_completions([](void* in) { DEVX_SET(create_cq_in, in, cq_context.oi, 0); }));
    sender.peer = sender.card();
    OK(sender.connect());
    for (Word at = 0; at < depth; ++at) sender.begin(NOP, 1), OK(sender.run());
    sender.begin(NOP, 1);
    sender.send();
    await_report();
}

}  // namespace
