// What stands behind the handles of verbs.
#pragma once

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include "nic/queue_pair.h"
#include "verbs/call.h"

// The header turns these into inline functions, which call the exported ones.
#undef ibv_query_port
#undef ibv_reg_mr

namespace doubles::verbs {

template <typename T>
T& live(const void* handle) {
    return Object::behind<T>(handle);
}

struct Context : Object {
    static constexpr const char* noun = "context";
    explicit Context(const nic::Nic& nic) : Object(noun), nic(nic) {}

    verbs_context handle{};
    const nic::Nic& nic;
};

struct Domain : Object {
    static constexpr const char* noun = "protection domain";
    explicit Domain(const nic::Nic& nic) : Object(noun), engine{&nic} {}

    ibv_pd handle{};
    nic::Domain engine;
};

struct AddressHandle : Object {
    static constexpr const char* noun = "address handle";
    AddressHandle() : Object(noun) {}

    ibv_ah handle{};
    mlx5_wqe_av vector{};
};

struct CompletionQueue;

struct Channel : Object {
    static constexpr const char* noun = "completion channel";
    Channel() : Object(noun) {}
    ~Channel();

    ibv_comp_channel handle{};  // Its descriptor counts the events.
    std::deque<CompletionQueue*> events;
};

struct QueuePair;

struct CompletionQueue : Object {
    static constexpr const char* noun = "completion queue";
    CompletionQueue() : Object(noun) {}

    struct Completion {
        ibv_wc visible;
        QueuePair* pair;
        uint64_t* freed;  // Of one of the pair's queues. Polling sets it to `serial`.
        uint64_t serial;
    };

    void push(const Completion& completion);
    void forget(const QueuePair& pair);

    ibv_cq handle{};
    Channel* channel = nullptr;
    std::deque<Completion> completions;
    bool is_armed = false, has_overflowed = false;
    unsigned unacknowledged = 0;
    nic::Locked locked;
};

struct QueuePair : Object, nic::QueuePair {
    static constexpr const char* noun = "queue pair";
    explicit QueuePair(Domain& domain) : Object(noun), nic::QueuePair(domain.engine) {}

    // A request keeps its place until its completion, or a later one, has been polled.
    struct Queue {
        CompletionQueue* completions = nullptr;
        uint64_t posted = 0, freed = 0;
    };

    void complete(const nic::Request& request, nic::Syndrome syndrome) override;
    void forget_completions();

    ibv_qp_ex handle{};
    mlx5dv_qp_ex mlx5_handle{};
    ibv_qp_attr attributes{};
    bool signals_all = false, is_extended = false;
    uint64_t operations = 0, mlx5_operations = 0;
    Queue sends, receives;
    nic::Locked locked;

    // Between ibv_wr_start and ibv_wr_complete.
    bool is_building = false;
    int building_error = 0;
    std::vector<nic::Request> built;
};

const nic::Nic& nic_of(const ibv_device* device);
ibv_mtu mtu_code(uint32_t bytes);
// Without its MTU and its partition.
nic::Path path_to(const nic::Nic& nic, const ibv_ah_attr& address);

inline void require_mlx5(const nic::Nic& nic) {
    if (!nic.is_mlx5) misuse(EOPNOTSUPP, "the device is not an mlx5");
}

// The context's operations.
int poll_cq(ibv_cq* cq, int room, ibv_wc* found);
int req_notify_cq(ibv_cq* cq, int solicited_only);
int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused);
int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** refused);
ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted);

QueuePair& create_queue_pair(ibv_context* context, ibv_qp_init_attr_ex& wanted);

// The ibv_wr_* calls.
void add_builders(ibv_qp_ex& handle);
// Starts a request with the handle's id and flags.
nic::Request& begin_request(QueuePair& pair, nic::Operation operation, bool is_enabled);
std::vector<nic::Segment> segments_of(const ibv_sge* list, size_t count);

// A step of a builder returns nothing, so ibv_wr_complete gives its error.
template <typename Body>
void build(const char* function, const void* handle, Body body) {
    QueuePair* pair = nullptr;
    int error = call(
        function,
        [&] {
            pair = &live<QueuePair>(handle);
            require(pair->is_building, "ibv_wr_start has not been called");
            if (!pair->building_error) body(*pair);
        },
        Entry::polling);
    if (error && pair) pair->building_error = error;
}

}  // namespace doubles::verbs
