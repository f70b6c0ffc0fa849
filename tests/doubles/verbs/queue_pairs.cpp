// Creating queue pairs, and taking them through their states.
#include <cstring>

#include "verbs/objects.h"

namespace doubles::verbs {
namespace {

using nic::State;

// By `State`.
constexpr ibv_qp_state state_codes[] = {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                                        IBV_QPS_ERR};

struct Transition {
    ibv_qp_state from, to;
    int required, optional;
};

constexpr int port_mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int late_mask = IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

// Linux's table for reliable connections, less alternate paths and draining.
constexpr Transition transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, port_mask, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, port_mask},
    {IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
     late_mask},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, late_mask},
};

void check_transition(ibv_qp_state from, ibv_qp_state to, int mask) {
    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) {
        return require(mask == 0, "this transition takes no attributes");
    }
    for (const Transition& transition : transitions) {
        if (transition.from != from || transition.to != to) continue;
        require((mask & transition.required) == transition.required, "an attribute is missing");
        return require(!(mask & ~transition.required & ~transition.optional),
                       "an attribute does not belong to this transition");
    }
    // A queue pair can fail by itself at any time.
    if (from == IBV_QPS_ERR) refuse(EINVAL);
    misuse(EINVAL, "there is no such transition");
}

// The attributes that `mask` names, over those that the pair has.
ibv_qp_attr merged(ibv_qp_attr all, const ibv_qp_attr& given, int mask) {
    if (mask & IBV_QP_PKEY_INDEX) all.pkey_index = given.pkey_index;
    if (mask & IBV_QP_PORT) all.port_num = given.port_num;
    if (mask & IBV_QP_ACCESS_FLAGS) all.qp_access_flags = given.qp_access_flags;
    if (mask & IBV_QP_AV) all.ah_attr = given.ah_attr;
    if (mask & IBV_QP_PATH_MTU) all.path_mtu = given.path_mtu;
    if (mask & IBV_QP_DEST_QPN) all.dest_qp_num = given.dest_qp_num;
    if (mask & IBV_QP_RQ_PSN) all.rq_psn = given.rq_psn;
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) all.max_dest_rd_atomic = given.max_dest_rd_atomic;
    if (mask & IBV_QP_MIN_RNR_TIMER) all.min_rnr_timer = given.min_rnr_timer;
    if (mask & IBV_QP_TIMEOUT) all.timeout = given.timeout;
    if (mask & IBV_QP_RETRY_CNT) all.retry_cnt = given.retry_cnt;
    if (mask & IBV_QP_RNR_RETRY) all.rnr_retry = given.rnr_retry;
    if (mask & IBV_QP_SQ_PSN) all.sq_psn = given.sq_psn;
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC) all.max_rd_atomic = given.max_rd_atomic;
    return all;
}

void check_values(const nic::Nic& nic, const ibv_qp_attr& all) {
    require(all.port_num == 1, "there is no such port");
    require(all.pkey_index < nic.partitions.size(), "there is no such partition key");
    require(all.qp_access_flags < 2 * nic::remote_atomic, "unknown access flags");
    require((all.dest_qp_num | all.rq_psn | all.sq_psn) >> 24 == 0, "a number has over 24 bits");
    require(std::max(all.max_rd_atomic, all.max_dest_rd_atomic) <= nic::limits().reads,
            "the device cannot have that many READs outstanding");
    require(all.timeout < 32 && all.min_rnr_timer < 32 && all.retry_cnt < 8 && all.rnr_retry < 8,
            "a timer or a count of retries is out of range");
}

nic::Path path_of(const nic::Nic& nic, const ibv_qp_attr& all) {
    require(all.path_mtu >= IBV_MTU_256 && all.path_mtu <= mtu_code(nic.mtu),
            "the MTU is unknown, or above the port's");
    nic::Path path = path_to(nic, all.ah_attr);
    path.mtu = 128 << all.path_mtu;
    return path;
}

void modify(QueuePair& pair, const ibv_qp_attr& given, int mask) {
    const nic::Nic& nic = *pair.domain.nic;
    ibv_qp_state from = state_codes[int(pair.state())];
    ibv_qp_state to = mask & IBV_QP_STATE ? given.qp_state : from;
    check_transition(from, to, mask & ~IBV_QP_STATE);
    ibv_qp_attr all = merged(pair.attributes, given, mask);
    if (to != IBV_QPS_RESET) check_values(nic, all);
    if (mask & IBV_QP_AV) pair.path = path_of(nic, all);
    if (mask & IBV_QP_RQ_PSN) pair.expected_sequence = all.rq_psn;
    if (mask & IBV_QP_SQ_PSN) pair.next_sequence = all.sq_psn;
    pair.attributes = all;
    pair.path.partition_index = all.pkey_index;
    pair.rights = all.qp_access_flags;
    pair.peer = all.dest_qp_num;
    pair.most_fetches = all.max_rd_atomic;
    pair.most_fetches_served = all.max_dest_rd_atomic;
    pair.timeout = nic::timeout_of(all.timeout);
    pair.retries = all.retry_cnt;
    pair.waits_for_receives = all.rnr_retry == 7;
    pair.handle.qp_base.state = to;
    for (State state = State::reset; state <= State::error; state = State(int(state) + 1)) {
        if (state_codes[int(state)] == to) pair.enter(state);
    }
    if (to == IBV_QPS_RESET) pair.forget_completions();
}

}  // namespace

void QueuePair::forget_completions() {
    for (Queue* queue : {&sends, &receives}) {
        queue->completions->forget(*this);
        queue->freed = queue->posted;
    }
}

// It gets just the capacities that it asks for, where hardware would round them up.
QueuePair& create_queue_pair(ibv_context* context, ibv_qp_init_attr_ex& wanted) {
    const ibv_qp_cap& cap = wanted.cap;
    const nic::Limits& limits = nic::limits();
    require((wanted.comp_mask & ~IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) == IBV_QP_INIT_ATTR_PD,
            "the mask lacks the protection domain, or has what the double does not know");
    require(wanted.qp_type == IBV_QPT_RC && !wanted.srq, "the double has only plain RC pairs");
    Domain& domain = live<Domain>(wanted.pd);
    auto &sends = live<CompletionQueue>(wanted.send_cq),
         &receives = live<CompletionQueue>(wanted.recv_cq);
    require(wanted.pd->context == context && sends.handle.context == context &&
                receives.handle.context == context,
            "the domain and the completion queues are not all of this context");
    require(std::max(cap.max_send_wr, cap.max_recv_wr) <= limits.queue_depth &&
                std::max(cap.max_send_sge, cap.max_recv_sge) <= limits.segments,
            "a capacity is above the device's limit");
    // No query gives this limit, so programs find it by trial.
    if (cap.max_inline_data > limits.inline_bytes) refuse(EINVAL);
    if (nic::QueuePair::all().size() >> nic::queue_pair_bits) refuse(ENOMEM);
    if (!nic::start_engine()) refuse(errno);
    auto pair = std::make_unique<QueuePair>(domain);
    if (!pair->locked.add((cap.max_send_wr + cap.max_recv_wr) * MLX5_SEND_WQE_BB)) refuse(ENOMEM);
    pair->depend_on(domain);
    pair->depend_on(*(pair->sends.completions = &sends));
    pair->depend_on(*(pair->receives.completions = &receives));
    pair->attributes.cap = cap;
    pair->signals_all = wanted.sq_sig_all;
    if ((pair->is_extended = wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) {
        pair->operations = wanted.send_ops_flags;
        add_builders(pair->handle);
    }
    ibv_qp& handle = pair->handle.qp_base;
    handle.context = context;
    handle.qp_context = wanted.qp_context;
    handle.pd = wanted.pd;
    handle.send_cq = wanted.send_cq;
    handle.recv_cq = wanted.recv_cq;
    handle.qp_num = pair->number;
    handle.qp_type = IBV_QPT_RC;
    pair->publish(handle);
    return *pair.release();
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
    return create("ibv_create_qp",
                  [&] { return &create_queue_pair(context, *wanted).handle.qp_base; });
}

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
    ibv_qp_init_attr_ex extended{};
    std::memcpy(&extended, wanted, offsetof(ibv_qp_init_attr_ex, comp_mask));
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = pd;
    return create_qp_ex(pd->context, &extended);
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
    ibv_qp_ex* handle = nullptr;
    auto find = [&] {
        QueuePair& pair = live<QueuePair>(qp);
        if (pair.is_extended) handle = &pair.handle;
    };
    call(__func__, find, Entry::polling);
    return handle;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
    return call(__func__, [&] { modify(live<QueuePair>(qp), *attributes, mask); });
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int, ibv_qp_init_attr* wanted) {
    return call(__func__, [&] {
        const QueuePair& pair = live<QueuePair>(qp);
        *attributes = pair.attributes;
        attributes->qp_state = attributes->cur_qp_state = state_codes[int(pair.state())];
        *wanted = {qp->qp_context,  qp->send_cq, qp->recv_cq,     nullptr,
                   attributes->cap, qp->qp_type, pair.signals_all};
    });
}

int ibv_destroy_qp(ibv_qp* qp) {
    auto destroy = [&] {
        QueuePair& pair = live<QueuePair>(qp);
        pair.forget_completions();
        pair.destroy();
    };
    return call(__func__, destroy, Entry::cleanup);
}

}  // extern "C"
}  // namespace doubles::verbs
