// How the stand-in NIC gets at the stand-in GPUs' memory.
#pragma once

#include <cstddef>
#include <cstdint>

namespace doubles {

// A range of a GPU's memory, in the memfd that is its allocation.
struct FileRange {
    std::size_t offset, bytes;
};

// A dma-buf of CUDA's or MUSA's is a socket in which one message waits: a FileRange with its memfd.
// One of HIP's is a whole allocation, and so is the memfd itself, whose name ends in this.
constexpr const char* hip_memory_suffix = " vendor 1 (deleted)";

// What a peer-memory module does. Returns a new descriptor of the memfd, or -1 unless the range is
// within one allocation that a NIC may reach.
extern "C" __attribute__((visibility("default"))) int doubles_peer_memory(std::uintptr_t start,
                                                                          std::size_t bytes,
                                                                          FileRange* range);

}  // namespace doubles
