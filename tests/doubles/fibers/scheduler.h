// Runs the threads of one block as fibers of the calling OS thread.
#pragma once

#include <vector>

#include "context.h"
#include "kernel_abi.h"
#include "runtime.h"

namespace fibers {

using doubles::KernelFault;

constexpr u32 max_threads = 1024;
constexpr u32 max_warp_size = 128;

// Reads as NaN in every floating-point format.
constexpr u8 garbage = 0xff;

class Scheduler;

// Where threads wait for each other. `name` is compared by address.
struct Site {
    const char* name;
    int line;
    u64 mask;
    bool operator==(const Site& other) const {
        return name == other.name && line == other.line && mask == other.mask;
    }
};

struct AsyncCopy {
    char* to;
    const char* from;
    u32 bytes, source_bytes, group;
    char early[16];  // The source as it was when the copy began.
};

struct Poll {
    const volatile void* address;
    u64 value;
};

struct Thread : Position {
    Scheduler* scheduler;
    Context context;
    const Site* waits_at;
    void* operands;  // Of the warp-wide instruction that it waits at.
    struct Warp* warp;
    bool has_exited;
    bool may_be_waiting;
    u32 poll_count, repeated_polls;
    Poll recent_polls[4];
    u32 copy_group;
    std::vector<AsyncCopy> copies;
};

struct Warp {
    struct Gathering {
        Site site;
        u32 missing;
    };
    Thread* lanes;
    u32 size;  // The last warp of a block may be short.
    std::vector<Gathering> gatherings;

    bool has(u64 mask, u32 lane) const {
        return lane < size && (mask == all_lanes || (lane < 64 && (mask >> lane & 1)));
    }
    template <class T>
    T& operands(u32 lane) const {
        return *static_cast<T*>(lanes[lane].operands);
    }
};

struct SharedMemory {
    char *begin, *end;
    char *dynamic, *dynamic_end;  // What the launch asked for.
    char* capacity_end;           // From `dynamic_end` to here, no access is allowed.
};

class Scheduler {
public:
    Scheduler();
    void run(const Module& module, const Kernel& kernel, const doubles::Block& block);

    u32 sync_block(bool vote, int line);
    // Waits for the lanes that `site` names. The last to come runs `instruction` for them all.
    void meet(const Site& site, void* operands, void (*instruction)(const Warp&, u64 mask));
    // Lets the other threads run. `is_idle` if this one only waits for memory to change.
    void give_way(bool is_idle);
    // Now and then does the same for a thread of which it is not known whether it waits.
    void dawdle();
    void note_progress() { idle_rounds_ = 0; }
    u32 random();

    const Module* module;
    const Kernel* kernel;
    const doubles::Block* block;
    SharedMemory shared;

private:
    [[noreturn]] static void thread_main();
    void wake(const Warp& warp, u64 mask);
    void wake_all();
    void suspend(Thread& thread);
    void refill();
    void rest();
    [[noreturn]] void report_stuck() const;

    char* stacks_;
    Context caller_;
    std::vector<Thread> threads_;
    std::vector<Warp> warps_;
    // A stack, so that a warp runs as far ahead of the others as the barriers let it.
    Thread* ready_[max_threads];
    u32 ready_count_;
    std::vector<Thread*> polling_;
    bool has_idle_poll_, has_busy_poll_;
    u32 idle_rounds_, barriers_since_idle_;
    u32 exited_;
    u32 arrived_, votes_, vote_result_;
    int barrier_line_;
    u64 random_;
};

inline Thread& self() { return *static_cast<Thread*>(position); }

// Reports through the device, naming the running thread.
[[noreturn]] void fault(KernelFault kind, const char* format, ...)
    __attribute__((format(printf, 2, 3), cold));

}  // namespace fibers
