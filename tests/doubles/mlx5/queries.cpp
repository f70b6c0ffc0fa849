// What a NIC says of itself, and of the objects that verbs made.
#include "mlx5/objects.h"
#include "machine.h"

namespace doubles::devx {
namespace {

unsigned log_of(uint32_t count) { return 31 - __builtin_clz(count | 1); }

void describe_general(const nic::Nic& nic, void* page) {
    DEVX_SET(cmd_hca_cap, page, log_max_qp, nic::queue_pair_bits);
    DEVX_SET(cmd_hca_cap, page, log_max_qp_sz, log_deepest_queue());
    DEVX_SET(cmd_hca_cap, page, log_max_cq_sz, log_deepest_queue());
    DEVX_SET(cmd_hca_cap, page, log_max_msg, log_longest_message());
    DEVX_SET(cmd_hca_cap, page, log_max_ra_req_qp, log_of(nic::limits().reads));
    DEVX_SET(cmd_hca_cap, page, log_max_ra_res_qp, log_of(nic::limits().reads));
    DEVX_SET(cmd_hca_cap, page, port_type,
             nic.is_roce ? MLX5_CAP_PORT_TYPE_ETH : MLX5_CAP_PORT_TYPE_IB);
    DEVX_SET(cmd_hca_cap, page, num_ports, 1);
    DEVX_SET(cmd_hca_cap, page, cqe_version, 1);
    DEVX_SET(cmd_hca_cap, page, roce, nic.is_roce);
    DEVX_SET(cmd_hca_cap, page, atomic, nic.has_atomics);
    DEVX_SET(cmd_hca_cap, page, cq_oi, 1);
    DEVX_SET(cmd_hca_cap, page, rc, 1);
    DEVX_SET(cmd_hca_cap, page, bf, 1);
    DEVX_SET(cmd_hca_cap, page, log_bf_reg_size, 9);
}

void describe_atomics(const nic::Nic& nic, void* page) {
    constexpr uint32_t plain_and_masked = 0xf;
    demand(nic.has_atomics, "the NIC says that it has no atomics");
    DEVX_SET(atomic_caps, page, supported_atomic_req_8B_endianness_mode_1, !nic.is_big_endian);
    DEVX_SET(atomic_caps, page, atomic_req_8B_endianness_mode, !nic.is_big_endian);
    DEVX_SET(atomic_caps, page, atomic_operations, plain_and_masked);
    DEVX_SET(atomic_caps, page, atomic_size_qp, sizeof(uint32_t) | sizeof(uint64_t));
}

void describe_roce(const nic::Nic& nic, void* page) {
    constexpr uint32_t only_real_time = 1;
    demand(nic.is_roce, "the NIC says that it has no RoCE");
    DEVX_SET(roce_cap, page, sw_r_roce_src_udp_port, 1);
    DEVX_SET(roce_cap, page, qp_ts_format, only_real_time);
}

void query(const nic::Nic& nic, Mailbox& mailbox) {
    if (mailbox.opcode != MLX5_CMD_OP_QUERY_HCA_CAP) {
        reject(MLX5_CMD_STAT_BAD_OP_ERR, "the double has no such general command");
    }
    Fields all =
        mailbox.open(DEVX_ST_SZ_BYTES(query_hca_cap_in), DEVX_ST_SZ_BYTES(query_hca_cap_out));
    uint32_t modifier = all.take(FIELD(query_hca_cap_in, op_mod));
    mailbox.close();
    demand((modifier & 1) == HCA_CAP_OPMOD_GET_CUR,
           "it asks for the most, not for what is enabled");
    void* page = DEVX_ADDR_OF(query_hca_cap_out, mailbox.output, capability);
    switch (modifier >> 1) {
        case MLX5_CAP_GENERAL: return describe_general(nic, page);
        case MLX5_CAP_ATOMIC: return describe_atomics(nic, page);
        case MLX5_CAP_ROCE: return describe_roce(nic, page);
    }
    demand(false, "the double has no such page of capabilities");
}

}  // namespace

unsigned log_deepest_queue() { return log_of(number_setting("NIC_QUEUE").value_or(1 << 15)); }

unsigned log_longest_message() { return log_of(nic::limits().message_bytes); }

Context& devx_context(ibv_context* handle) {
    Context& context = live<Context>(handle);
    verbs::require_mlx5(context.nic);
    if (!context.nic.has_devx) refuse(EOPNOTSUPP);
    return context;
}

extern "C" {

int mlx5dv_devx_general_cmd(ibv_context* handle, const void* input, size_t input_bytes,
                            void* output, size_t output_bytes) {
    return call(__func__, [&] {
        const nic::Nic& nic = devx_context(handle).nic;
        carry_out({input, input_bytes, output, output_bytes},
                  [&](Mailbox& mailbox) { query(nic, mailbox); });
    });
}

int mlx5dv_devx_query_eqn(ibv_context* handle, uint32_t vector, uint32_t* number) {
    return call(__func__, [&] {
        devx_context(handle);
        require(vector < uint32_t(handle->num_comp_vectors), "there is no such vector");
        *number = event_queue_number;
    });
}

int mlx5dv_init_obj(mlx5dv_obj* objects, uint64_t kinds) {
    return call(__func__, [&] {
        require(kinds && !(kinds & ~uint64_t(MLX5DV_OBJ_PD | MLX5DV_OBJ_AH)),
                "the double describes only protection domains and address handles");
        if (kinds & MLX5DV_OBJ_PD) {
            const auto& domain = live<verbs::Domain>(objects->pd.in);
            verbs::require_mlx5(*domain.engine.nic);
            *objects->pd.out = {domain.id, 0};
        }
        if (kinds & MLX5DV_OBJ_AH) {
            *objects->ah.out = {&live<verbs::AddressHandle>(objects->ah.in).vector, 0};
        }
    });
}

}  // extern "C"
}  // namespace doubles::devx
