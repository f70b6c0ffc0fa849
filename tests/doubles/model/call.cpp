#include "model/call.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>

#include "model/context.h"

namespace doubles {
namespace {

struct Refusal {
    Status status;
};

bool is_initialised = false;
bool is_forked = false;
thread_local const char* function_entered = "";

void on_exit_of_process(int status, void*) {
    if (status != 0 || is_forked) return;
    std::lock_guard lock(model_mutex());
    report_leaks(nullptr);
}

void on_fork_in_child() {
    is_forked = true;
    close_devices_in_child();
}

}  // namespace

void refuse(Status status) { throw Refusal{status}; }

void misuse(Status status, const std::string& why) {
    report_broken_rule(std::string(function_entered) + ": " + why);
    refuse(status);
}

std::string hex(Address address) {
    char text[24];
    std::snprintf(text, sizeof text, "%#zx", address);
    return text;
}

std::mutex& model_mutex() {
    static std::mutex mutex;
    return mutex;
}

const char* current_function() { return function_entered; }

Handle new_handle() {
    static Handle last = 0xd0b1e0000000;
    return last += 16;
}

void initialise(unsigned flags) {
    require(flags == 0, "the flags must be zero");
    if (posed().visible.empty()) refuse(no_device);
    if (is_initialised) return;
    is_initialised = true;
    on_exit(on_exit_of_process, nullptr);
    pthread_atfork(nullptr, nullptr, on_fork_in_child);
}

Status enter(const char* function, Entry entry, void (*body)(void*), void* closure) {
    static const auto requested_status = Status(number_setting("FAIL_WITH").value_or(unknown));
    function_entered = function;
    if (is_forked) {
        report_broken_rule(std::string(function) + ": called in a forked child");
        return not_initialized;
    }
    bool should_fail = entry != Entry::hook && call_should_fail(function);
    if (should_fail && entry != Entry::cleanup) return requested_status;
    std::lock_guard lock(model_mutex());
    try {
        if (entry != Entry::before_init && !is_initialised) {
            if (vendor != Vendor::amd) misuse(not_initialized, "the driver is not initialised");
            initialise(0);
        }
        body(closure);
    } catch (const Refusal& refusal) {
        return refusal.status;
    }
    return should_fail ? requested_status : success;
}

const char* status_name(int status) {
    switch (Status(status)) {
        case success: return "SUCCESS";
        case invalid_value: return "INVALID_VALUE";
        case out_of_memory: return "OUT_OF_MEMORY";
        case not_initialized: return "NOT_INITIALIZED";
        case no_device: return "NO_DEVICE";
        case invalid_device: return "INVALID_DEVICE";
        case invalid_image: return "INVALID_IMAGE";
        case invalid_context: return "INVALID_CONTEXT";
        case no_binary_for_gpu: return "NO_BINARY_FOR_GPU";
        case invalid_handle: return "INVALID_HANDLE";
        case illegal_state: return "ILLEGAL_STATE";
        case not_found: return "NOT_FOUND";
        case not_ready: return "NOT_READY";
        case illegal_address: return "ILLEGAL_ADDRESS";
        case context_is_destroyed: return "CONTEXT_IS_DESTROYED";
        case already_registered: return "HOST_MEMORY_ALREADY_REGISTERED";
        case not_registered: return "HOST_MEMORY_NOT_REGISTERED";
        case misaligned_address: return "MISALIGNED_ADDRESS";
        case launch_failed: return "LAUNCH_FAILED";
        case not_permitted: return "NOT_PERMITTED";
        case not_supported: return "NOT_SUPPORTED";
        case capture_unsupported: return "STREAM_CAPTURE_UNSUPPORTED";
        case capture_invalidated: return "STREAM_CAPTURE_INVALIDATED";
        case capture_merge: return "STREAM_CAPTURE_MERGE";
        case capture_unmatched: return "STREAM_CAPTURE_UNMATCHED";
        case capture_unjoined: return "STREAM_CAPTURE_UNJOINED";
        case capture_isolation: return "STREAM_CAPTURE_ISOLATION";
        case capture_implicit: return "STREAM_CAPTURE_IMPLICIT";
        case captured_event: return "CAPTURED_EVENT";
        case capture_wrong_thread: return "STREAM_CAPTURE_WRONG_THREAD";
        case unknown: return "UNKNOWN";
    }
    return nullptr;
}

}  // namespace doubles
