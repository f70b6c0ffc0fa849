// Work requests, as lists and through the ibv_wr_* builders.
#include "verbs/objects.h"

namespace doubles::verbs {
namespace {

using nic::Operation;
using nic::Request;
using nic::State;

Request request_for(const QueuePair& pair, Operation operation, uint64_t id, unsigned flags) {
    require(!(flags & ~(IBV_SEND_SIGNALED | IBV_SEND_FENCE | IBV_SEND_INLINE)), "unknown flags");
    require(pair.state() >= State::sending, "the queue pair is not ready to send");
    require(!is_atomic(operation) || pair.domain.nic->has_atomics, "the device has no atomics");
    Request request{};
    request.operation = operation;
    request.id = id;
    request.is_signalled = pair.signals_all || (flags & IBV_SEND_SIGNALED);
    request.is_fenced = flags & IBV_SEND_FENCE;
    return request;
}

void set_segments(const QueuePair& pair, Request& request, const ibv_sge* list, size_t count) {
    require(count <= pair.attributes.cap.max_send_sge, "there are more segments than max_send_sge");
    request.local = segments_of(list, count);
}

void add_inline(const QueuePair& pair, Request& request, const void* data, size_t bytes) {
    require(!is_fetch(request.operation), "only a WRITE or a SEND can be inline");
    if (request.inline_data.size() + bytes > pair.attributes.cap.max_inline_data) {
        misuse(ENOMEM, "the data is longer than max_inline_data");
    }
    request.is_inline = true;
    request.inline_data.append(static_cast<const char*>(data), bytes);
}

void require_room(const QueuePair::Queue& queue, size_t count, uint32_t depth) {
    if (queue.posted - queue.freed + count > depth) misuse(ENOMEM, "the queue is full");
}

void submit(QueuePair& pair, Request& request) {
    request.serial = ++pair.sends.posted;
    pair.post(std::move(request));
}

Operation operation_of(ibv_wr_opcode opcode) {
    switch (opcode) {
        case IBV_WR_RDMA_WRITE: return Operation::write;
        case IBV_WR_RDMA_READ: return Operation::read;
        case IBV_WR_ATOMIC_FETCH_AND_ADD: return Operation::fetch_add;
        case IBV_WR_ATOMIC_CMP_AND_SWP: return Operation::compare_swap;
        case IBV_WR_SEND: return Operation::send;
        default: misuse(EINVAL, "the double does not know the opcode");
    }
}

Request translate(const QueuePair& pair, const ibv_send_wr& given) {
    Request request = request_for(pair, operation_of(given.opcode), given.wr_id, given.send_flags);
    if (is_atomic(request.operation)) {
        const auto& atomic = given.wr.atomic;
        request.key = atomic.rkey;
        request.address = atomic.remote_addr;
        request.compare = atomic.compare_add;
        request.operand =
            request.operation == Operation::fetch_add ? atomic.compare_add : atomic.swap;
    } else if (request.operation != Operation::send) {
        request.key = given.wr.rdma.rkey;
        request.address = given.wr.rdma.remote_addr;
    }
    set_segments(pair, request, given.sg_list, given.num_sge);
    if (given.send_flags & IBV_SEND_INLINE) {
        for (const nic::Segment& segment : request.local) {
            add_inline(pair, request, reinterpret_cast<void*>(segment.address), segment.bytes);
        }
    }
    return request;
}

void begin_remote(ibv_qp_ex* qp, Operation operation, uint64_t flag, uint32_t key, uint64_t address,
                  uint64_t operand = 0, uint64_t compare = 0) {
    build("an ibv_wr_* builder", qp, [&](QueuePair& pair) {
        Request& request = begin_request(pair, operation, pair.operations & flag);
        request.key = key;
        request.address = address;
        request.operand = operand;
        request.compare = compare;
    });
}

Request& latest(QueuePair& pair) {
    require(!pair.built.empty(), "no request has been begun");
    return pair.built.back();
}

void set_sge_list(ibv_qp_ex* qp, size_t count, const ibv_sge* list) {
    build("ibv_wr_set_sge", qp,
          [&](QueuePair& pair) { set_segments(pair, latest(pair), list, count); });
}

void start(ibv_qp_ex* qp) {
    auto begin = [&] {
        QueuePair& pair = live<QueuePair>(qp);
        require(!pair.is_building, "another batch is still open");
        pair.is_building = true;
        pair.building_error = 0;
    };
    call("ibv_wr_start", begin, Entry::polling);
}

std::vector<Request> end_batch(QueuePair& pair) {
    require(pair.is_building, "ibv_wr_start has not been called");
    pair.is_building = false;
    return std::move(pair.built);
}

int complete(ibv_qp_ex* qp) {
    std::vector<Request> batch;
    call("ibv_wr_complete", [&] { batch = end_batch(live<QueuePair>(qp)); }, Entry::polling);
    return call("ibv_wr_complete", [&] {
        QueuePair& pair = live<QueuePair>(qp);
        if (pair.building_error) refuse(pair.building_error);
        require_room(pair.sends, batch.size(), pair.attributes.cap.max_send_wr);
        for (Request& request : batch) submit(pair, request);
    });
}

}  // namespace

std::vector<nic::Segment> segments_of(const ibv_sge* list, size_t count) {
    std::vector<nic::Segment> segments(count);
    for (size_t at = 0; at < count; ++at)
        segments[at] = {list[at].addr, list[at].length, list[at].lkey};
    return segments;
}

int post_send(ibv_qp* qp, ibv_send_wr* next, ibv_send_wr** refused) {
    int error = call("ibv_post_send", [&] {
        for (QueuePair& pair = live<QueuePair>(qp); next; next = next->next) {
            require_room(pair.sends, 1, pair.attributes.cap.max_send_wr);
            Request request = translate(pair, *next);
            submit(pair, request);
        }
    });
    if (error) *refused = next;
    return error;
}

int post_recv(ibv_qp* qp, ibv_recv_wr* next, ibv_recv_wr** refused) {
    int error = call("ibv_post_recv", [&] {
        for (QueuePair& pair = live<QueuePair>(qp); next; next = next->next) {
            const ibv_qp_cap& cap = pair.attributes.cap;
            require(pair.state() != State::reset, "the queue pair has not been initialised");
            require(uint32_t(next->num_sge) <= cap.max_recv_sge, "there are too many segments");
            require_room(pair.receives, 1, cap.max_recv_wr);
            Request request{};
            request.operation = Operation::receive;
            request.id = next->wr_id;
            request.serial = ++pair.receives.posted;
            request.local = segments_of(next->sg_list, next->num_sge);
            pair.post_receive(std::move(request));
        }
    });
    if (error) *refused = next;
    return error;
}

Request& begin_request(QueuePair& pair, Operation operation, bool is_enabled) {
    require(is_enabled, "the queue pair was not created for this operation");
    const ibv_qp_ex& handle = pair.handle;
    return pair.built.emplace_back(request_for(pair, operation, handle.wr_id, handle.wr_flags));
}

void add_builders(ibv_qp_ex& handle) {
    handle.wr_start = start;
    handle.wr_complete = complete;
    handle.wr_abort = [](ibv_qp_ex* qp) {
        call("ibv_wr_abort", [&] { end_batch(live<QueuePair>(qp)); }, Entry::polling);
    };
    handle.wr_send = [](ibv_qp_ex* qp) {
        begin_remote(qp, Operation::send, IBV_QP_EX_WITH_SEND, 0, 0);
    };
    handle.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
        begin_remote(qp, Operation::write, IBV_QP_EX_WITH_RDMA_WRITE, key, address);
    };
    handle.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
        begin_remote(qp, Operation::read, IBV_QP_EX_WITH_RDMA_READ, key, address);
    };
    handle.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t add) {
        begin_remote(qp, Operation::fetch_add, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, key, address,
                     add);
    };
    handle.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t compare,
                                  uint64_t swap) {
        begin_remote(qp, Operation::compare_swap, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP, key, address,
                     swap, compare);
    };
    handle.wr_set_sge_list = set_sge_list;
    handle.wr_set_sge = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint32_t bytes) {
        ibv_sge segment{address, bytes, key};
        set_sge_list(qp, 1, &segment);
    };
    handle.wr_set_inline_data = [](ibv_qp_ex* qp, void* data, size_t bytes) {
        build("ibv_wr_set_inline_data", qp,
              [&](QueuePair& pair) { add_inline(pair, latest(pair), data, bytes); });
    };
}

}  // namespace doubles::verbs
