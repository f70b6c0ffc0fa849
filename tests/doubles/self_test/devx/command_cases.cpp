// What the firmware and libmlx5 refuse.
#include "self_test/devx/sender.h"

namespace {

constexpr auto BAD_PARAMETER = MLX5_CMD_STAT_BAD_PARAM_ERR,
               BAD_RESOURCE = MLX5_CMD_STAT_BAD_RES_ERR;
constexpr auto TO_INIT = MLX5_CMD_OP_RST2INIT_QP, TO_RTR = MLX5_CMD_OP_INIT2RTR_QP;
constexpr uint32_t dedicated = 1u << 31;

#define WITH(record, field, value) [&](void* in) { DEVX_SET(record, in, field, value); }
#define WITH64(record, field, value) [&](void* in) { DEVX_SET64(record, in, field, value); }

int connect_with(uint16_t opcode, Tamper tamper, int gid_index = 0) {
    Sender sender(gid_index);
    sender.peer = sender.card();
    return sender.connect(opcode, tamper);
}

CASE(a_command_has_no_stray_bit, nic, "", "bit 0x1a7 is set") {
    EXPECT(Sender().create_pair(WITH(create_qp_in, qpc.primary_address_path.reserved_at_20, 1)),
           BAD_PARAMETER);
}

CASE(a_command_is_whole, nic, "", "cut short") {
    Command in = {}, out;
    DEVX_SET(create_qp_in, in, opcode, MLX5_CMD_OP_CREATE_QP);
    OK(mlx5dv_devx_obj_create(Sender().context, in, sizeof in - 4, out, sizeof out) != nullptr);
    EXPECT(DEVX_GET(mbox_out, out, status), MLX5_CMD_STAT_BAD_INP_LEN_ERR);
}

CASE(a_number_is_of_the_right_kind, nic, "", "no such protection domain") {
    Sender sender;
    EXPECT(sender.create_pair(WITH(create_qp_in, qpc.pd, sender.umem->umem_id)), BAD_RESOURCE);
}

CASE(a_number_is_of_the_same_context, nic, "", "no such UAR") {
    Sender sender, other;
    EXPECT(sender.create_pair(WITH(create_qp_in, qpc.uar_page, other.uar->page_id)), BAD_RESOURCE);
}

CASE(a_ring_is_within_its_umem, nic, "", "the ring is out of") {
    EXPECT(Sender().create_completions(WITH(create_cq_in, cq_context.log_cq_size, 8)),
           BAD_PARAMETER);
}

CASE(a_ring_starts_a_page, nic, "", "the ring is misaligned") {
    EXPECT(Sender().create_pair(WITH64(create_qp_in, wq_umem_offset, 512)), BAD_PARAMETER);
}

CASE(queues_share_no_memory, nic, "", "the record overlaps") {
    EXPECT(Sender().create_pair(WITH64(create_qp_in, qpc.dbr_addr, 4096 + 504)), BAD_PARAMETER);
}

CASE(completions_need_a_writable_umem, nic, "", "lacks IBV_ACCESS_LOCAL_WRITE") {
    Sender sender;
    sender.umem = mlx5dv_devx_umem_reg(sender.context, sender.queues, sender.queue_bytes, 0);
    EXPECT(sender.create_completions(), BAD_PARAMETER);
}

CASE(a_queue_is_no_deeper_than_the_nic_says, nic, "NIC_QUEUE=8", "deeper") {
    EXPECT(Sender().create_pair(WITH(create_qp_in, qpc.log_sq_size, 4)), BAD_PARAMETER);
}

CASE(a_devx_state_cannot_be_skipped, nic, "", "another state") {
    Sender sender;
    sender.peer = sender.card();
    EXPECT(sender.step(TO_RTR), MLX5_CMD_STAT_BAD_QP_STATE_ERR);
}

CASE(a_transition_takes_no_field_of_another, nic, "", "no such command") {
    EXPECT(connect_with(TO_INIT, WITH(rst2init_qp_in, qpc.remote_qpn, 1)), BAD_PARAMETER);
}

CASE(a_path_names_its_port, nic, "", "no such port") {
    EXPECT(connect_with(TO_RTR, WITH(init2rtr_qp_in, qpc.primary_address_path.vhca_port_num, 0)),
           BAD_PARAMETER);
}

CASE(roce_needs_the_next_hop, nic, "NICS=roce", "Ethernet address") {
    EXPECT(connect_with(TO_RTR, WITH(init2rtr_qp_in, qpc.primary_address_path.rmac_31_0, 0), 3),
           BAD_PARAMETER);
}

CASE(roce_v2_needs_a_udp_port, nic, "NICS=roce", "UDP port") {
    EXPECT(
        connect_with(TO_RTR, WITH(init2rtr_qp_in, qpc.primary_address_path.udp_sport, 0xbfff), 3),
        BAD_PARAMETER);
}

CASE(a_record_starts_at_zero, nic, "", "start at 0") {
    Sender sender;
    sender.peer = sender.card();
    sender.next_index = 1;
    sender.record();
    EXPECT(sender.connect(), BAD_PARAMETER);
}

CASE(a_completion_queue_outlives_its_pair, nic, "", "still in use") {
    EXPECT(mlx5dv_devx_obj_destroy(Loop().completions), EBUSY);
}

CASE(a_umem_outlives_its_queues, nic, "", "umem is still in use") {
    EXPECT(mlx5dv_devx_umem_dereg(Loop().umem), EBUSY);
}

CASE(a_uar_outlives_its_queues, nic, "", "UAR is still in use") {
    mlx5dv_devx_free_uar(Loop().uar);
}

CASE(devx_objects_can_leak, nic, "", "DEVX object: 2") {
    Loop loop;
    check_for_leaks_at_exit();
}

CASE(all_can_go_in_order_and_a_call_that_fails_frees_nothing, nic, "FAIL=mlx5dv_devx_obj_destroy:1",
     nullptr) {
    Loop loop;
    EXPECT(mlx5dv_devx_obj_destroy(loop.pair), EIO);
    OK(mlx5dv_devx_obj_destroy(loop.pair) || mlx5dv_devx_obj_destroy(loop.completions));
    OK(mlx5dv_devx_umem_dereg(loop.umem));
    mlx5dv_devx_free_uar(loop.uar);
    OK(ibv_destroy_qp(loop.qp) || ibv_destroy_cq(loop.cq) ||
       ibv_destroy_comp_channel(loop.channel));
    OK(ibv_dereg_mr(loop.mr) || ibv_dealloc_pd(loop.pd) || ibv_close_device(loop.context));
    check_for_leaks_at_exit();
}

CASE(registers_share_pages_and_run_out, nic, "NIC_UARS=3", nullptr) {
    Sender sender;
    auto allocate = [&](uint32_t type) { return mlx5dv_devx_alloc_uar(sender.context, type); };
    mlx5dv_devx_uar* second = allocate(MLX5DV_UAR_ALLOC_TYPE_BF);
    EXPECT(second->page_id, sender.uar->page_id);
    EXPECT(Word(second->reg_addr) - Word(second->base_addr), 0x800 + 512);
    EXPECT(allocate(dedicated)->page_id == second->page_id, false);
    EXPECT(allocate(dedicated) ? 0 : errno, ENOMEM);
    mlx5dv_devx_uar* common = allocate(MLX5DV_UAR_ALLOC_TYPE_NC);
    EXPECT(common && allocate(MLX5DV_UAR_ALLOC_TYPE_NC) == common, true);
}

CASE(dedicated_registers_may_be_absent, nic, "NIC_DEDICATED=none", nullptr) {
    EXPECT(mlx5dv_devx_alloc_uar(Sender().context, dedicated) ? 0 : errno, EOPNOTSUPP);
}

CASE(devx_may_be_absent, nic, "NICS=ib+no-devx", nullptr) {
    uint32_t number;
    EXPECT(mlx5dv_devx_query_eqn(End().context, 0, &number), EOPNOTSUPP);
}

}  // namespace
