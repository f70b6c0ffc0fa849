// What the stand-in drivers offer to stand-ins for libraries that are built on them.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace doubles {

struct Operand {
    const void* address;  // As the device sees it.
    std::size_t bytes;
    bool is_written;
};

// Gets a pointer that the CPU can use for each operand, in order.
using HostWork = std::function<void(const std::vector<void*>& operands)>;

// The ordinal of the calling thread's current device, or -1 if it has no context.
__attribute__((visibility("default"))) int current_ordinal();

// Puts `work` on `stream` as if it were a kernel, so that graphs capture it. Returns false, and
// reports a broken rule in the name of `function`, if there is no current context, the stream is
// not one of that context's, or the device cannot reach an operand.
__attribute__((visibility("default"))) bool enqueue_host_work(const char* function, void* stream,
                                                              std::vector<Operand> operands,
                                                              HostWork work);

}  // namespace doubles
