// Clocks, barriers, votes and shuffles.
#include <ctime>
#include <utility>

#include "scheduler.h"

namespace fibers {
namespace {

struct ShuffleOperands {
    u64 value, result;
    u32 source;
};

u32 source_lane(Shuffle kind, u32 lane, u32 operand, u32 width) {
    const u32 first = lane & ~(width - 1);
    switch (kind) {
        case Shuffle::index: return first + (operand & (width - 1));
        case Shuffle::up: return operand <= lane - first ? lane - operand : lane;
        case Shuffle::down: return operand < first + width - lane ? lane + operand : lane;
        case Shuffle::butterfly: return (lane ^ operand) < first + width ? lane ^ operand : lane;
    }
    return lane;
}

}  // namespace

void relax() { self().scheduler->give_way(true); }

void relax_if_repeated() {
    if (std::exchange(self().may_be_waiting, true)) relax();
}

void dawdle() { self().scheduler->dawdle(); }

u64 nanoseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1'000'000'000ull + now.tv_nsec;
}

u64 cycles() {
    return static_cast<unsigned __int128>(nanoseconds()) * self().scheduler->block->clock_hertz /
           1'000'000'000;
}

u32 multiprocessor() { return self().scheduler->block->multiprocessor; }

u32 sync_block(bool vote, int line) { return self().scheduler->sync_block(vote, line); }

void sync_warp(u64 mask) { self().scheduler->meet({"a warp barrier", 0, mask}, nullptr, nullptr); }

u64 ballot(u64 mask, bool vote) {
    u64 votes = vote;
    self().scheduler->meet({"a warp vote", 0, mask}, &votes, [](const Warp& warp, u64 named) {
        u64 all = 0;
        for (u32 lane = 0; lane < warp.size; ++lane) {
            if (warp.has(named, lane)) all |= warp.operands<u64>(lane) << lane % 64;
        }
        for (u32 lane = 0; lane < warp.size; ++lane) {
            if (warp.has(named, lane)) warp.operands<u64>(lane) = all;
        }
    });
    return votes;
}

u64 shuffle(Shuffle kind, u64 mask, u64 value, u32 operand, u32 width) {
    const Thread& thread = self();
    if (width == 0 || (width & (width - 1)) || width > thread.scheduler->module->warp_size) {
        fault(KernelFault::broken_rule, "a shuffle's width of %u does not divide the warp", width);
    }
    ShuffleOperands mine{value, 0, source_lane(kind, thread.lane, operand, width)};
    thread.scheduler->meet({"a shuffle", 0, mask}, &mine, [](const Warp& warp, u64 named) {
        for (u32 lane = 0; lane < warp.size; ++lane) {
            if (!warp.has(named, lane)) continue;
            auto& to = warp.operands<ShuffleOperands>(lane);
            // Reading a lane that takes no part is allowed, and gives an undefined value.
            to.result = warp.has(named, to.source) ? warp.operands<ShuffleOperands>(to.source).value
                                                   : ~0ull;
        }
    });
    return mine.result;
}

}  // namespace fibers
