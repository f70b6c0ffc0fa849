// Reliable queue pairs, whatever front makes them: their states (queue_pair.cpp), the half that
// sends requests (requester.cpp), and the half that answers (responder.cpp).
#pragma once

#include <deque>
#include <map>

#include "nic/engine.h"
#include "nic/keys.h"
#include "nic/wire.h"

namespace doubles::nic {

struct Request {
    Operation operation;
    uint64_t id = 0;
    uint64_t serial = 0;  // For the front, which gets it back with the completion.
    bool is_signalled = false, is_fenced = false, is_inline = false;
    std::vector<Segment> local;  // To `bind`, the entries.
    std::string inline_data;
    uint32_t key = 0;  // To `bind`, the indirect key's local number.
    uint64_t address = 0;
    uint64_t operand = 0, compare = 0;  // To `bind`, the operand is the rights.
    // A masked atomic may also have 4 bytes. A bit in the mask of an add ends a field.
    bool is_masked = false;
    uint64_t operand_mask = 0, compare_mask = 0;
    bool answers_big_endian = false;
    Syndrome injected = Syndrome::none;  // It is not carried out, but fails so.

    // Set when it is posted.
    uint64_t bytes = 0;
    uint32_t sequence = 0;
    Microseconds lag = 0, not_before = 0;
};

enum class State { reset, initial, receiving, sending, error };

class QueuePair {
  public:
    // Needs the engine started.
    explicit QueuePair(const Domain& domain);
    QueuePair(const QueuePair&) = delete;
    virtual ~QueuePair();

    static const std::map<uint32_t, QueuePair*>& all();

    State state() const { return state_; }
    // The front has checked that this follows the present state.
    void enter(State state);
    void post(Request request);
    // The same for the NIC's own thread.
    void enqueue(Request request);
    void post_receive(Request request);

    // For signalled requests, receives and whatever fails. It may not change the state.
    virtual void complete(const Request& request, Syndrome syndrome) = 0;

    const Domain& domain;
    const uint32_t number;
    Path path;
    unsigned rights = 0;
    uint32_t peer = 0, next_sequence = 0, expected_sequence = 0;
    uint32_t most_fetches = 0, most_fetches_served = 0;
    Microseconds timeout = never;
    int retries = 0;
    bool waits_for_receives = true, serves_masked_atomics = true;
    bool posts_writes = false;  // It may acknowledge them before they have reached a GPU.

  private:
    friend class Responder;
    friend void advance_requesters();

    Greeting greeting() const;
    // Logs and returns why a packet from there is dropped, if it is.
    const char* why_dropped(const Greeting& greeting) const;
    void hang_up();

    void advance();
    bool issue();
    bool send_part(Request& request);
    void take_responses();
    void finish();
    void fail(Syndrome syndrome, Objection broken_rule = nullptr);
    void lose_wire();

    State state_ = State::reset;
    std::deque<Request> requests_, receives_;
    std::unique_ptr<Wire> wire_;
    bool is_greeted_ = false;
    size_t issued_ = 0, fetches_ = 0;
    uint64_t sent_bytes_ = 0;  // Of the request after those issued.
    int losses_ = 0;
    Microseconds retry_time_ = 0;
};

// The sequence number after a request's.
uint32_t sequence_after(uint32_t sequence, uint64_t bytes, uint32_t mtu);
// The time before each retry, from its logarithm as InfiniBand gives it.
Microseconds timeout_of(unsigned exponent);
void report_fault(Operation operation, Objection objection);

void advance_requesters();
void advance_responders();
void add_responder(int socket);
void drop_responders(const QueuePair& pair);

}  // namespace doubles::nic
