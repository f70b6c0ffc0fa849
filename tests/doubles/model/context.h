// Devices, their primary contexts, and each thread's current one.
#pragma once

#include <vector>

#include "model/device_process.h"

namespace doubles {

struct Task;
using TaskPointer = std::shared_ptr<Task>;

struct Context {
    int ordinal = 0;
    int retains = 0;
    std::shared_ptr<DeviceProcess> device;  // Null unless the context is active.
    Status sticky = success;
    std::map<std::uint64_t, TaskPointer> unfinished;
};

const PhysicalGpu& gpu_at(int ordinal);
Context& context_of(int ordinal);
Context& context_named(Handle handle);
std::vector<Context*> active_contexts();
inline Handle handle_of(const Context* context) { return reinterpret_cast<Handle>(context); }

// HIP has no contexts to retain: a device is activated by its first use, for good.
void activate(Context& context);
Handle retain_context(int ordinal);
void release_context(int ordinal);

Context* bound_context();
void set_context(Context* context);
void push_context(Context& context);
Context& pop_context();

// The calling thread's context, which must be active and have no sticky error.
Context& current_context();
void require_current(const Context& owner, const char* what);
void refuse_if_failed(const Context& context);

// Cut short, as the vendors do, if `bytes` is too few.
void copy_text(char* to, int bytes, const std::string& text);
int device_with_pci(const char* pci);
bool has_virtual_memory();
bool can_access_peer(int ordinal, int peer);
int peer_attribute(int attribute, int ordinal, int peer);

// Counts by kind of resource.
using Leaks = std::map<std::string, int>;
// Of one context that is going, or of the whole process.
void report_leaks(const Context* context);
void close_devices_in_child();

}  // namespace doubles
