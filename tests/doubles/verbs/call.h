// How every call of the stand-in libibverbs and libmlx5 is entered and refused.
#pragma once

#include <cerrno>
#include <string>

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

    template <typename T>
    static T& behind(const void* handle) {
        return static_cast<T&>(find(handle, T::noun));
    }

    const char* const kind;

  protected:
    explicit Object(const char* noun) : kind(noun) {}

  private:
    static Object& find(const void* handle, const char* noun);
    void add(const void* handle);

    const void* handle_ = nullptr;
    Object* dependencies_[3] = {};
    int dependents_ = 0;
};

}  // namespace doubles::verbs

// How often this process has called a function.
extern "C" long doubles_calls(const char* function);
