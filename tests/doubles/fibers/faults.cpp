// Reports faults, among them those that g++'s -fsanitize checks find in a kernel.
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "scheduler.h"

namespace fibers {

void fault(KernelFault kind, const char* format, ...) {
    const Thread& thread = self();
    char message[1024];
    const int prefix = std::snprintf(message, sizeof message, "thread %u: ", thread.thread.x);
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(message + prefix, sizeof message - prefix, format, arguments);
    va_end(arguments);
    thread.scheduler->block->services->fault(kind, message);
    std::abort();
}

void trap() { fault(KernelFault::trap, "the kernel trapped"); }

// The start of what the sanitizer passes to every handler.
struct SourceLocation {
    const char* file;
    u32 line, column;
};

#pragma GCC visibility push(default)
extern "C" {

void __ubsan_handle_type_mismatch_v1_abort(const SourceLocation* at, void* address) {
    fault(KernelFault::misaligned_address, "%s:%u: %p is misaligned for the type accessed",
          at->file, at->line, address);
}

void __ubsan_handle_out_of_bounds_abort(const SourceLocation* at, long index) {
    fault(KernelFault::illegal_address, "%s:%u: index %d is outside its array", at->file, at->line,
          static_cast<int>(index));
}

void __ubsan_handle_shift_out_of_bounds_abort(const SourceLocation* at, long, long count) {
    fault(KernelFault::broken_rule, "%s:%u: a shift by %d is undefined for its type", at->file,
          at->line, static_cast<int>(count));
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace fibers
