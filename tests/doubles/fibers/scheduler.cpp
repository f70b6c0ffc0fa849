#include "scheduler.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace fibers {

__thread Position* position;

namespace {

// The compiler refuses frames above half of this. Guard pages would use up the process's mappings,
// and the odd size spreads the stacks' tops over the cache's sets.
constexpr std::size_t stack_bytes = (64 << 10) + 4096 + 320;

// Rounds in which every runnable thread only waited: the first are free, then the block yields
// the core, then it sleeps for longer and longer.
constexpr u32 free_rounds = 2;
constexpr u32 yielding_rounds = 24;
constexpr u32 sleep_step_microseconds = 10;
constexpr u32 longest_sleep_microseconds = 500;

// A loop that waits may hold this many barriers. More of them mean that work was done.
constexpr u32 barriers_in_a_wait = 2;

constexpr u32 chances_between_dawdles = 16;

const char block_barrier[] = "__syncthreads";

u64 next_seed() {
    static const char* const chosen = std::getenv("DOUBLES_SEED");
    static std::atomic<u64> seed{chosen ? std::strtoull(chosen, nullptr, 10) << 32 : 0};
    return ++seed * 0x9e3779b97f4a7c15;
}

std::string state_of(const Thread& thread) {
    if (thread.has_exited) return "exited";
    if (!thread.waits_at) return "running";
    const Site& site = *thread.waits_at;
    return std::string("at ") + site.name +
           (site.line ? " on line " + std::to_string(site.line) : "");
}

}  // namespace

Scheduler::Scheduler() : threads_(max_threads) {
    const std::size_t bytes = max_threads * stack_bytes;
    void* stacks = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stacks == MAP_FAILED) {
        std::perror("doubles: no address space for a block's stacks");
        std::abort();
    }
    madvise(stacks, bytes, MADV_NOHUGEPAGE);
    stacks_ = static_cast<char*>(stacks);
}

u32 Scheduler::random() {
    random_ = random_ * 6364136223846793005 + 1442695040888963407;
    return random_ >> 33;
}

void Scheduler::run(const Module& new_module, const Kernel& new_kernel,
                    const doubles::Block& new_block) {
    module = &new_module;
    kernel = &new_kernel;
    block = &new_block;
    ready_count_ = idle_rounds_ = barriers_since_idle_ = exited_ = arrived_ = votes_ = 0;
    has_idle_poll_ = has_busy_poll_ = false;
    random_ = next_seed();

    const u32 width = module->warp_size;
    warps_.resize((block->threads + width - 1) / width);
    for (u32 w = 0; w < warps_.size(); ++w) {
        warps_[w].lanes = &threads_[w * width];
        warps_[w].size = std::min(width, block->threads - w * width);
    }
    for (u32 t = 0; t < block->threads; ++t) {
        Thread& thread = threads_[t];
        static_cast<Position&>(thread) = {{t, 0, 0},
                                          {block->index, 0, 0},
                                          {block->threads, 1, 1},
                                          {block->blocks, 1, 1},
                                          t & (width - 1)};
        thread.scheduler = this;
        thread.context = make_context(stacks_ + (t + 1) * stack_bytes, thread_main);
        thread.waits_at = nullptr;
        thread.warp = &warps_[t / width];
        thread.has_exited = thread.may_be_waiting = false;
        thread.poll_count = thread.repeated_polls = thread.copy_group = 0;
        std::fill(std::begin(thread.recent_polls), std::end(thread.recent_polls), Poll{});
        thread.copies.clear();
    }
    wake_all();
    position = ready_[--ready_count_];
    fibers_switch(&caller_, self().context);
}

void Scheduler::thread_main() {
    Thread& thread = self();
    Scheduler& scheduler = *thread.scheduler;
    scheduler.kernel->enter(scheduler.block->arguments);
    thread.has_exited = true;
    scheduler.note_progress();
    if (scheduler.arrived_ > 0) scheduler.report_stuck();
    if (++scheduler.exited_ == scheduler.block->threads) {
        fibers_switch(&thread.context, scheduler.caller_);
    }
    scheduler.suspend(thread);
    __builtin_unreachable();
}

void Scheduler::wake(const Warp& warp, u64 mask) {
    // Up or down from any lane: neighbours mostly follow each other, as they share cache lines.
    const u32 last = module->warp_size - 1;
    const u32 choice = random();
    const u32 stride = choice >> 8 & 1 ? 1 : last;
    Thread** top = ready_ + ready_count_;
    for (u32 step = 0, lane = choice; step <= last; ++step, lane += stride) {
        if (warp.has(mask, lane & last)) *top++ = &warp.lanes[lane & last];
    }
    ready_count_ = top - ready_;
}

void Scheduler::wake_all() {
    const u32 count = warps_.size();
    const u32 first = random() % count;
    const bool backwards = random() & 1;
    for (u32 step = 0; step < count; ++step) {
        wake(warps_[(first + (backwards ? count - step : step)) % count], all_lanes);
    }
}

inline void Scheduler::suspend(Thread& thread) {
    if (ready_count_ == 0) refill();
    Thread* next = ready_[--ready_count_];
    if (next == &thread) return;
    // A block's stacks outgrow the first cache.
    if (ready_count_ >= 2) {
        const char* soon = static_cast<const char*>(ready_[ready_count_ - 1]->context);
        for (int line = 0; line < 4; ++line) __builtin_prefetch(soon + line * 64);
        __builtin_prefetch(&ready_[ready_count_ - 2]->context);
    }
    position = next;
    fibers_switch(&thread.context, next->context);
}

void Scheduler::refill() {
    if (polling_.empty()) report_stuck();
    if (has_idle_poll_ && !has_busy_poll_) rest();
    ready_count_ = std::copy(polling_.begin(), polling_.end(), ready_) - ready_;
    polling_.clear();
    has_idle_poll_ = has_busy_poll_ = false;
}

void Scheduler::rest() {
    if (barriers_since_idle_ > barriers_in_a_wait) note_progress();
    if (barriers_since_idle_ > 0) idle_rounds_ = std::min(idle_rounds_, yielding_rounds);
    barriers_since_idle_ = 0;
    if (++idle_rounds_ > yielding_rounds) {
        usleep(std::min((idle_rounds_ - yielding_rounds) * sleep_step_microseconds,
                        longest_sleep_microseconds));
    } else if (idle_rounds_ > free_rounds) {
        sched_yield();
    }
}

void Scheduler::give_way(bool is_idle) {
    Thread& thread = self();
    thread.repeated_polls = 0;
    (is_idle ? has_idle_poll_ : has_busy_poll_) = true;
    polling_.push_back(&thread);
    suspend(thread);
}

void Scheduler::dawdle() {
    if (random() % chances_between_dawdles != 0) return;
    polling_.push_back(&self());
    suspend(self());
}

u32 Scheduler::sync_block(bool vote, int line) {
    Thread& thread = self();
    const Site site{block_barrier, line, all_lanes};
    thread.waits_at = &site;
    thread.may_be_waiting = false;
    if (exited_ > 0 || (arrived_ > 0 && line != barrier_line_)) report_stuck();
    barrier_line_ = line;
    votes_ += vote;
    if (++arrived_ == block->threads) {
        vote_result_ = votes_;
        arrived_ = votes_ = 0;
        ++barriers_since_idle_;
        wake_all();
    }
    suspend(thread);
    thread.waits_at = nullptr;
    return vote_result_;
}

void Scheduler::meet(const Site& site, void* operands, void (*instruction)(const Warp&, u64)) {
    Thread& thread = self();
    Warp& warp = *thread.warp;
    if (!warp.has(site.mask, thread.lane)) {
        fault(KernelFault::broken_rule, "the mask %#llx of %s leaves out the calling lane",
              site.mask, site.name);
    }
    thread.waits_at = &site;
    thread.may_be_waiting = false;
    thread.operands = operands;

    auto gathering = warp.gatherings.begin();
    while (gathering != warp.gatherings.end() && !(gathering->site == site)) ++gathering;
    if (gathering == warp.gatherings.end()) {
        u32 named = warp.size;
        if (site.mask != all_lanes) {
            named = __builtin_popcountll(site.mask & all_lanes >> (64 - std::min(warp.size, 64u)));
        }
        gathering = warp.gatherings.insert(gathering, {site, named});
    }
    if (--gathering->missing == 0) {
        warp.gatherings.erase(gathering);
        if (instruction) instruction(warp, site.mask);
        wake(warp, site.mask);
    }
    suspend(thread);
    thread.waits_at = nullptr;
}

void Scheduler::report_stuck() const {
    constexpr std::size_t longest_list = 600;
    std::string list;
    for (u32 first = 0, end; first < block->threads && list.size() < longest_list; first = end) {
        const std::string state = state_of(threads_[first]);
        for (end = first + 1; end < block->threads && state_of(threads_[end]) == state;) ++end;
        list += "; " + std::to_string(first) + "-" + std::to_string(end - 1) + " " + state;
    }
    fault(KernelFault::broken_rule,
          "not every thread reaches a barrier or warp-wide instruction. Threads:%s",
          list.c_str() + 1);
}

}  // namespace fibers
