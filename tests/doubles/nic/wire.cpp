#include "nic/wire.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "nic/engine.h"

namespace doubles::nic {
namespace {

auto& wires = *new std::map<int, Wire*>;

size_t size_of(const Packet& packet) { return sizeof packet + (packet.payload_bytes + 7) / 8 * 8; }

}  // namespace

void Wire::Buffer::compact() {
    // By whole words, so that packets stay aligned.
    size_t shift = start / 8 * 8;
    std::memmove(bytes.get(), bytes.get() + shift, end - shift);
    start -= shift;
    end -= shift;
}

Wire::Wire(int socket) : socket_(socket) { wires[socket] = this; }

Wire::~Wire() {
    wires.erase(socket_);
    // The NIC's thread may be polling it, which would keep it open.
    shutdown(socket_, SHUT_RDWR);
    close(socket_);
}

Packet* Wire::front() {
    auto* packet = reinterpret_cast<Packet*>(in_.bytes.get() + in_.start);
    if (in_.used() >= sizeof *packet && in_.used() >= size_of(*packet)) return packet;
    if (!(events_ & POLLIN)) return nullptr;
    events_ &= ~POLLIN;
    in_.compact();
    ssize_t bytes = recv(socket_, in_.bytes.get() + in_.end, in_.capacity - in_.end, 0);
    if (bytes > 0) in_.end += bytes;
    has_ended_ = bytes == 0 || (bytes < 0 && errno != EAGAIN);
    return front();
}

void Wire::pop() { in_.start += size_of(*front()); }

bool Wire::has_room() const { return out_.end + sizeof(Packet) + most_payload <= out_.capacity; }

Packet& Wire::draft(const Packet& packet) {
    return *new (out_.bytes.get() + out_.end) Packet(packet);
}

void Wire::push() { out_.end += size_of(*reinterpret_cast<Packet*>(out_.bytes.get() + out_.end)); }

void Wire::greet(const Greeting& greeting) {
    Packet& packet = draft({});
    packet.payload_bytes = sizeof greeting;
    std::memcpy(packet.payload(), &greeting, sizeof greeting);
    push();
}

void Wire::flush() {
    if (out_.used() == 0) return;
    bool was_full = !has_room();
    // If the other end has gone, reading will show it.
    ssize_t bytes = send(socket_, out_.bytes.get() + out_.start, out_.used(), MSG_NOSIGNAL);
    if (bytes <= 0) return;
    out_.start += bytes;
    out_.compact();
    if (was_full) wake_at(now());
}

void Wire::list_all(std::vector<pollfd>& list) {
    for (const auto& [socket, wire] : wires) {
        // Input that is still unread waits for something else.
        short events = (wire->events_ & POLLIN ? 0 : POLLIN) | (wire->out_.used() ? POLLOUT : 0);
        list.push_back({socket, events, 0});
    }
}

void Wire::take_events(const pollfd& polled) {
    auto found = wires.find(polled.fd);
    if (found != wires.end()) found->second->events_ |= polled.revents;
}

void Wire::close_all_in_child() {
    for (const auto& [socket, wire] : wires) close(socket);
}

}  // namespace doubles::nic
