#include "model/context.h"

#include <strings.h>

#include "model/kernels.h"
#include "model/memory.h"
#include "model/streams.h"

namespace doubles {
namespace {

auto& contexts = lasting<std::map<int, Context>>();
bool has_faulted = false;

// Plain data, so that it still works while a thread's destructors run.
constexpr int deepest_stack = 64;
thread_local Context* stack[deepest_stack];
thread_local int depth = 0;

void destroy(Context& context) {
    wait_for_device(context);
    if (context.retains > 0 || !context.device) return;
    has_faulted |= context.sticky != success;
    forget_modules(context);
    if (forget_registrations(context) > 0 && !has_faulted && setting("LEAKS") != "allow") {
        report_broken_rule("leaked with a context: host registrations");
    }
    free_pinned_memory(context);
    report_leaks(&context);
    forget_streams(context);
    free_plain_memory(context);
    context.device->stop();
    context.device = nullptr;
    context.sticky = success;
}

}  // namespace

const PhysicalGpu& gpu_at(int ordinal) {
    if (ordinal < 0 || size_t(ordinal) >= posed().visible.size()) refuse(invalid_device);
    return posed().gpus[posed().visible[ordinal]];
}

Context& context_of(int ordinal) {
    gpu_at(ordinal);
    Context& context = contexts[ordinal];
    context.ordinal = ordinal;
    return context;
}

Context& context_named(Handle handle) {
    for (auto& [ordinal, context] : contexts) {
        if (handle_of(&context) == handle) return context;
    }
    misuse(invalid_context, hex(handle) + " is not a context");
}

std::vector<Context*> active_contexts() {
    std::vector<Context*> active;
    for (auto& [ordinal, context] : contexts) {
        if (context.device) active.push_back(&context);
    }
    return active;
}

void activate(Context& context) {
    if (context.device) return;
    context.device = DeviceProcess::start(context);
    log_line(("context " + std::to_string(gpu_at(context.ordinal).index)).c_str());
    show_memory_to(context);
}

Handle retain_context(int ordinal) {
    Context& context = context_of(ordinal);
    activate(context);
    ++context.retains;
    return handle_of(&context);
}

void release_context(int ordinal) {
    Context& context = context_of(ordinal);
    if (context.retains == 0) misuse(invalid_context, "the context is not retained");
    if (--context.retains == 0 && vendor != Vendor::amd) destroy(context);
}

Context* bound_context() {
    if (depth > 0) return stack[depth - 1];
    return vendor == Vendor::amd ? &context_of(0) : nullptr;
}

void set_context(Context* context) {
    if (depth > 0) --depth;
    if (context) push_context(*context);
}

void push_context(Context& context) {
    require(depth < deepest_stack, "contexts are pushed and never popped");
    stack[depth++] = &context;
}

Context& pop_context() {
    if (depth == 0) misuse(invalid_context, "the thread has no context to pop");
    return *stack[--depth];
}

Context& current_context() {
    Context* context = bound_context();
    if (!context) misuse(invalid_context, "the thread has no current context");
    if (vendor == Vendor::amd) activate(*context);
    if (!context->device) misuse(context_is_destroyed, "the current context has been released");
    refuse_if_failed(*context);
    return *context;
}

void require_current(const Context& owner, const char* what) {
    const Context& current = current_context();
    if (&owner == &current) return;
    misuse(invalid_handle, std::string("the ") + what + " belongs to GPU " +
                               std::to_string(owner.ordinal) + ", but the current one is GPU " +
                               std::to_string(current.ordinal));
}

void refuse_if_failed(const Context& context) {
    if (context.sticky != success) refuse(context.sticky);
}

void copy_text(char* to, int bytes, const std::string& text) {
    require(to && bytes > 0, "there is no room for the text");
    to[text.copy(to, bytes - 1)] = 0;
}

int device_with_pci(const char* pci) {
    require(pci, "the address is null");
    for (int ordinal = 0;; ++ordinal) {
        if (strcasecmp(gpu_at(ordinal).pci().c_str(), pci) == 0) return ordinal;
    }
}

bool has_virtual_memory() { return setting("VMM") != "none"; }

bool can_access_peer(int ordinal, int peer) {
    return gpu_at(ordinal).index != gpu_at(peer).index && posed().peers != PeerLink::none;
}

int peer_attribute(int attribute, int ordinal, int peer) {
    enum { performance_rank, access, native_atomics };
    if (ordinal == peer) refuse(invalid_device);
    bool has_access = can_access_peer(ordinal, peer);
    // HIP counts from 0, and CUDA and MUSA from 1.
    switch (attribute - (vendor == Vendor::amd ? 0 : 1)) {
        case performance_rank: return 0;
        case access: return has_access;
        case native_atomics: return has_access && posed().peers != PeerLink::no_atomics;
    }
    misuse(invalid_value, "the double knows no peer attribute " + std::to_string(attribute));
}

void report_leaks(const Context* context) {
    Leaks leaks;
    for (const Context* active : active_contexts()) {
        has_faulted |= active->sticky != success;
        if (!context) leaks["context retains"] += active->retains;
    }
    // After a fault, calls that free things fail.
    if (has_faulted || setting("LEAKS") == "allow") return;
    count_memory_leaks(context, leaks);
    count_stream_leaks(context, leaks);
    if (!context) count_graph_leaks(leaks);
    std::string list;
    for (const auto& [kind, count] : leaks) {
        if (count > 0) list += (list.empty() ? "" : ", ") + kind + ": " + std::to_string(count);
    }
    if (list.empty()) return;
    report_broken_rule((context ? "leaked with a context: " : "leaked at exit: ") + list);
}

// Or a child that outlived the rank would keep its kernels spinning.
void close_devices_in_child() {
    for (auto& [ordinal, context] : contexts) {
        if (context.device) context.device->close_sockets();
    }
}

}  // namespace doubles
