// Memory as a NIC holds it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace doubles::nic {

// A share of the process's limit on locked memory.
class Locked {
  public:
    Locked() = default;
    Locked(const Locked&) = delete;
    ~Locked();
    bool add(std::size_t bytes);

  private:
    std::size_t bytes_ = 0;
};

struct Pages {
    ~Pages();

    char* start = nullptr;  // Where the NIC's thread finds the first byte.
    void* mapping = nullptr;
    std::size_t mapping_bytes = 0;
    Locked locked;
    bool is_gpus = false;
};

// These return null and set errno as Linux does.
std::unique_ptr<Pages> pin(std::uintptr_t address, std::size_t bytes, bool is_written);
std::unique_ptr<Pages> pin_dma_buf(int descriptor, std::size_t offset, std::size_t bytes);

// Copies from the last byte to the first. Each aligned word of `memory` goes at once.
void transfer(char* memory, char* packet, std::size_t bytes, bool is_to_memory);

}  // namespace doubles::nic
