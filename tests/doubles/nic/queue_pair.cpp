#include "nic/queue_pair.h"

#include "machine.h"

namespace doubles::nic {
namespace {

auto& pairs = *new std::map<uint32_t, QueuePair*>;

uint32_t free_number() {
    static uint32_t count = 0;
    for (;;) {
        uint32_t number = start_engine() << queue_pair_bits | count++ % (1 << queue_pair_bits);
        if (!pairs.count(number)) return number;
    }
}

Syndrome injected_error() {
    static const long long chosen = number_setting("NIC_ERROR").value_or(0);
    static long long posted = 0;
    return ++posted == chosen ? Syndrome::remote_operation : Syndrome::none;
}

}  // namespace

QueuePair::QueuePair(const Domain& domain) : domain(domain), number(free_number()) {
    pairs[number] = this;
}

QueuePair::~QueuePair() {
    drop_responders(*this);
    pairs.erase(number);
}

const std::map<uint32_t, QueuePair*>& QueuePair::all() { return pairs; }

void QueuePair::enter(State state) {
    state_ = state;
    if (state != State::reset && state != State::error) return;
    hang_up();
    drop_responders(*this);
    losses_ = retry_time_ = 0;
    for (auto* queue : {&requests_, &receives_}) {
        for (; !queue->empty(); queue->pop_front()) {
            if (state == State::error) complete(queue->front(), Syndrome::flushed);
        }
    }
}

void QueuePair::post(Request request) {
    if (state_ != State::error) request.injected = injected_error();
    enqueue(std::move(request));
    wake_at(0);
}

void QueuePair::enqueue(Request request) {
    if (state_ == State::error) return complete(request, Syndrome::flushed);
    if (request.operation != Operation::bind && request.operation != Operation::nothing) {
        request.bytes = request.is_inline ? request.inline_data.size() : total_bytes(request.local);
        request.sequence = next_sequence;
        next_sequence = sequence_after(next_sequence, request.bytes, path.mtu);
    }
    request.lag = random_lag();
    request.not_before = request.lag ? now() + request.lag : 0;
    requests_.push_back(std::move(request));
}

void QueuePair::post_receive(Request request) {
    if (state_ == State::error) return complete(request, Syndrome::flushed);
    receives_.push_back(std::move(request));
    wake_at(0);
}

Greeting QueuePair::greeting() const {
    return {envelope_of(*domain.nic, path), number, peer, most_fetches, waits_for_receives};
}

const char* QueuePair::why_dropped(const Greeting& greeting) const {
    const char* why = state_ != State::receiving && state_ != State::sending
                          ? "the queue pair is not ready to receive"
                      : greeting.from != peer ? "the queue pair is connected to another"
                                              : why_lost(greeting.envelope, *domain.nic, path);
    if (why) log_line((std::string("dropped: ") + why).c_str());
    return why;
}

void QueuePair::hang_up() {
    wire_.reset();
    is_greeted_ = false;
    issued_ = fetches_ = sent_bytes_ = 0;
}

uint32_t sequence_after(uint32_t sequence, uint64_t bytes, uint32_t mtu) {
    return (sequence + std::max<uint64_t>((bytes + mtu - 1) / mtu, 1)) & 0xffffff;
}

Microseconds timeout_of(unsigned exponent) {
    if (exponent == 0) return never;
    return number_setting("NIC_TIMEOUT").value_or((4096ll << exponent) / 1000);
}

void report_fault(Operation operation, Objection objection) {
    const char* names[] = {"a WRITE",
                           "a READ",
                           "a fetch-add",
                           "a compare-and-swap",
                           "a SEND",
                           "a receive",
                           "binding an indirect key",
                           "a NOP"};
    report_broken_rule(std::string(names[int(operation)]) + " failed: " + objection);
}

}  // namespace doubles::nic
