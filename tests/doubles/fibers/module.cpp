// Presents a compiled module to the driver, and gives each block its shared memory.
#include <link.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "scheduler.h"

namespace fibers {
namespace {

// How much is checked for stray writes after the dynamic shared memory that a launch asked for.
constexpr std::ptrdiff_t fence_bytes = 4096;

std::mutex mutex;

// The most recently used comes first, as its stacks are likely to be in the cache. Never
// destroyed, since blocks may be running when the process exits.
auto& spare_schedulers = *new std::vector<Scheduler*>;

Scheduler* borrow_scheduler() {
    const std::lock_guard lock(mutex);
    if (spare_schedulers.empty()) return new Scheduler;
    Scheduler* scheduler = spare_schedulers.back();
    spare_schedulers.pop_back();
    return scheduler;
}

void measure_shared_memory(Module& module) {
    struct Search {
        Module& module;
        char* dynamic;
    } search{module, module.dynamic_shared()};
    const auto visit = [](dl_phdr_info* object, std::size_t, void* data) {
        auto& [found, dynamic] = *static_cast<Search*>(data);
        char* begin = static_cast<char*>(object->dlpi_tls_data);
        for (int i = 0; begin && i < object->dlpi_phnum; ++i) {
            const auto& segment = object->dlpi_phdr[i];
            if (segment.p_type == PT_TLS && begin <= dynamic && dynamic < begin + segment.p_memsz) {
                found.shared_bytes = segment.p_memsz;
                found.dynamic_shared_offset = dynamic - begin;
                return 1;
            }
        }
        return 0;
    };
    dl_iterate_phdr(visit, &search);
}

SharedMemory shared_memory(const Module& module, u32 dynamic_bytes) {
    char* dynamic = module.dynamic_shared();
    char* begin = dynamic - module.dynamic_shared_offset;
    return {begin, begin + module.shared_bytes, dynamic,
            dynamic + std::min(dynamic_bytes, module.dynamic_shared_capacity),
            dynamic + module.dynamic_shared_capacity};
}

}  // namespace

const doubles::Image* describe(Module& module) {
    const std::lock_guard lock(mutex);
    if (module.image) return module.image;
    measure_shared_memory(module);
    // The kernels of a module pool their static shared memory, so only a lone one's is known.
    const u32 static_bytes =
        module.kernel_count == 1 ? module.shared_bytes - module.dynamic_shared_capacity : 0;
    auto* kernels = new doubles::KernelInfo[module.kernel_count];
    for (u32 k = 0; k < module.kernel_count; ++k) {
        const Kernel& kernel = *module.kernels[k];
        kernels[k] = {kernel.name, kernel.parameter_count, kernel.parameter_bytes,
                      kernel.max_threads, static_bytes};
    }
    module.image =
        new doubles::Image{module.architecture, module.kernel_count, kernels, module.run_block};
    return module.image;
}

void run_block(const Module& module, u32 index, const doubles::Block& block) {
    const Kernel& kernel = *module.kernels[index];
    if (block.threads == 0 ||
        block.threads > (kernel.max_threads ? kernel.max_threads : max_threads)) {
        block.services->fault(KernelFault::broken_rule,
                              "a block's size is outside its kernel's launch bounds");
        return;
    }

    const SharedMemory shared = shared_memory(module, block.dynamic_shared_bytes);
    char* fence_end =
        shared.dynamic_end + std::min(fence_bytes, shared.capacity_end - shared.dynamic_end);
    std::memset(shared.begin, garbage, fence_end - shared.begin);
    std::memset(shared.capacity_end, garbage, shared.end - shared.capacity_end);

    Scheduler* scheduler = borrow_scheduler();
    scheduler->shared = shared;
    scheduler->run(module, kernel, block);
    if (std::any_of(shared.dynamic_end, fence_end, [](u8 byte) { return byte != garbage; })) {
        fault(KernelFault::illegal_address,
              "this or another thread wrote past the %u bytes of dynamic shared memory",
              block.dynamic_shared_bytes);
    }
    const std::lock_guard lock(mutex);
    spare_schedulers.push_back(scheduler);
}

}  // namespace fibers
