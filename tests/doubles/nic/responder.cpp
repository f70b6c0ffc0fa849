// Carries out the requests that arrive on a wire, and answers them in order.
#include <cstring>
#include <list>

#include "machine.h"
#include "nic/queue_pair.h"

namespace doubles::nic {

class Responder {
  public:
    explicit Responder(int socket) : wire_(std::make_unique<Wire>(socket)) {}

    bool is_dropped() const { return !wire_; }
    bool serves(const QueuePair& pair) const { return pair_ == &pair; }
    void advance();
    void drop();

  private:
    struct Response {
        Packet packet;      // To a READ, `offset` is how much is left.
        Microseconds time;  // A READ looks at memory only then, so later requests pass it.
    };

    // Between an atomic's load and its store, only the same NIC's other atomics wait.
    struct Update {
        const Nic* nic;
        uint64_t old;
        Microseconds time;
    };

    bool accept(Packet& packet);
    // These return whether the packet is done with.
    bool take(Packet& packet);
    bool admit(const Packet& packet);
    bool take_atomic(Packet& packet);
    bool take_send(Packet& packet);
    bool refuse(Packet& packet, Syndrome syndrome, Objection objection);

    void answer(const Packet& packet, Microseconds time = 0);
    bool send_response();

    std::unique_ptr<Wire> wire_;
    QueuePair* pair_ = nullptr;
    Greeting peer_;
    std::deque<Response> responses_;
    Update update_{};
    bool has_refused_ = false;
};

namespace {

auto& responders = *new std::list<Responder>;

Rights right_for(Operation operation) {
    if (operation == Operation::send) return local_read;
    return is_atomic(operation) ? remote_atomic : is_fetch(operation) ? remote_read : remote_write;
}

// What an atomic leaves in a word that held `old`.
uint64_t updated(const Packet& packet, uint64_t old) {
    if (packet.operation == Operation::fetch_add) {
        // The top bit of each field is added without its carry.
        uint64_t tops = packet.is_masked ? packet.operand_mask : 0;
        return ((old & ~tops) + (packet.operand & ~tops)) ^ ((old ^ packet.operand) & tops);
    }
    uint64_t compared = packet.is_masked ? packet.compare_mask : UINT64_MAX;
    uint64_t swapped = packet.is_masked ? packet.operand_mask : UINT64_MAX;
    return (old ^ packet.compare) & compared ? old : (old & ~swapped) | (packet.operand & swapped);
}

}  // namespace

void add_responder(int socket) { responders.emplace_back(socket); }

void advance_responders() {
    for (Responder& responder : responders) {
        if (!responder.is_dropped()) responder.advance();
    }
    responders.remove_if([](const Responder& responder) { return responder.is_dropped(); });
}

void drop_responders(const QueuePair& pair) {
    for (Responder& responder : responders) {
        if (responder.serves(pair)) responder.drop();
    }
}

void Responder::drop() {
    wire_.reset();
    pair_ = nullptr;
    if (update_.nic) wake_at(0);
    update_ = {};
}

void Responder::advance() {
    // What the requester did not wait for is lost. A refusal fails this queue pair too, but only
    // now, so that one connected to itself has seen the cause.
    if (wire_->has_hung_up()) return has_refused_ ? pair_->enter(State::error) : drop();
    while (Packet* packet = wire_->front()) {
        bool is_done = has_refused_ || (pair_ ? take(*packet) : accept(*packet));
        if (is_dropped()) return;
        if (!is_done) break;
        wire_->pop();
    }
    while (!responses_.empty() && wire_->has_room() && send_response()) continue;
    wire_->flush();
}

bool Responder::accept(Packet& packet) {
    std::memcpy(&peer_, packet.payload(), sizeof peer_);
    auto found = QueuePair::all().find(peer_.to);
    if (found == QueuePair::all().end() || found->second->why_dropped(peer_)) {
        drop();
        return false;
    }
    pair_ = found->second;
    wire_->greet(pair_->greeting());
    return true;
}

bool Responder::take(Packet& packet) {
    if (packet.is_first && !admit(packet)) return false;
    Operation operation = packet.operation;
    Use use{pair_->domain, right_for(operation)};
    Objection invalid =
        peer_.envelope.path.mtu != pair_->path.mtu ? "the two ends' MTUs differ"
        : is_fetch(operation) && peer_.most_fetches > pair_->most_fetches_served
            ? "max_rd_atomic is above the responder's max_dest_rd_atomic"
        : is_atomic(operation) && !use.domain.nic->has_atomics ? "the responder has no atomics"
        : packet.is_masked && !pair_->serves_masked_atomics
            ? "the responder's atomic_mode allows no masked atomics"
        : is_atomic(operation) && packet.address % packet.bytes != 0 ? "the word is misaligned"
                                                                     : nullptr;
    if (invalid) return refuse(packet, Syndrome::invalid_request, invalid);
    if (operation == Operation::send) return take_send(packet);
    Objection denied = pair_->rights & use.right
                           ? access(use, packet.key, packet.address, packet.bytes)
                           : "the responder's queue pair does not grant that access";
    if (denied) return refuse(packet, Syndrome::remote_access, denied);
    if (is_atomic(operation)) return take_atomic(packet);
    if (operation == Operation::read) {
        packet.offset = packet.bytes;
        answer(packet, now() + random_lag());
        return true;
    }
    use.is_posted = pair_->posts_writes;
    access(use, packet.key, packet.address + packet.offset, packet.payload_bytes, packet.payload(),
           true);
    if (packet.is_last) answer(packet);
    return true;
}

bool Responder::admit(const Packet& packet) {
    if (packet.sequence == pair_->expected_sequence) return true;
    log_line("dropped: the PSN is not the one expected");
    drop();
    return false;
}

bool Responder::take_atomic(Packet& packet) {
    auto move = [&](uint64_t& word, bool is_to_memory) {
        access({pair_->domain, remote_atomic}, packet.key, packet.address, packet.bytes,
               reinterpret_cast<char*>(&word), is_to_memory);
    };
    if (!update_.nic) {
        for (const Responder& other : responders) {
            if (other.update_.nic == pair_->domain.nic) return false;
        }
        Microseconds lag = random_lag();
        update_ = {pair_->domain.nic, 0, lag ? now() + lag : 0};
        move(update_.old, false);
    }
    if (!has_come(update_.time)) return false;
    uint64_t old = update_.old, word = updated(packet, old);
    move(word, true);
    if (update_.time) wake_at(0);
    update_ = {};
    packet.operand = old;
    answer(packet);
    return true;
}

bool Responder::take_send(Packet& packet) {
    if (pair_->receives_.empty()) {
        return !peer_.waits_for_receives && refuse(packet, Syndrome::receiver_not_ready, nullptr);
    }
    Request& receive = pair_->receives_.front();
    Objection objection = access({pair_->domain, local_write}, receive.local, packet.offset,
                                 packet.payload_bytes, packet.payload(), true);
    if (objection) return refuse(packet, Syndrome::remote_operation, objection);
    if (!packet.is_last) return true;
    receive.bytes = packet.bytes;
    pair_->complete(receive, Syndrome::none);
    pair_->receives_.pop_front();
    answer(packet);
    return true;
}

bool Responder::refuse(Packet& packet, Syndrome syndrome, Objection objection) {
    if (objection && objection != key_is_gone) report_fault(packet.operation, objection);
    packet.syndrome = syndrome;
    responses_.push_back({packet, 0});
    if (update_.nic) wake_at(0);
    update_ = {};
    return has_refused_ = true;
}

void Responder::answer(const Packet& packet, Microseconds time) {
    responses_.push_back({packet, time});
    pair_->expected_sequence = sequence_after(packet.sequence, packet.bytes, pair_->path.mtu);
}

bool Responder::send_response() {
    auto& [request, time] = responses_.front();
    if (!has_come(time)) return false;
    Packet& packet = wire_->draft(request);
    packet.offset = packet.payload_bytes = 0;
    bool is_granted = request.syndrome == Syndrome::none;
    if (is_granted && is_atomic(request.operation)) {
        packet.payload_bytes = request.bytes;
        std::memcpy(packet.payload(), &request.operand, sizeof request.operand);
    } else if (is_granted && request.operation == Operation::read) {
        packet.offset = part_before(request.address, request.offset);
        packet.payload_bytes = request.offset - packet.offset;
        request.offset = packet.offset;
        if (access({pair_->domain, remote_read}, request.key, request.address + packet.offset,
                   packet.payload_bytes, packet.payload())) {
            packet.syndrome = Syndrome::remote_access;
            packet.offset = packet.payload_bytes = 0;
            has_refused_ = true;
        }
    }
    packet.is_last = packet.offset == 0;
    wire_->push();
    if (packet.is_last) responses_.pop_front();
    return true;
}

}  // namespace doubles::nic
