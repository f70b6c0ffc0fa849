// A connection from one queue pair's requester to another's responder, over a Unix socket.
#pragma once

#include <poll.h>

#include <memory>

#include "nic/ports.h"

namespace doubles::nic {

// mlx5's numbers.
enum class Syndrome : std::uint8_t {
    none = 0,
    local_length = 0x01,
    local_operation = 0x02,
    local_protection = 0x04,
    flushed = 0x05,
    bind = 0x06,
    invalid_request = 0x12,
    remote_access = 0x13,
    remote_operation = 0x14,
    retries_exceeded = 0x15,
    receiver_not_ready = 0x16,
};

enum class Operation : std::uint8_t {
    write,
    read,
    fetch_add,
    compare_swap,
    send,
    receive,
    bind,
    nothing,
};

inline bool is_atomic(Operation operation) {
    return operation == Operation::fetch_add || operation == Operation::compare_swap;
}

// Whether the responder answers with data.
inline bool is_fetch(Operation operation) {
    return operation == Operation::read || is_atomic(operation);
}

// The payload of the first packet in each direction.
struct Greeting {
    Envelope envelope;
    uint32_t from, to, most_fetches;
    bool waits_for_receives;
};

// A part of a request or of its response, followed by `payload_bytes`.
struct Packet {
    Operation operation;
    Syndrome syndrome;
    bool is_first, is_last;
    uint32_t sequence, key, payload_bytes;
    uint64_t address, bytes;  // Of the whole request.
    uint64_t offset;          // Of the payload in it.
    uint64_t operand, compare;
    bool is_masked;
    uint64_t operand_mask, compare_mask;

    char* payload() { return reinterpret_cast<char*>(this + 1); }
};

constexpr size_t most_payload = 64 * 1024;

// Where the part of a range that ends at `end` starts. No aligned word is cut in two.
inline uint64_t part_before(uint64_t address, uint64_t end, uint64_t unit = most_payload) {
    return end == 0 ? 0 : end - std::min(end, (address + end - 1) % unit + 1);
}

class Wire {
  public:
    explicit Wire(int socket);
    Wire(const Wire&) = delete;
    ~Wire();

    // The next whole packet, which stays until `pop`.
    Packet* front();
    void pop();
    bool has_hung_up() const { return events_ & (POLLHUP | POLLERR); }
    // Whether it has hung up, and nothing is left to read.
    bool has_ended() const { return has_ended_; }

    bool has_room() const;
    // Where to build a packet and its payload, which `push` then queues. Needs room.
    Packet& draft(const Packet& packet);
    void push();
    void greet(const Greeting& greeting);
    void flush();

    // For the NIC's thread, around its sleep.
    static void list_all(std::vector<pollfd>& list);
    static void take_events(const pollfd& polled);
    static void close_all_in_child();

  private:
    struct Buffer {
        static constexpr size_t capacity = 4 * most_payload;
        std::unique_ptr<char[]> bytes{new char[capacity]};
        size_t start = 0, end = 0;
        size_t used() const { return end - start; }
        void compact();
    };

    int socket_;
    short events_ = 0;
    bool has_ended_ = false;
    Buffer in_, out_;
};

}  // namespace doubles::nic
