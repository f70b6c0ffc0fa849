#include "self_test/devx/sender.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>

Sender::Sender(int gid_index) : End(0, gid_index) {
    queues = static_cast<char*>(
        mmap(nullptr, queue_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    memset(queues + completions_at, 0xff, 4096);
    umem = mlx5dv_devx_umem_reg(context, queues, queue_bytes, IBV_ACCESS_LOCAL_WRITE);
    uar = mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF);
}

int Sender::create(Command& command, Word bytes, Tamper tamper, mlx5dv_devx_obj*& made,
                   uint32_t& id) {
    uint32_t answer[DEVX_ST_SZ_DW(create_qp_out)];
    if (tamper) tamper(command);
    made = mlx5dv_devx_obj_create(context, command, bytes, answer, sizeof answer);
    EXPECT(made ? 0 : errno, DEVX_GET(mbox_out, answer, status) ? EREMOTEIO : 0);
    id = DEVX_GET(create_qp_out, answer, qpn);
    return DEVX_GET(mbox_out, answer, status);
}

int Sender::create_completions(Tamper tamper) {
    Command in = {};
    uint32_t events;
    OK(mlx5dv_devx_query_eqn(context, 0, &events));
    DEVX_SET(create_cq_in, in, opcode, MLX5_CMD_OP_CREATE_CQ);
    DEVX_SET(create_cq_in, in, cq_umem_id, umem->umem_id);
    DEVX_SET64(create_cq_in, in, cq_umem_offset, completions_at);
    void* own = DEVX_ADDR_OF(create_cq_in, in, cq_context);
    DEVX_SET(cqc, own, log_cq_size, __builtin_ctz(depth));
    DEVX_SET(cqc, own, oi, 1);
    DEVX_SET(cqc, own, uar_page, uar->page_id);
    DEVX_SET(cqc, own, c_eqn, events);
    DEVX_SET(cqc, own, dbr_umem_id, umem->umem_id);
    DEVX_SET64(cqc, own, dbr_addr, record_at + 64);
    return create(in, DEVX_ST_SZ_BYTES(create_cq_in), tamper, completions, completions_number);
}

int Sender::create_pair(Tamper tamper) {
    if (!completions) OK(create_completions());
    mlx5dv_pd domain;
    mlx5dv_obj objects{};
    objects.pd = {pd, &domain};
    OK(mlx5dv_init_obj(&objects, MLX5DV_OBJ_PD));
    Command in = {};
    DEVX_SET(create_qp_in, in, opcode, MLX5_CMD_OP_CREATE_QP);
    DEVX_SET(create_qp_in, in, wq_umem_id, umem->umem_id);
    void* own = DEVX_ADDR_OF(create_qp_in, in, qpc);
    DEVX_SET(qpc, own, pm_state, MLX5_QPC_PM_STATE_MIGRATED);
    DEVX_SET(qpc, own, pd, domain.pdn);
    DEVX_SET(qpc, own, ts_format, MLX5_QPC_TIMESTAMP_FORMAT_DEFAULT);
    DEVX_SET(qpc, own, uar_page, uar->page_id);
    DEVX_SET(qpc, own, log_sq_size, __builtin_ctz(depth));
    DEVX_SET(qpc, own, rq_type, 3);
    DEVX_SET(qpc, own, cqn_snd, completions_number);
    DEVX_SET(qpc, own, dbr_umem_id, umem->umem_id);
    DEVX_SET64(qpc, own, dbr_addr, record_at);
    return create(in, sizeof in, tamper, pair, number);
}

void Sender::describe_path(void* address) {
    DEVX_SET(ads, address, vhca_port_num, 1);
    DEVX_SET(ads, address, rlid, peer.lid);
    if (peer.lid) return;
    ibv_ah* handle = ibv_create_ah(pd, &aim(peer).attributes.ah_attr);
    mlx5dv_ah found;
    mlx5dv_obj objects{};
    objects.ah = {handle, &found};
    OK(mlx5dv_init_obj(&objects, MLX5DV_OBJ_AH));
    memcpy(DEVX_ADDR_OF(ads, address, rmac_47_32), found.av->rmac, sizeof found.av->rmac);
    memcpy(DEVX_ADDR_OF(ads, address, rgid_rip), found.av->rgid, sizeof found.av->rgid);
    OK(ibv_destroy_ah(handle));
    DEVX_SET(ads, address, src_addr_index, attributes.ah_attr.grh.sgid_index);
    DEVX_SET(ads, address, hop_limit, 64);
    DEVX_SET(ads, address, udp_sport, 0xc000);
}

int Sender::step(uint16_t opcode, Tamper tamper) {
    Command in = {};
    DEVX_SET(rst2init_qp_in, in, opcode, opcode);
    DEVX_SET(rst2init_qp_in, in, qpn, number);
    void* own = DEVX_ADDR_OF(rst2init_qp_in, in, qpc);
    if (opcode == MLX5_CMD_OP_RST2INIT_QP) {
        DEVX_SET(qpc, own, pm_state, MLX5_QPC_PM_STATE_MIGRATED);
        DEVX_SET(qpc, own, primary_address_path.vhca_port_num, 1);
        DEVX_SET(qpc, own, rre, 1);
        DEVX_SET(qpc, own, rwe, 1);
        DEVX_SET(qpc, own, rae, 1);
        DEVX_SET(qpc, own, atomic_mode, 3);
    } else if (opcode == MLX5_CMD_OP_INIT2RTR_QP) {
        describe_path(DEVX_ADDR_OF(qpc, own, primary_address_path));
        DEVX_SET(qpc, own, mtu, IBV_MTU_1024);
        DEVX_SET(qpc, own, log_msg_max, 30);
        DEVX_SET(qpc, own, remote_qpn, peer.number);
        DEVX_SET(qpc, own, next_rcv_psn, 0xfffffe);
        DEVX_SET(qpc, own, log_rra_max, 1);
    } else {
        DEVX_SET(qpc, own, next_send_psn, 0xfffffe);
        DEVX_SET(qpc, own, log_sra_max, 1);
        DEVX_SET(qpc, own, retry_count, 2);
        DEVX_SET(qpc, own, primary_address_path.ack_timeout, 8);
    }
    if (tamper) tamper(in);
    uint32_t answer[DEVX_ST_SZ_DW(rst2init_qp_out)];
    int error = mlx5dv_devx_obj_modify(pair, in, sizeof in, answer, sizeof answer);
    EXPECT(error, DEVX_GET(mbox_out, answer, status) ? EREMOTEIO : 0);
    return DEVX_GET(mbox_out, answer, status);
}

int Sender::connect(uint16_t tampered, Tamper tamper) {
    for (uint16_t opcode :
         {MLX5_CMD_OP_RST2INIT_QP, MLX5_CMD_OP_INIT2RTR_QP, MLX5_CMD_OP_RTR2RTS_QP}) {
        if (int status = step(opcode, opcode == tampered ? tamper : nullptr)) return status;
    }
    return 0;
}

Card Sender::card() {
    if (!pair) OK(create_pair());
    Card own = End::card();
    own.number = number;
    return own;
}

void Sender::begin(uint8_t opcode, uint8_t segments, uint8_t flags, uint8_t modifier) {
    last_index = next_index;
    next_index += (segments + 3) / 4;
    *segment<mlx5_wqe_ctrl_seg>(0) = {};
    mlx5dv_set_ctrl_seg(segment<mlx5_wqe_ctrl_seg>(0), last_index, opcode, modifier, number, flags,
                        segments, 0, 0);
}

void Sender::point_at(Far far) {
    *segment<mlx5_wqe_raddr_seg>(1) = {htobe64(far.address), htobe32(far.key), 0};
}

void Sender::transfer(uint8_t opcode, ibv_sge local, Far far, uint8_t flags) {
    begin(opcode, 3, flags);
    point_at(far);
    mlx5dv_set_data_seg(segment<mlx5_wqe_data_seg>(2), local.length, local.lkey, local.addr);
}

void Sender::write_inline(const std::string& bytes, Far far) {
    begin(MLX5_OPCODE_RDMA_WRITE, 2 + (4 + bytes.size() + 15) / 16);
    point_at(far);
    segment<mlx5_wqe_inl_data_seg>(2)->byte_count = htobe32(MLX5_INLINE_SEG | bytes.size());
    for (Word at = 4; at < 4 + bytes.size(); ++at) segment(2 + at / 16)[at % 16] = bytes[at - 4];
}

void Sender::atomic(uint8_t opcode, Word width, Far far, std::initializer_list<Word> operands) {
    int last = 2 + (operands.size() * width + 15) / 16;
    begin(opcode, last + 1, MLX5_WQE_CTRL_CQ_UPDATE,
          opcode < MLX5_OPCODE_ATOMIC_MASKED_CS ? 0
          : width == 4                          ? 8
                                                : 9);
    point_at(far);
    Word at = 0;
    for (Word operand : operands) {
        for (int byte = width - 1; byte >= 0; --byte, ++at)
            segment(2 + at / 16)[at % 16] = operand >> 8 * byte;
    }
    mlx5dv_set_data_seg(segment<mlx5_wqe_data_seg>(last), width, mr->lkey, Word(memory));
}

void Sender::record() {
    auto* words = reinterpret_cast<uint32_t*>(queues + record_at);
    __atomic_store_n(&words[MLX5_SND_DBR], htobe32(uint16_t(next_index)), __ATOMIC_SEQ_CST);
}

int Sender::wait(int milliseconds) {
    auto* entry = reinterpret_cast<mlx5_cqe64*>(queues + completions_at) + taken % depth;
    auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
    for (;; usleep(20)) {
        completion.op_own = __atomic_load_n(&entry->op_own, __ATOMIC_ACQUIRE);
        if (mlx5dv_get_cqe_opcode(&completion) != MLX5_CQE_INVALID &&
            mlx5dv_get_cqe_owner(&completion) == taken / depth % 2) {
            break;
        }
        if (std::chrono::steady_clock::now() > deadline) return no_completion;
    }
    ++taken;
    completion = *entry;
    EXPECT(be32toh(completion.sop_drop_qpn) & 0xffffff, number);
    if (mlx5dv_get_cqe_opcode(&completion) == MLX5_CQE_REQ) return success;
    EXPECT(mlx5dv_get_cqe_opcode(&completion), MLX5_CQE_REQ_ERR);
    return reinterpret_cast<mlx5_err_cqe*>(&completion)->syndrome;
}

Loop::Loop(uint16_t tampered, Tamper tamper) : far(far_of(mr) + region_bytes / 2) {
    peer = card();
    OK(connect(tampered, tamper));
}

long count_of(const char* name) {
    return reinterpret_cast<long (*)(const char*)>(dlsym(RTLD_DEFAULT, "doubles_calls"))(name);
}

void await_report() {
    for (struct stat report; stat(getenv("DOUBLES_REPORT"), &report) != 0 || !report.st_size;)
        usleep(100);
}
