// The device process: the address space in which one context's kernels run.
#pragma once

#include "device/protocol.h"

namespace doubles::device {

// regions.cpp
bool map(const protocol::Request& request, int descriptor);
void unmap(const protocol::Request& request);
void forget_lost_writes();
void check_atomic(const void* address);
// Carries out the access that has faulted, if it is to a register. `context` is the signal's.
bool store_to_register(const void* address, void* context);
bool is_own_memory(const void* address);

// faults.cpp
void catch_faults_on_this_thread();
void set_running_block(const char* kernel, std::uint32_t block);
[[noreturn]] void fault(KernelFault fault, const char* message);

// scheduler.cpp
std::uint32_t add_image(const Image* image);
[[noreturn]] void serve_launches();

}  // namespace doubles::device
