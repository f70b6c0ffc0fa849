// The contract between the stand-in drivers and the images that the stand-in compilers make.
//
// An image is an ELF shared object whose section header table comes last, as the linker leaves
// it, because the drivers' load calls are given no size. It exports `doubles_image`.
//
// Images are loaded and run in a device process, one for each context, where device memory and
// pinned memory are mapped at their device addresses and no other memory of the caller exists.
// So the MMU checks a kernel's accesses, and that process turns SIGSEGV, SIGBUS, SIGILL, SIGFPE
// and SIGABRT (handled on an alternate stack) into the context's sticky error.
#pragma once

#include <cstddef>
#include <cstdint>

namespace doubles {

enum class KernelFault : int {
    illegal_address = 1,
    misaligned_address,
    trap,         // The kernel asked to stop.
    broken_rule,  // Undefined on hardware, such as a barrier that some threads never reach.
};

// What a running block may ask of its device. Any fiber may call these.
struct DeviceServices {
    // Ends the device process.
    void (*fault)(KernelFault fault, const char* message);
    // To be called before an atomic read-modify-write of anything but shared memory. It faults
    // if `address` is a peer's and the link has no atomics.
    void (*check_atomic)(const void* address);
    // False for a peer's memory and for pinned memory.
    bool (*is_own_memory)(const void* address);
};

struct KernelInfo {
    const char* name;
    std::uint32_t parameter_count;
    const std::uint32_t* parameter_bytes;
    std::uint32_t max_threads;          // From __launch_bounds__, or 0.
    std::uint32_t static_shared_bytes;  // 0 if not known.
};

struct Block {
    std::uint32_t index;
    std::uint32_t blocks;
    std::uint32_t threads;
    std::uint32_t dynamic_shared_bytes;
    std::uint32_t multiprocessor;
    std::uint64_t clock_hertz;  // The rate of clock64(), as the device's attributes give it.
    void* const* arguments;     // One for each parameter, aligned to 16 bytes.
    const DeviceServices* services;
};

struct Image {
    const char* architecture;  // As compiled for: "sm_90a", "compute_80", "gfx942", "mp_31".
    std::uint32_t kernel_count;
    const KernelInfo* kernels;
    // Runs one block of `kernels[kernel]` to its end on the calling thread. Many threads call it
    // at once, and each is reused for blocks of any kernel of any image. A block whose threads
    // all wait for memory must give the core away: first yield, then sleep.
    void (*run_block)(std::uint32_t kernel, const Block* block);
};

}  // namespace doubles

extern "C" __attribute__((visibility("default"))) const doubles::Image* doubles_image();
