// What a driver and its device process say to each other, as packets on two sockets.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernel_abi.h"

namespace doubles::protocol {

// The device process finds its sockets at these descriptors.
constexpr int control_socket = 3;  // A Request, then its reply.
constexpr int work_socket = 4;     // Launches one way, Outcomes the other.

constexpr std::size_t packet_bytes = 64 * 1024;

// Blocks share a multiprocessor in these parts.
constexpr std::uint32_t whole_multiprocessor = 720720;

enum class Reach : std::uint32_t {
    own,
    host,
    peer,
    peer_without_atomics,
    peer_losing_writes,
    // A NIC's. The descriptor is the pipe of doorbells.h, or there is none and stores are lost. The
    // offset is where the CPU has them.
    registers,
};

// The reply is text: "ok", or what went wrong. To `load`, "ok" is followed by a line with the
// image's number and architecture, and one for each kernel with the numbers of its KernelInfo.
struct Request {
    enum Kind : std::uint32_t { map, unmap, load } kind;  // map and load come with a descriptor.
    Reach reach;
    bool is_writable;
    std::uintptr_t address;
    std::size_t bytes;
    std::size_t offset = 0;  // In the descriptor's file.
};

// Followed by the arguments, each padded by `padded`.
struct alignas(16) Launch {
    std::uint64_t task;
    std::uint64_t clock_hertz;
    std::uint32_t image, kernel;
    std::uint32_t blocks, threads, shared_bytes;
    std::uint32_t multiprocessors;
    std::uint32_t share;  // Of a multiprocessor, for each block.
    bool is_reversed;
};

constexpr std::size_t padded(std::size_t bytes) { return (bytes + 15) / 16 * 16; }

struct Outcome {
    std::uint64_t task;
    KernelFault fault;  // Zero if the kernel ended well.
    char message[500];
};

}  // namespace doubles::protocol
