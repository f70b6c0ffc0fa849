// Sends a queue pair's requests in order, and completes them in order.
#include <algorithm>

#include "nic/queue_pair.h"

namespace doubles::nic {

void advance_requesters() {
    for (const auto& [number, pair] : QueuePair::all()) pair->advance();
}

void QueuePair::advance() {
    if (wire_) take_responses();
    if (requests_.empty() || !has_come(retry_time_)) return;
    if (losses_ > retries) return fail(Syndrome::retries_exceeded);
    while (issued_ < requests_.size() && issue()) continue;
    if (wire_) wire_->flush();
}

// Returns whether there may be more to do at once.
bool QueuePair::issue() {
    Request& request = requests_[issued_];
    bool fetches = is_fetch(request.operation);
    if (!has_come(request.not_before) || (request.is_fenced && fetches_ > 0)) return false;
    // What ends here must wait until all before it has completed.
    auto fail_in_turn = [&](Syndrome syndrome, Objection broken_rule) {
        if (issued_ == 0) fail(syndrome, broken_rule);
        return false;
    };
    if (request.injected != Syndrome::none) return fail_in_turn(request.injected, nullptr);
    if (request.operation == Operation::nothing) {
        if (issued_ > 0) {
            ++issued_;
        } else {
            finish();
        }
        return true;
    }
    if (request.operation == Operation::bind) {
        if (issued_ > 0) return false;
        Objection objection = bind(domain, request.key, request.operand, request.local);
        if (objection) return fail_in_turn(Syndrome::bind, objection);
        finish();
        return true;
    }
    if (request.bytes > limits().message_bytes) {
        return fail_in_turn(Syndrome::local_length, "it is longer than the port's limit");
    }
    if (is_atomic(request.operation) && request.bytes != 8 && !request.is_masked) {
        return fail_in_turn(Syndrome::local_length, "its result does not have 8 bytes");
    }
    if (fetches && most_fetches == 0) {
        return fail_in_turn(Syndrome::local_operation, "max_rd_atomic is 0");
    }
    if (!request.is_inline) {
        Use use{domain, fetches ? local_write : local_read};
        Objection objection = access(use, request.local, 0, request.bytes);
        if (objection) return fail_in_turn(Syndrome::local_protection, objection);
    }
    return !(fetches && fetches_ >= most_fetches) && send_part(request);
}

// Parts go last first. Of a late request the last word goes alone, and the rest later still.
bool QueuePair::send_part(Request& request) {
    if (!wire_) {
        int socket = dial(peer);
        if (socket < 0) {
            lose_wire();
            return false;
        }
        wire_ = std::make_unique<Wire>(socket);
        wire_->greet(greeting());
    }
    if (!wire_->has_room()) return false;
    bool is_first = sent_bytes_ == 0, pauses = is_first && request.lag;
    uint64_t end = is_fetch(request.operation) ? 0 : request.bytes - sent_bytes_;
    uint64_t start = part_before(request.address, end, pauses ? 8 : most_payload);
    Packet& packet = wire_->draft(
        {request.operation, Syndrome::none, is_first, start == 0, request.sequence, request.key,
         uint32_t(end - start), request.address, request.bytes, start, request.operand,
         request.compare, request.is_masked, request.operand_mask, request.compare_mask});
    if (request.is_inline) {
        request.inline_data.copy(packet.payload(), end - start, start);
    } else {
        access({domain, local_read}, request.local, start, end - start, packet.payload());
    }
    wire_->push();
    if (start > 0) {
        sent_bytes_ += end - start;
        if (pauses) request.not_before = now() + request.lag;
    } else {
        sent_bytes_ = 0;
        fetches_ += is_fetch(request.operation);
        ++issued_;
    }
    return true;
}

void QueuePair::take_responses() {
    for (Packet* packet; (packet = wire_->front()); wire_->pop()) {
        if (!is_greeted_) {
            if (why_dropped(*reinterpret_cast<Greeting*>(packet->payload()))) return lose_wire();
            is_greeted_ = true;
            continue;
        }
        if (packet->syndrome != Syndrome::none) return fail(packet->syndrome);
        const Request& request = requests_.front();
        if (request.answers_big_endian) {
            std::reverse(packet->payload(), packet->payload() + packet->payload_bytes);
        }
        Objection objection = access({domain, local_write}, request.local, packet->offset,
                                     packet->payload_bytes, packet->payload(), true);
        if (objection) return fail(Syndrome::local_protection, objection);
        if (!packet->is_last) continue;
        fetches_ -= is_fetch(request.operation);
        do {
            --issued_;
            finish();
        } while (issued_ > 0 && requests_.front().operation == Operation::nothing);
    }
    if (wire_->has_ended()) lose_wire();
}

void QueuePair::finish() {
    if (requests_.front().is_signalled) complete(requests_.front(), Syndrome::none);
    requests_.pop_front();
    losses_ = 0;
}

void QueuePair::fail(Syndrome syndrome, Objection broken_rule) {
    if (broken_rule) report_fault(requests_.front().operation, broken_rule);
    complete(requests_.front(), syndrome);
    requests_.pop_front();
    enter(State::error);
}

// A responder drops packets by hanging up. A real requester would notice only by its timeout.
void QueuePair::lose_wire() {
    hang_up();
    if (requests_.empty()) return;
    ++losses_;
    retry_time_ = timeout == never ? never : now() + timeout;
    wake_at(retry_time_);
}

}  // namespace doubles::nic
