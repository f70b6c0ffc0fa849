// What compiled kernels call in libfibers. Kernels see this file, so it includes nothing.
#pragma once

namespace doubles {
struct Block;
struct Image;
}  // namespace doubles

#pragma GCC visibility push(default)
namespace fibers {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// ---- Modules

struct Kernel {
    const char* name;
    u32 parameter_count;
    const u32* parameter_bytes;
    u32 max_threads;
    void (*enter)(void* const* arguments);
};

// Shared memory is a module's thread-local storage, since an OS thread runs one block at a time.
struct Module {
    const char* architecture;
    u32 warp_size;
    u32 kernel_count;
    const Kernel* const* kernels;
    char* (*dynamic_shared)();
    u32 dynamic_shared_capacity;
    void (*run_block)(u32 kernel, const doubles::Block* block);

    // Set by `describe`.
    const doubles::Image* image;
    u32 shared_bytes;
    u32 dynamic_shared_offset;
};

const doubles::Image* describe(Module& module);
void run_block(const Module& module, u32 kernel, const doubles::Block& block);

// ---- The running thread

struct Dimensions {
    u32 x, y, z;
};

struct Position {
    Dimensions thread, block, threads, blocks;
    u32 lane;
};

extern __thread Position* position __attribute__((tls_model("initial-exec")));

// Says that the thread is waiting for memory to change.
void relax();
// For what both waits and other code do: it relaxes if repeated with no barrier between.
void relax_if_repeated();
// Now and then lets the block's other threads overtake this one.
void dawdle();
u64 nanoseconds();
u64 cycles();
u32 multiprocessor();
[[noreturn]] void trap();

// ---- Barriers and exchanges. Threads meet only if they give the same `line`.

constexpr u64 all_lanes = ~0ull;

enum class Shuffle { index, up, down, butterfly };

// Returns how many threads voted true.
u32 sync_block(bool vote, int line);
void sync_warp(u64 mask);
u64 ballot(u64 mask, bool vote);
u64 shuffle(Shuffle kind, u64 mask, u64 value, u32 operand, u32 width);

// ---- Memory

enum class Scope { block, device, system };
enum class Update { exchange, compare_exchange, add, bit_and, bit_or, bit_xor, min, max };
enum class Number { unsigned_integer, signed_integer, floating };

struct Word {
    const volatile void* address;
    u32 bytes;
    Scope scope;
};

u64 atomic_load(Word word);
void atomic_store(Word word, u64 value);
u64 atomic_update(Word word, Update update, Number number, u64 value, u64 expected = 0);

bool is_shared(const volatile void* address);
u32 shared_offset(const volatile void* address);

// The pointer for an access of `bytes` in each of PTX's state spaces, checked.
char* generic_pointer(u64 address, u32 bytes);
char* global_pointer(u64 address, u32 bytes);
char* shared_pointer(u64 offset, u32 bytes);

void copy_async(u64 shared, u64 global, u32 bytes, u32 source_bytes);
void commit_copies();
void await_copies(u32 groups_left);

// ---- Tensor cores. Results replace `c`.

enum class Element { f16, bf16, f32 };

struct MmaFragments {
    u32 a[4], b[2], c[4];
};

struct MfmaFragments {
    u64 a, b;
    float c[16];
};

void load_matrices(u32* registers, u32 count, bool transposed, u64 row_offset, int line);
void mma_m16n8k16(Element element, MmaFragments& fragments, int line);
void mfma(u32 side, Element element, MfmaFragments& fragments, int line);

}  // namespace fibers
#pragma GCC visibility pop
