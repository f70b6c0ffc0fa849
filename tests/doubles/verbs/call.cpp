#include "verbs/call.h"

#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "machine.h"
#include "nic/engine.h"

namespace doubles::verbs {
namespace {

struct Refusal {
    int error;
};

auto& objects = *new std::map<const void*, Object*>;
auto& objects_by_id = *new std::map<std::uint32_t, Object*>;
std::uint32_t last_id = 0x100;
auto& calls = *new std::map<std::string, long>;
bool is_forked = false;
const char* function_entered = "";

void report_leaks(int status, void*) {
    if (status != 0 || is_forked || setting("LEAKS") == "allow") return;
    std::lock_guard lock(nic::engine_mutex());
    std::map<std::string, int> leaks;
    for (const auto& [handle, object] : objects) ++leaks[object->kind];
    std::string list;
    for (const auto& [kind, count] : leaks) {
        list += (list.empty() ? "" : ", ") + kind + ": " + std::to_string(count);
    }
    if (!list.empty()) report_broken_rule("leaked at exit: " + list);
}

void on_fork_in_child() {
    if (!is_forked) nic::close_sockets_in_child();
    is_forked = true;
    nic::engine_mutex().unlock();
}

bool watch_process() {
    on_exit(report_leaks, nullptr);
    pthread_atfork([] { nic::engine_mutex().lock(); }, [] { nic::engine_mutex().unlock(); },
                   on_fork_in_child);
    return true;
}

}  // namespace

void refuse(int error) { throw Refusal{error}; }

void misuse(int error, const std::string& why) {
    report_broken_rule(std::string(function_entered) + ": " + why);
    refuse(error);
}

int enter(const char* function, Entry entry, void (*body)(void*), void* closure) {
    [[maybe_unused]] static const bool is_watched = watch_process();
    static const int requested_error = number_setting("FAIL_WITH").value_or(EIO);
    bool should_fail = entry != Entry::polling && call_should_fail(function);
    int error = should_fail ? requested_error : 0;
    try {
        std::lock_guard lock(nic::engine_mutex());
        function_entered = function;
        if (is_forked) misuse(EACCES, "called in a forked child");
        if (entry != Entry::polling) ++calls[function];
        if (!should_fail || entry == Entry::cleanup) body(closure);
    } catch (const Refusal& refusal) {
        error = refusal.error;
    }
    if (error) errno = error;
    return error;
}

long& counter(const char* name) { return calls[name]; }

Object::Object(const char* noun) : kind(noun), id(++last_id) { objects_by_id[id] = this; }

Object::~Object() {
    objects.erase(handle_);
    objects_by_id.erase(id);
    for (Object* other : dependencies_) --other->dependents_;
}

Object* Object::with_id(std::uint32_t id) {
    auto found = objects_by_id.find(id);
    return found == objects_by_id.end() ? nullptr : found->second;
}

void Object::add(const void* handle) { objects[handle_ = handle] = this; }

void Object::depend_on(Object& other) {
    dependencies_.push_back(&other);
    ++other.dependents_;
}

void Object::destroy() {
    if (dependents_ > 0) misuse(EBUSY, std::string("the ") + kind + " is still in use");
    delete this;
}

Object& Object::find(const void* handle, const char* noun) {
    auto found = objects.find(handle);
    if (found != objects.end() && std::strcmp(found->second->kind, noun) == 0)
        return *found->second;
    misuse(EINVAL, std::string("that is no live ") + noun);
}

extern "C" long doubles_calls(const char* function) {
    std::lock_guard lock(nic::engine_mutex());
    return calls[function];
}

}  // namespace doubles::verbs
