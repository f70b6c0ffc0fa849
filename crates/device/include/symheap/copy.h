// Copies bytes with a group of threads, by the widest accesses that the two addresses allow.
#ifndef SYMHEAP_COPY_H
#define SYMHEAP_COPY_H

#include "vendor.h"

namespace symheap {
namespace detail {

struct alignas(16) Vector {
#if defined(__HIP_DEVICE_COMPILE__)
    // HIP's compiler assigns a plain struct with memcpy, and then keeps it in scratch memory.
    u32 __attribute__((vector_size(16))) words;
    SYMHEAP_INLINE void operator=(const Vector &other) { words = other.words; }
#else
    u32 words[4];
#endif
};

// The widest unsigned type that an `alignment` allows.
template <u64 alignment> struct Unsigned { using Type = u64; };
template <> struct Unsigned<4> { using Type = u32; };
template <> struct Unsigned<2> { using Type = u16; };
template <> struct Unsigned<1> { using Type = u8; };

// All of a thread's loads come before its stores, so that several cross the fabric at once.
template <class Unit, u32 IN_FLIGHT = 4>
SYMHEAP_INLINE void copy_units(Unit *to, const Unit *from, u64 count, u64 thread, u64 threads) {
    u64 index = thread;
#pragma unroll 1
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
#pragma unroll 1
    for (; index < count; index += threads) {
        to[index] = from[index];
    }
}

// The body goes by `Unit`s, and the two ends by `Element`s.
template <class Unit, class Element, u32 IN_FLIGHT = 4>
SYMHEAP_INLINE void copy_as(char *to, const char *from, u64 bytes, u64 thread, u64 threads) {
    u64 head = -u64(to) % sizeof(Unit);
    head = head < bytes ? head : bytes;
    u64 units = (bytes - head) / sizeof(Unit), body = units * sizeof(Unit);
    copy_units<Unit, IN_FLIGHT>((Unit *)(to + head), (const Unit *)(from + head), units, thread,
                                threads);
#pragma unroll 1
    for (u64 edge = thread * sizeof(Element); edge < bytes - body;
         edge += threads * sizeof(Element)) {
        u64 index = edge < head ? edge : edge + body;
        *(Element *)(to + index) = *(const Element *)(from + index);
    }
}

// This is number `thread` of the `threads` that make the call. Both ranges are made of aligned
// `Element`s, and none is copied in parts.
template <class Element = u8, u32 IN_FLIGHT = 4>
SYMHEAP_INLINE void copy(char *to, const char *from, u64 bytes, u64 thread, u64 threads) {
    u64 skew = u64(to) ^ u64(from);
    if (skew % sizeof(Vector) == 0) {
        copy_as<Vector, Element, IN_FLIGHT>(to, from, bytes, thread, threads);
    } else if (sizeof(Element) < sizeof(u32) && skew % sizeof(u32) == 0) {
        copy_as<u32, Element, IN_FLIGHT>(to, from, bytes, thread, threads);
    } else {
        copy_units<Element, IN_FLIGHT>((Element *)to, (const Element *)from,
                                       bytes / sizeof(Element), thread, threads);
    }
}

} // namespace detail
} // namespace symheap

#endif
