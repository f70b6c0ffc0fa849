// What is refused, and what is lost on the way.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "self_test/nic/end.h"

namespace {

constexpr auto WRITE = IBV_WR_RDMA_WRITE, READ = IBV_WR_RDMA_READ;
constexpr auto ADD = IBV_WR_ATOMIC_FETCH_AND_ADD;

CASE(a_state_cannot_be_skipped, nic, "", "no such transition") {
    End end;
    EXPECT(end.aim(end.card()).modify(IBV_QPS_RTS, 0), EINVAL);
}

CASE(a_transition_needs_its_attributes, nic, "", "missing") {
    End end;
    EXPECT(end.aim(end.card()).modify(IBV_QPS_INIT, IBV_QP_PORT), EINVAL);
}

CASE(a_transition_takes_no_others, nic, "", "does not belong") {
    EXPECT(Pair().near.modify(IBV_QPS_RTS, IBV_QP_SQ_PSN), EINVAL);
}

CASE(only_a_connected_pair_sends, nic, "", "not ready to send") {
    End end;
    EXPECT(end.post(WRITE, end.part(0, 8), {}), EINVAL);
}

CASE(a_local_key_is_no_remote_key, nic, "", "no such key") {
    auto [near, other, far] = Pair();
    EXPECT(near.run(WRITE, 8, {far.address, other.mr->lkey}), IBV_WC_REM_ACCESS_ERR);
}

CASE(a_key_is_for_its_own_domain, nic, "", "another protection domain") {
    auto [near, other, far] = Pair();
    OK(near.post(WRITE, other.part(0, 8), far));
    EXPECT(near.wait(), IBV_WC_LOC_PROT_ERR);
}

CASE(a_key_grants_only_its_rights, nic, "", "key does not grant") {
    auto [near, other, far] = Pair();
    far = far_of(other.region(other.memory, 8, IBV_ACCESS_REMOTE_READ));
    OK(near.run(READ, 8, far));
    EXPECT(near.run(WRITE, 8, far), IBV_WC_REM_ACCESS_ERR);
}

CASE(a_queue_pair_grants_only_its_rights, nic, "", "queue pair does not grant") {
    auto [near, other, far] = Pair();
    other.attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    OK(other.modify(IBV_QPS_RTS, IBV_QP_ACCESS_FLAGS));
    EXPECT(near.run(READ, 8, far), IBV_WC_REM_ACCESS_ERR);
}

CASE(a_write_out_of_bounds_changes_nothing_and_flushes_the_rest, nic, "", "bounds") {
    auto [near, other, far] = Pair();
    near.word() = 1;
    OK(near.post(WRITE, near.part(0, 9), far + (region_bytes - 8), 0));
    OK(near.post(WRITE, near.part(0, 8), far, 0));
    EXPECT(near.wait(), IBV_WC_REM_ACCESS_ERR);
    EXPECT(near.wait(), IBV_WC_WR_FLUSH_ERR);
    EXPECT(near.run(WRITE, 8, far), IBV_WC_WR_FLUSH_ERR);
    OK(other.word() | other.word(region_bytes / 8 - 1));
}

CASE(a_destroyed_key_fails_without_a_report, nic, "", nullptr) {
    auto [near, other, far] = Pair();
    OK(ibv_dereg_mr(other.mr));
    EXPECT(near.run(WRITE, 8, far), IBV_WC_REM_ACCESS_ERR);
}

CASE(an_atomic_must_be_aligned, nic, "", "misaligned") {
    auto [near, other, far] = Pair();
    EXPECT(near.run(ADD, 8, far + 4), IBV_WC_REM_INV_REQ_ERR);
}

CASE(a_message_has_a_limit, nic, "NIC_MESSAGE=4K", "longer than the port's") {
    auto [near, other, far] = Pair();
    OK(near.run(WRITE, 4096, far));
    EXPECT(near.run(WRITE, 4097, far), IBV_WC_LOC_LEN_ERR);
}

CASE(inline_data_has_a_limit, nic, "", "max_inline_data") {
    auto [near, other, far] = Pair();
    OK(near.post(WRITE, near.part(0, 64), far, IBV_SEND_INLINE));
    EXPECT(near.post(WRITE, near.part(0, 65), far, IBV_SEND_INLINE), ENOMEM);
}

CASE(only_polling_makes_room_in_a_send_queue, nic, "", "queue is full") {
    auto [near, other, far] = Pair();
    for (Word round = 1; round <= 2; ++round) {
        for (Word at = 1; at <= depth; ++at) {
            OK(near.post(ADD, near.part(0, 8), far, at == depth ? IBV_SEND_SIGNALED : 0, 1));
        }
        while (other.word() < round * depth) usleep(100);
        EXPECT(near.post(WRITE, near.part(0, 8), far), ENOMEM);
        OK(near.wait());
    }
}

CASE(a_completion_queue_overflows, nic, "", "overflowed") {
    End end(0, 0, 1);
    end.aim(end.card()).connect();
    OK(end.modify(IBV_QPS_ERR, 0));
    for (int count = 0; count < 2; ++count) OK(end.post(WRITE, end.part(0, 8), {}));
    EXPECT(end.wait(), -1);
}

CASE(what_is_in_use_cannot_be_destroyed, nic, "", "still in use") {
    End end;
    EXPECT(ibv_dealloc_pd(end.pd), EBUSY);
    EXPECT(ibv_destroy_cq(end.cq), EBUSY);
}

CASE(destroying_a_completion_queue_waits_for_acknowledgements, nic, "", nullptr) {
    auto [near, other, far] = Pair();
    ibv_cq* cq;
    void* user;
    OK(ibv_req_notify_cq(near.cq, 0));
    OK(near.post(WRITE, near.part(0, 8), far));
    OK(ibv_get_cq_event(near.channel, &cq, &user));
    OK(ibv_destroy_qp(near.qp));
    std::thread late([&] {
        usleep(10000);
        ibv_ack_cq_events(cq, 1);
    });
    OK(ibv_destroy_cq(cq));
    late.join();
}

CASE(leaks_are_reported, nic, "", "at exit: context: 1, memory region: 1, protection domain: 1") {
    End end;
    OK(ibv_destroy_qp(end.qp) | ibv_destroy_cq(end.cq) | ibv_destroy_comp_channel(end.channel));
    check_for_leaks_at_exit();
}

CASE(locked_memory_has_a_limit, nic, "MEMLOCK=1536K", nullptr) {
    End end;
    EXPECT(end.region(end.memory, region_bytes) ? 0 : errno, ENOMEM);
    OK(ibv_dereg_mr(end.mr));
    OK(!end.region(end.memory, region_bytes));
}

CASE(calls_and_requests_fail_when_asked, nic, "FAIL=ibv_reg_mr:3 NIC_ERROR=2", nullptr) {
    auto [near, other, far] = Pair();
    EXPECT(near.region(near.memory, 8) ? 0 : errno, EIO);
    EXPECT(
        reinterpret_cast<long (*)(const char*)>(dlsym(RTLD_DEFAULT, "doubles_calls"))("ibv_reg_mr"),
        3);
    OK(near.run(WRITE, 8, far));
    EXPECT(near.run(WRITE, 8, far), IBV_WC_REM_OP_ERR);
}

// The status of a WRITE between two NICs, whose sender's attributes have been changed.
template <typename Change>
int sent_with(Change change, int device = 1, int gid_index = 0) {
    End near(0, gid_index), other(device, gid_index);
    change(near.aim(other.card()).attributes);
    near.connect();
    other.aim(near.card()).connect();
    return near.run(WRITE, 8, far_of(other.mr));
}

constexpr auto unchanged = [](ibv_qp_attr&) {};
constexpr int lost = IBV_WC_RETRY_EXC_ERR;

CASE(a_misaddressed_packet_is_lost, nic, "NICS=ib,other,cut,down PKEYS=ffff,8002,7fff", nullptr) {
    OK(sent_with(unchanged));
    EXPECT(sent_with(unchanged, 2), lost);
    EXPECT(sent_with(unchanged, 3), lost);
    EXPECT(sent_with([](ibv_qp_attr& to) { ++to.ah_attr.dlid; }), lost);
    EXPECT(sent_with([](ibv_qp_attr& to) { --to.dest_qp_num; }), lost);
    EXPECT(sent_with([](ibv_qp_attr& to) { ++to.sq_psn; }), lost);
    EXPECT(sent_with([](ibv_qp_attr& to) { to.pkey_index = 1; }), lost);
    OK(sent_with([](ibv_qp_attr& to) { to.pkey_index = 2; }));
}

CASE(roce_needs_the_right_gid, nic, "NICS=roce,roce", nullptr) {
    OK(sent_with(unchanged, 1, 3));
    EXPECT(sent_with([](ibv_qp_attr& to) { ++to.ah_attr.grh.dgid.raw[15]; }, 1, 3), lost);
}

CASE(a_request_is_retried_until_its_target_is_ready, nic, "", nullptr) {
    End near, other;
    near.aim(other.card()).attributes.timeout = 16;
    near.attributes.retry_cnt = 7;
    near.connect();
    OK(near.post(WRITE, near.part(0, 8), far_of(other.mr)));
    usleep(10000);
    other.aim(near.card()).connect();
    OK(near.wait());
}

// Connects to the other process, and waits until that has too.
Far connect(End& end, int socket) {
    Card peer = swap_cards(socket, end.card());
    end.aim(peer).connect();
    swap_cards(socket, {});
    return peer.memory;
}

void try_each_gid(int socket) {
    for (int index = 0; index < 4; ++index) {
        End end(0, index);
        Far far = connect(end, socket);
        if (!std::getenv("DOUBLES_HOST")) EXPECT(end.run(WRITE, 8, far), index == 3 ? 0 : lost);
        swap_cards(socket, {});
    }
}

CASE(only_routable_roce_v2_passes_between_hosts, nic, "NICS=roce", nullptr) {
    with_other_process("HOST=1", try_each_gid, try_each_gid);
}

void outlive_peer(int socket) {
    End end;
    Far far = connect(end, socket);
    end.word() = 1;
    OK(end.run(WRITE, 8, far));
    swap_cards(socket, {});
    siginfo_t ended;
    OK(waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT));
    EXPECT(end.run(READ, 8, far), lost);
}

void leave_a_child(int socket) {
    End end;
    connect(end, socket);
    swap_cards(socket, {});
    EXPECT(end.word(), 1);
    char nothing;
    if (fork() == 0) _exit(read(socket, &nothing, 1));
}

CASE(a_peer_that_has_gone_exhausts_the_retries, nic, "", nullptr) {
    with_other_process("", outlive_peer, leave_a_child);
}

}  // namespace
