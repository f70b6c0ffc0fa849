// Copies bytes with a group of threads, by the widest accesses that the two addresses allow.
#ifndef SYMHEAP_COPY_H
#define SYMHEAP_COPY_H

#include "vendor.h"

namespace symheap {
namespace detail {

struct alignas(16) Vector {
    u32 words[4];
};

// All of a thread's loads come before its stores, so that several cross the fabric at once.
template <class Unit>
SYMHEAP_INLINE void copy_units(Unit *to, const Unit *from, u64 count, u64 thread, u64 threads) {
    constexpr u32 IN_FLIGHT = 4;
    u64 index = thread;
    for (; index + (IN_FLIGHT - 1) * threads < count; index += IN_FLIGHT * threads) {
        Unit held[IN_FLIGHT];
#pragma unroll
        for (u32 turn = 0; turn < IN_FLIGHT; ++turn) {
            held[turn] = from[index + turn * threads];
        }
#pragma unroll
        for (u32 turn = 0; turn < IN_FLIGHT; ++turn) {
            to[index + turn * threads] = held[turn];
        }
    }
    for (; index < count; index += threads) {
        to[index] = from[index];
    }
}

template <class Unit>
SYMHEAP_INLINE void copy_as(char *to, const char *from, u64 bytes, u64 thread, u64 threads) {
    u64 head = -u64(to) % sizeof(Unit);
    head = head < bytes ? head : bytes;
    u64 units = (bytes - head) / sizeof(Unit), body = units * sizeof(Unit);
    copy_units((Unit *)(to + head), (const Unit *)(from + head), units, thread, threads);
    for (u64 edge = thread; edge < bytes - body; edge += threads) {
        u64 index = edge < head ? edge : edge + body;
        to[index] = from[index];
    }
}

// This is number `thread` of the `threads` that make the call.
SYMHEAP_INLINE void copy(char *to, const char *from, u64 bytes, u64 thread, u64 threads) {
    u64 skew = u64(to) ^ u64(from);
    if (skew % sizeof(Vector) == 0) {
        copy_as<Vector>(to, from, bytes, thread, threads);
    } else if (skew % sizeof(u32) == 0) {
        copy_as<u32>(to, from, bytes, thread, threads);
    } else {
        copy_units(to, from, bytes, thread, threads);
    }
}

} // namespace detail
} // namespace symheap

#endif
