// How every call of the stand-in libibverbs and libmlx5 is entered and refused.
#pragma once

#include <cerrno>
#include <cstdint>
#include <string>
#include <vector>

namespace doubles::verbs {

// An answer that a correct program can get.
[[noreturn]] void refuse(int error);
// An answer that only a faulty one can, so it is also reported as a broken rule.
[[noreturn]] void misuse(int error, const std::string& why);

inline void require(bool condition, const char* rule) {
    if (!condition) misuse(EINVAL, rule);
}

enum class Entry {
    ordinary,
    cleanup,  // Takes effect even when asked to fail.
    polling,  // Neither logged nor failed, since how often it comes depends on timing.
};

// Runs `body` under the lock. Returns 0, or an error that is also in errno.
int enter(const char* function, Entry entry, void (*body)(void*), void* closure);

template <typename Body>
int call(const char* function, Body body, Entry entry = Entry::ordinary) {
    return enter(function, entry, [](void* closure) { (*static_cast<Body*>(closure))(); }, &body);
}

// For calls that return a new object, or null.
template <typename Body>
auto create(const char* function, Body body) {
    decltype(body()) made = nullptr;
    call(function, [&] { made = body(); });
    return made;
}

// What `doubles_calls` gives for a name.
long& counter(const char* name);

// What the caller holds a handle to. It cannot be destroyed while others depend on it.
class Object {
  public:
    Object(const Object&) = delete;
    virtual ~Object();

    // Makes it live, under the address of a member.
    template <typename Handle>
    Handle* publish(Handle& handle) {
        add(&handle);
        return &handle;
    }

    void depend_on(Object& other);
    void destroy();
    // The context that it belongs to.
    const Object& root() const { return dependencies_.empty() ? *this : dependencies_[0]->root(); }

    template <typename T>
    static T& behind(const void* handle) {
        return static_cast<T&>(find(handle, T::noun));
    }

    // Null if there is none.
    static Object* with_id(std::uint32_t id);

    const char* const kind;
    const std::uint32_t id;  // No two objects have the same, so that a mix-up of kinds shows.

  protected:
    explicit Object(const char* noun);

  private:
    static Object& find(const void* handle, const char* noun);
    void add(const void* handle);

    const void* handle_ = nullptr;
    std::vector<Object*> dependencies_;
    int dependents_ = 0;
};

}  // namespace doubles::verbs

// How often this process has called a function, or its count of "doorbells", "WQEs" or "CQEs".
extern "C" long doubles_calls(const char* function);
