#include "self_test/nic/end.h"

#include <sys/mman.h>
#include <unistd.h>

End::End(int device, int gid_index, int completions) {
    ignore_leaks_at_exit();
    context = ibv_open_device(ibv_get_device_list(nullptr)[device]);
    pd = ibv_alloc_pd(context);
    channel = ibv_create_comp_channel(context);
    cq = ibv_create_cq(context, completions, nullptr, channel, 0);
    ibv_qp_init_attr_ex wanted{};
    wanted.send_cq = wanted.recv_cq = cq;
    wanted.cap = {depth, 1, 1, 1, 64};
    wanted.qp_type = IBV_QPT_RC;
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    wanted.pd = pd;
    mlx5dv_qp_init_attr own{};
    own.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
    own.send_ops_flags = MLX5DV_QP_EX_WITH_MR_LIST;
    qp = mlx5dv_is_supported(context->device) ? mlx5dv_create_qp(context, &wanted, &own)
                                              : ibv_create_qp_ex(context, &wanted);
    memory = static_cast<char*>(
        mmap(nullptr, region_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    mr = region(memory, region_bytes);
    attributes.ah_attr.grh.sgid_index = gid_index;
}

ibv_mr* End::region(void* start, Word bytes, unsigned rights) {
    return ibv_reg_mr(pd, start, bytes, rights);
}

Card End::card() {
    ibv_port_attr port;
    OK(ibv_query_port(context, 1, &port));
    Card card{port.lid, {}, qp->qp_num, far_of(mr)};
    OK(ibv_query_gid(context, 1, attributes.ah_attr.grh.sgid_index, &card.gid));
    return card;
}

End& End::aim(const Card& peer) {
    attributes.qp_access_flags = all_rights;
    attributes.port_num = attributes.ah_attr.port_num = 1;
    attributes.ah_attr.dlid = peer.lid;
    attributes.ah_attr.is_global = peer.lid == 0;
    attributes.ah_attr.grh.dgid = peer.gid;
    attributes.path_mtu = IBV_MTU_1024;
    attributes.dest_qp_num = peer.number;
    attributes.rq_psn = attributes.sq_psn = 0xfffffe;
    attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 2;
    attributes.timeout = 8;
    attributes.retry_cnt = 2;
    return *this;
}

int End::modify(ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    return ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask);
}

void End::connect() {
    OK(modify(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    OK(modify(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    OK(modify(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                               IBV_QP_MAX_QP_RD_ATOMIC));
}

int End::post(ibv_wr_opcode opcode, ibv_sge local, Far far, unsigned flags, Word operand,
              Word swap) {
    ibv_send_wr request{}, *refused;
    request.opcode = opcode;
    request.sg_list = &local;
    request.num_sge = 1;
    request.send_flags = flags;
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        request.wr.atomic = {far.address, operand, swap, far.key};
    } else {
        request.wr.rdma = {far.address, far.key};
    }
    return ibv_post_send(qp, &request, &refused);
}

int End::wait() {
    for (;;) {
        OK(ibv_req_notify_cq(cq, 0));
        int count = ibv_poll_cq(cq, 1, &last);
        if (count != 0) return count > 0 ? int(last.status) : count;
        ibv_cq* announced;
        void* user;
        OK(ibv_get_cq_event(channel, &announced, &user));
        ibv_ack_cq_events(announced, 1);
    }
}

int End::run(ibv_wr_opcode opcode, uint32_t bytes, Far far, Word operand, Word swap) {
    OK(post(opcode, part(0, bytes), far, IBV_SEND_SIGNALED, operand, swap));
    return wait();
}

Pair::Pair(int second_device) : other(second_device), far(far_of(other.mr)) {
    near.aim(other.card()).connect();
    other.aim(near.card()).connect();
}

Card swap_cards(int socket, Card card) {
    EXPECT(write(socket, &card, sizeof card), sizeof card);
    EXPECT(read(socket, &card, sizeof card), sizeof card);
    return card;
}
