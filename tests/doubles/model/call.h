// How every call of a stand-in driver is entered and refused. One lock guards the whole model,
// and is held except while a call waits.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "machine.h"

namespace doubles {

extern const Vendor vendor;  // Defined by the front that the model is linked with.
inline const Machine& posed() { return machine(vendor); }

using Address = std::uintptr_t;
using Handle = std::uintptr_t;
using std::size_t;

// The three vendors agree on these numbers.
enum Status : int {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    not_initialized = 3,
    no_device = 100,
    invalid_device = 101,
    invalid_image = 200,
    invalid_context = 201,
    no_binary_for_gpu = 209,
    invalid_handle = 400,
    illegal_state = 401,
    not_found = 500,
    not_ready = 600,
    illegal_address = 700,
    context_is_destroyed = 709,
    already_registered = 712,
    not_registered = 713,
    misaligned_address = 716,
    launch_failed = 719,
    not_permitted = 800,
    not_supported = 801,
    capture_unsupported = 900,
    capture_invalidated = 901,
    capture_merge = 902,
    capture_unmatched = 903,
    capture_unjoined = 904,
    capture_isolation = 905,
    capture_implicit = 906,
    captured_event = 907,
    capture_wrong_thread = 908,
    unknown = 999,
};

// An answer that a correct program can get.
[[noreturn]] void refuse(Status status);
// An answer that only a faulty one can, so it is also reported as a broken rule.
[[noreturn]] void misuse(Status status, const std::string& why);

inline void require(bool condition, const char* rule) {
    if (!condition) misuse(invalid_value, rule);
}

template <typename T>
T& out(T* pointer) {
    require(pointer, "a pointer argument is null");
    return *pointer;
}

std::string hex(Address address);
std::mutex& model_mutex();
const char* current_function();
void initialise(unsigned flags);

// As in CUDA_ERROR_<name>, or null.
const char* status_name(int status);

enum class Entry {
    ordinary,
    before_init,
    // Takes effect even when asked to fail: nobody could clean up after a release or a wait that
    // did nothing.
    cleanup,
    hook,  // From another stand-in, which logs and fails its own calls.
};

Status enter(const char* function, Entry entry, void (*body)(void*), void* closure);

template <typename Body>
Status enter(const char* function, Entry entry, Body body) {
    return enter(function, entry, [](void* closure) { (*static_cast<Body*>(closure))(); }, &body);
}

// State outlives the static destructors, since threads may still call while the process exits.
template <typename T>
T& lasting() {
    return *new T();
}

Handle new_handle();

// The live objects of one kind. Handles are never reused, so a stale one is always caught.
template <typename T>
struct Handles : std::map<Handle, std::shared_ptr<T>> {
    Handle add(std::shared_ptr<T> object) {
        return this->emplace(new_handle(), std::move(object)).first->first;
    }

    std::shared_ptr<T> get(Handle handle) const {
        auto found = this->find(handle);
        if (found != this->end()) return found->second;
        misuse(invalid_handle, hex(handle) + " is not a live " + T::noun);
    }

    std::shared_ptr<T> take(Handle handle) {
        std::shared_ptr<T> object = get(handle);
        this->erase(handle);
        return object;
    }
};

}  // namespace doubles
