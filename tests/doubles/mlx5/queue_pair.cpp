// The commands that create a queue pair, and take it through its states.
#include "mlx5/objects.h"

namespace doubles::devx {
namespace {

using nic::State;

// Linux's names for these are in its qp.h and driver.h.
constexpr uint32_t zero_length_receive_queue = 3, atomics_up_to_8_bytes = 3;
constexpr uint32_t first_roce_v2_port = 0xc000;

// The three transitions have one layout.
static_assert(sizeof(mlx5_ifc_rst2init_qp_in_bits) == sizeof(mlx5_ifc_init2rtr_qp_in_bits) &&
              sizeof(mlx5_ifc_rst2init_qp_in_bits) == sizeof(mlx5_ifc_rtr2rts_qp_in_bits) &&
              __devx_bit_off(rst2init_qp_in, qpc) == __devx_bit_off(init2rtr_qp_in, qpc) &&
              __devx_bit_off(rst2init_qp_in, qpc) == __devx_bit_off(rtr2rts_qp_in, qpc));

uint32_t fetches_from(unsigned logarithm) {
    demand(1u << logarithm <= nic::limits().reads,
           "the NIC cannot have that many READs outstanding");
    return 1 << logarithm;
}

size_t take_port(const nic::Nic& nic, Fields address) {
    demand(address.take(FIELD(ads, vhca_port_num)) == 1, "there is no such port");
    size_t partition = address.take(FIELD(ads, pkey_index));
    demand(partition < nic.partitions.size(), "there is no such partition key");
    return partition;
}

void take_ethernet(const nic::Nic& nic, Fields address, const nic::Path& path) {
    nic::Mac next_hop;
    address.take_bytes(__devx_bit_off(ads, rmac_47_32), 8 * next_hop.size(), next_hop.data());
    demand(next_hop == nic::mac_for(path.gid), "the Ethernet address is not that of the next hop");
    address.ignore(FIELD(ads, eth_prio));
    if (nic.gids[path.gid_index].type != nic::Gid::roce_v2) return;
    demand(address.take(FIELD(ads, udp_sport)) >= first_roce_v2_port,
           "the UDP port is below RoCE's");
    address.ignore(FIELD(ads, dscp));
}

nic::Path take_path(const nic::Nic& nic, Fields address) {
    nic::Path path;
    path.partition_index = take_port(nic, address);
    path.is_global = nic.is_roce || address.take(FIELD(ads, grh));
    if (path.is_global) {
        address.take_bytes(FIELD(ads, rgid_rip), path.gid.data());
        path.gid_index = address.take(FIELD(ads, src_addr_index));
        demand(nic::has_gid_at(nic, path.gid_index), "there is no GID at the source's index");
        demand(address.take(FIELD(ads, hop_limit)) > 0 || !nic.is_roce, "the hop limit is 0");
        address.ignore(FIELD(ads, tclass));
        address.ignore(FIELD(ads, flow_label));
    }
    if (nic.is_roce) {
        take_ethernet(nic, address, path);
    } else {
        path.lid = address.take(FIELD(ads, rlid));
        address.ignore(FIELD(ads, sl));
    }
    return path;
}

}  // namespace

QueuePair* QueuePair::create(Context& context, Mailbox& mailbox) {
    Fields all = mailbox.open(DEVX_ST_SZ_BYTES(create_qp_in), DEVX_ST_SZ_BYTES(create_qp_out));
    Fields own = all.part(FIELD(create_qp_in, qpc));
    demand(own.take(FIELD(qpc, st)) == MLX5_QPC_ST_RC, "the double has only RC pairs");
    demand(own.take(FIELD(qpc, pm_state)) == MLX5_QPC_PM_STATE_MIGRATED,
           "pm_state is not migrated");
    demand(own.take(FIELD(qpc, rq_type)) == zero_length_receive_queue,
           "the double's DEVX pairs have no receive queue");
    demand(own.take(FIELD(qpc, ts_format)) != MLX5_QPC_TIMESTAMP_FORMAT_FREE_RUNNING ||
               !context.nic.is_roce,
           "the NIC says that it has no free-running timestamps");
    unsigned log_depth = own.take(FIELD(qpc, log_sq_size));
    demand(log_depth <= log_deepest_queue(), "the queue is deeper than the NIC allows");
    auto& domain = named<verbs::Domain>(context, own.take(FIELD(qpc, pd)));
    auto& page = named<RegisterPage>(context, own.take(FIELD(qpc, uar_page)));
    if (nic::QueuePair::all().size() >> nic::queue_pair_bits) run_out();

    std::unique_ptr<QueuePair> pair(new QueuePair(domain));
    pair->depend_on(domain);
    pair->depend_on(page);
    pair->page_ = &page;
    pair->posts_writes = true;
    pair->completions_ = &named<CompletionQueue>(context, own.take(FIELD(qpc, cqn_snd)));
    pair->depend_on(*pair->completions_);
    if (uint32_t receives = own.take(FIELD(qpc, cqn_rcv))) {
        pair->depend_on(named<CompletionQueue>(context, receives));
    }
    pair->user_index_ = own.take(FIELD(qpc, user_index));
    pair->copies_.resize(1 << log_depth);

    // Linux sets the bits that say that the umems are valid.
    all.ignore(FIELD(create_qp_in, wq_umem_valid));
    own.ignore(FIELD(qpc, dbr_umem_valid));
    pair->ring_.emplace(named<Umem>(context, all.take(FIELD(create_qp_in, wq_umem_id))),
                        all.take(FIELD(create_qp_in, wq_umem_offset)), sizeof(Slot) << log_depth,
                        1 << MLX5_ADAPTER_PAGE_SHIFT, "the ring");
    pair->record_.emplace(named<Umem>(context, own.take(FIELD(qpc, dbr_umem_id))),
                          own.take(FIELD(qpc, dbr_addr)), 8, 8, "the record");
    pair->depend_on(pair->ring_->umem);
    pair->depend_on(pair->record_->umem);
    mailbox.close();
    DEVX_SET(create_qp_out, mailbox.output, qpn, pair->number);
    return pair.release();
}

void QueuePair::modify(Mailbox& mailbox) {
    const struct {
        uint16_t opcode;
        State from, to;
        void (QueuePair::*take)(Mailbox&, Fields);
    } transitions[] = {
        {MLX5_CMD_OP_RST2INIT_QP, State::reset, State::initial, &QueuePair::to_initial},
        {MLX5_CMD_OP_INIT2RTR_QP, State::initial, State::receiving, &QueuePair::to_receiving},
        {MLX5_CMD_OP_RTR2RTS_QP, State::receiving, State::sending, &QueuePair::to_sending},
    };
    for (const auto& [opcode, from, to, take] : transitions) {
        if (opcode != mailbox.opcode) continue;
        Fields all =
            mailbox.open(DEVX_ST_SZ_BYTES(rst2init_qp_in), DEVX_ST_SZ_BYTES(rst2init_qp_out));
        require(all.take(FIELD(rst2init_qp_in, qpn)) == number, "the command names another pair");
        if (state() != from) {
            // A pair can fail by itself at any time, which breaks no rule.
            reject(MLX5_CMD_STAT_BAD_QP_STATE_ERR,
                   state() == State::error ? "" : "the pair is in another state");
        }
        (this->*take)(mailbox, all.part(FIELD(rst2init_qp_in, qpc)));
        return enter(to);
    }
    reject(MLX5_CMD_STAT_BAD_OP_ERR, "the double has no such transition");
}

void QueuePair::to_initial(Mailbox& mailbox, Fields context) {
    demand(context.take(FIELD(qpc, pm_state)) == MLX5_QPC_PM_STATE_MIGRATED,
           "pm_state is not migrated");
    take_port(*domain.nic, context.part(FIELD(qpc, primary_address_path)));
    rights = context.take(FIELD(qpc, rwe)) * nic::remote_write |
             context.take(FIELD(qpc, rre)) * nic::remote_read |
             context.take(FIELD(qpc, rae)) * nic::remote_atomic;
    uint32_t atomic_mode = context.take(FIELD(qpc, atomic_mode));
    demand(atomic_mode <= atomics_up_to_8_bytes, "the NIC has no atomics that wide");
    demand(atomic_mode > 0 || !(rights & nic::remote_atomic), "rae needs an atomic_mode");
    serves_masked_atomics = atomic_mode == atomics_up_to_8_bytes;
    mailbox.close();
}

void QueuePair::to_receiving(Mailbox& mailbox, Fields context) {
    const nic::Nic& nic = *domain.nic;
    path = take_path(nic, context.part(FIELD(qpc, primary_address_path)));
    path.mtu = 128 << context.take(FIELD(qpc, mtu));
    demand(path.mtu >= 256 && path.mtu <= nic.mtu, "the MTU is unknown, or above the port's");
    longest_message_ = uint64_t(1) << context.take(FIELD(qpc, log_msg_max));
    demand(longest_message_ >> log_longest_message() <= 1, "log_msg_max is above the NIC's");
    peer = context.take(FIELD(qpc, remote_qpn));
    expected_sequence = context.take(FIELD(qpc, next_rcv_psn));
    most_fetches_served = fetches_from(context.take(FIELD(qpc, log_rra_max)));
    context.ignore(FIELD(qpc, min_rnr_nak));
    mailbox.close();
}

void QueuePair::to_sending(Mailbox& mailbox, Fields context) {
    demand(record_->big_endian_word(MLX5_SND_DBR) == 0, "the doorbell record does not start at 0");
    next_sequence = context.take(FIELD(qpc, next_send_psn));
    most_fetches = fetches_from(context.take(FIELD(qpc, log_sra_max)));
    retries = context.take(FIELD(qpc, retry_count));
    timeout = nic::timeout_of(context.take(FIELD(qpc, primary_address_path.ack_timeout)));
    context.ignore(FIELD(qpc, rnr_retry));
    context.ignore(FIELD(qpc, log_ack_req_freq));
    mailbox.close();
}

}  // namespace doubles::devx
