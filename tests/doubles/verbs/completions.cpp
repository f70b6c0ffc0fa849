// Completion queues, and the channels that announce them.
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "machine.h"
#include "verbs/objects.h"

namespace doubles::verbs {
namespace {

using nic::Operation;
using nic::Syndrome;

struct Status {
    Syndrome syndrome;
    ibv_wc_status code;
    const char* text;
};

constexpr Status statuses[] = {
    {Syndrome::none, IBV_WC_SUCCESS, "success"},
    {Syndrome::local_length, IBV_WC_LOC_LEN_ERR, "local length error"},
    {Syndrome::local_operation, IBV_WC_LOC_QP_OP_ERR, "local QP operation error"},
    {Syndrome::local_protection, IBV_WC_LOC_PROT_ERR, "local protection error"},
    {Syndrome::flushed, IBV_WC_WR_FLUSH_ERR, "Work Request Flushed Error"},
    {Syndrome::bind, IBV_WC_MW_BIND_ERR, "memory bind operation error"},
    {Syndrome::invalid_request, IBV_WC_REM_INV_REQ_ERR, "remote invalid request error"},
    {Syndrome::remote_access, IBV_WC_REM_ACCESS_ERR, "remote access error"},
    {Syndrome::remote_operation, IBV_WC_REM_OP_ERR, "remote operation error"},
    {Syndrome::retries_exceeded, IBV_WC_RETRY_EXC_ERR, "transport retry counter exceeded"},
    {Syndrome::receiver_not_ready, IBV_WC_RNR_RETRY_EXC_ERR, "RNR retry counter exceeded"},
};

ibv_wc_opcode opcode_of(Operation operation) {
    switch (operation) {
        case Operation::write: return IBV_WC_RDMA_WRITE;
        case Operation::read: return IBV_WC_RDMA_READ;
        case Operation::fetch_add: return IBV_WC_FETCH_ADD;
        case Operation::compare_swap: return IBV_WC_COMP_SWAP;
        case Operation::send: return IBV_WC_SEND;
        case Operation::receive: return IBV_WC_RECV;
        case Operation::nothing:
        case Operation::bind: break;
    }
    return ibv_wc_opcode(MLX5DV_WC_UMR);
}

void take_event(Channel& channel, std::deque<CompletionQueue*>::iterator event) {
    eventfd_t one;
    eventfd_read(channel.handle.fd, &one);
    channel.events.erase(event);
}

}  // namespace

Channel::~Channel() { close(handle.fd); }

void CompletionQueue::push(const Completion& completion) {
    if (has_overflowed) return;
    if (completions.size() == size_t(handle.cqe)) {
        has_overflowed = true;
        report_broken_rule("a completion queue overflowed");
    } else {
        completions.push_back(completion);
    }
    if (!is_armed || !channel) return;
    is_armed = false;
    channel->events.push_back(this);
    eventfd_write(channel->handle.fd, 1);
}

void CompletionQueue::forget(const QueuePair& pair) {
    for (size_t at = completions.size(); at-- > 0;) {
        if (completions[at].pair == &pair) completions.erase(completions.begin() + at);
    }
}

void QueuePair::complete(const nic::Request& request, Syndrome syndrome) {
    // After an error only the id, the status and the queue pair are defined.
    ibv_wc visible{};
    visible.wr_id = request.id;
    visible.qp_num = number;
    for (const Status& status : statuses) {
        if (status.syndrome == syndrome) visible.status = status.code;
    }
    bool is_good = syndrome == Syndrome::none, is_receive = request.operation == Operation::receive;
    visible.opcode = is_good ? opcode_of(request.operation) : IBV_WC_TSO;
    visible.byte_len = is_good && (is_receive || is_fetch(request.operation)) ? request.bytes : ~0u;
    Queue& queue = is_receive ? receives : sends;
    queue.completions->push({visible, this, &queue.freed, request.serial});
}

int poll_cq(ibv_cq* cq, int room, ibv_wc* found) {
    int count = 0;
    auto take = [&] {
        CompletionQueue& queue = live<CompletionQueue>(cq);
        if (queue.has_overflowed) refuse(EIO);
        for (; count < room && !queue.completions.empty(); queue.completions.pop_front()) {
            const CompletionQueue::Completion& completion = queue.completions.front();
            found[count++] = completion.visible;
            *completion.freed = completion.serial;
        }
    };
    return call("ibv_poll_cq", take, Entry::polling) ? -1 : count;
}

// Completions that are already there raise no event.
int req_notify_cq(ibv_cq* cq, int solicited_only) {
    auto arm = [&] {
        require(!solicited_only, "the double knows no solicited events");
        live<CompletionQueue>(cq).is_armed = true;
    };
    return call("ibv_req_notify_cq", arm, Entry::polling);
}

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* handle) {
    return create(__func__, [&] {
        Context& context = live<Context>(handle);
        int descriptor = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
        if (descriptor < 0) refuse(errno);
        auto* channel = new Channel;
        channel->depend_on(context);
        channel->handle = {handle, descriptor, 0};
        return channel->publish(channel->handle);
    });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    return call(__func__, [&] { live<Channel>(channel).destroy(); }, Entry::cleanup);
}

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* user, ibv_comp_channel* channel,
                      int vector) {
    return create(__func__, [&] {
        require(entries > 0 && entries < 1 << 22 && vector == 0, "a bad size or vector");
        auto queue = std::make_unique<CompletionQueue>();
        queue->depend_on(live<Context>(context));
        if (channel) {
            queue->depend_on(*(queue->channel = &live<Channel>(channel)));
            require(channel->context == context, "the channel is of another context");
        }
        if (!queue->locked.add(entries * sizeof(mlx5_cqe64))) refuse(ENOMEM);
        ibv_cq& handle = queue->handle;
        handle.context = context;
        handle.channel = channel;
        handle.cq_context = user;
        handle.cqe = entries;
        return queue.release()->publish(handle);
    });
}

// It waits until the events that have been taken are acknowledged, which another thread may do.
int ibv_destroy_cq(ibv_cq* cq) {
    const nic::Microseconds limit = nic::now() + 10'000'000;
    bool is_waiting = false;
    auto destroy = [&] {
        is_waiting = false;
        CompletionQueue& queue = live<CompletionQueue>(cq);
        require(queue.unacknowledged == 0 || nic::now() < limit, "events stay unacknowledged");
        if ((is_waiting = queue.unacknowledged > 0)) return;
        Channel* channel = queue.channel;
        for (size_t at = channel ? channel->events.size() : 0; at-- > 0;) {
            if (channel->events[at] == &queue) take_event(*channel, channel->events.begin() + at);
        }
        queue.destroy();
    };
    int error = call(__func__, destroy, Entry::cleanup);
    while (is_waiting) {
        usleep(1000);
        if (int later = call(__func__, destroy, Entry::polling)) error = later;
    }
    return error;
}

int ibv_get_cq_event(ibv_comp_channel* handle, ibv_cq** cq, void** user) {
    auto take = [&] {
        Channel& channel = live<Channel>(handle);
        *cq = nullptr;
        if (channel.events.empty()) return;
        CompletionQueue& queue = *channel.events.front();
        take_event(channel, channel.events.begin());
        ++queue.unacknowledged;
        *cq = &queue.handle;
        *user = queue.handle.cq_context;
    };
    while (call(__func__, take, Entry::polling) == 0) {
        if (*cq) return 0;
        pollfd readable{handle->fd, POLLIN, 0};
        if (fcntl(handle->fd, F_GETFL) & O_NONBLOCK) {
            errno = EAGAIN;
            break;
        }
        if (poll(&readable, 1, -1) < 0) break;
    }
    return -1;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
    auto acknowledge = [&] {
        CompletionQueue& queue = live<CompletionQueue>(cq);
        require(count <= queue.unacknowledged, "there were not that many events");
        queue.unacknowledged -= count;
    };
    call(__func__, acknowledge, Entry::polling);
}

const char* ibv_wc_status_str(ibv_wc_status code) {
    for (const Status& status : statuses) {
        if (status.code == code) return status.text;
    }
    return "unknown";
}

}  // extern "C"
}  // namespace doubles::verbs
