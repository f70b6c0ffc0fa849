#include "mlx5/objects.h"
#include "machine.h"
#include "nic/posted_writes.h"

namespace doubles::devx {

CompletionQueue::CompletionQueue(Context& context, Mailbox& mailbox) {
    Fields all = mailbox.open(DEVX_ST_SZ_BYTES(create_cq_in), DEVX_ST_SZ_BYTES(create_cq_out));
    Fields own = all.part(FIELD(create_cq_in, cq_context));
    demand(own.take(FIELD(cqc, cqe_sz)) == MLX5_CQE_SIZE_64B,
           "the double has only entries of 64 bytes");
    demand(own.take(FIELD(cqc, c_eqn)) == event_queue_number, "there is no such event queue");
    unsigned log_depth = own.take(FIELD(cqc, log_cq_size));
    demand(log_depth <= log_deepest_queue(), "the queue is deeper than the NIC allows");
    depth_ = 1u << log_depth;
    is_collapsed_ = own.take(FIELD(cqc, cc));
    ignores_overrun_ = own.take(FIELD(cqc, oi));

    // Linux sets the bits that say that the umems are valid.
    all.ignore(FIELD(create_cq_in, cq_umem_valid));
    own.ignore(FIELD(cqc, dbr_umem_valid));
    ring_.emplace(named<Umem>(context, all.take(FIELD(create_cq_in, cq_umem_id))),
                  all.take(FIELD(create_cq_in, cq_umem_offset)), depth_ * sizeof(mlx5_cqe64),
                  1 << MLX5_ADAPTER_PAGE_SHIFT, "the ring");
    demand(ring_->umem.is_writable, "the ring's umem lacks IBV_ACCESS_LOCAL_WRITE");
    record_.emplace(named<Umem>(context, own.take(FIELD(cqc, dbr_umem_id))),
                    own.take(FIELD(cqc, dbr_addr)), 8, 8, "the record");
    depend_on(named<RegisterPage>(context, own.take(FIELD(cqc, uar_page))));
    depend_on(ring_->umem);
    depend_on(record_->umem);
    mailbox.close();
    DEVX_SET(create_cq_out, mailbox.output, cqn, id);
}

void CompletionQueue::push(mlx5_cqe64 entry) {
    constexpr uint32_t counter_mask = 0xffffff;
    if (has_overrun_) return;
    if (!ignores_overrun_ && ((pushed_ - record_->big_endian_word(0)) & counter_mask) >= depth_) {
        has_overrun_ = true;
        return report_broken_rule("a completion queue has overrun, and is of no more use");
    }
    entry.op_own |= pushed_ / depth_ & MLX5_CQE_OWNER_MASK;
    char* to = ring_->start() + (is_collapsed_ ? 0 : pushed_ % depth_) * sizeof entry;
    ++pushed_;
    // The word with the owner goes last.
    constexpr size_t body = offsetof(mlx5_cqe64, sop_drop_qpn);
    auto* from = reinterpret_cast<char*>(&entry);
    nic::transfer_in_order(to, from, body, true);
    nic::transfer(to + body, from + body, sizeof entry - body, true);
}

}  // namespace doubles::devx
