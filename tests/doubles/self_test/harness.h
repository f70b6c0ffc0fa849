// Each case runs in a process of its own, against the vendor that the command line names.
#pragma once

#include <cstdint>
#include <string>

using Word = std::uintptr_t;

extern std::string vendor;

// `settings` are DOUBLES_* assignments separated by spaces. `report` is text that must be
// reported as a broken rule, or null if nothing may be.
struct Case {
    Case(const char* name, const char* vendors, const char* settings, const char* report,
         void (*body)());
};

#define CASE(name, vendors, settings, report)                       \
    void name();                                                    \
    const Case name##_case(#name, vendors, settings, report, name); \
    void name()

constexpr const char* all = "nvidia amd musa";
constexpr const char* with_contexts = "nvidia musa";

void expect_equal(long long found, long long wanted, const char* text, int line);
#define EXPECT(expression, wanted) expect_equal((expression), (wanted), #expression, __LINE__)
#define OK(expression) EXPECT(expression, 0)

// Takes CUDA's name without its prefix, and finds the vendor's counterpart.
void* symbol(const std::string& name);

template <typename... Arguments>
int call(const char* name, Arguments... arguments) {
    using Function = int (*)(decltype(Word(arguments))...);
    return reinterpret_cast<Function>(symbol(name))(Word(arguments)...);
}

constexpr Word granule = 2 << 20;
constexpr Word descriptor_type = 1, fabric_type = 8;

// Makes a GPU current. From then on the case ends without the check for leaks.
void use_gpu(int ordinal = 0);
void ignore_leaks_at_exit();
void check_for_leaks_at_exit();

int try_create(Word* handle, Word bytes, Word types = descriptor_type, int ordinal = 0);
Word create(Word types = descriptor_type, int ordinal = 0);
Word reserve(Word bytes = granule);
int grant(Word address, Word bytes = granule, int ordinal = 0, int access = 3);
// Reserved, mapped and granted to GPU 0.
Word mapped(Word handle);
Word device_memory(Word bytes = 256);
volatile int* pinned_memory();
Word stream(Word flags = 1);
Word event();
int copy_async(Word to, Word from, Word bytes, Word stream);
int read_int(Word address);

// Every kernel of kernels.h takes two pointers.
Word kernel(const char* name);
int launch(Word kernel, Word stream, Word first, Word second = 0, Word blocks = 1, Word threads = 1,
           Word shared_bytes = 0);

// Runs `other` in a process with these settings, and `own` beside it. Both get a socket to talk by.
void with_other_process(const char* settings, void (*own)(int), void (*other)(int));
