// What hiprtc gives a kernel without any header, as of ROCm 6.
#pragma once

#include "common.h"

#define __HIP_MEMORY_SCOPE_SINGLETHREAD 1
#define __HIP_MEMORY_SCOPE_WAVEFRONT 2
#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5

namespace fibers::hip {

template <class T>
struct Plain : Exactly<T> {};
template <class T>
struct Plain<const T> : Exactly<T> {};
template <class T>
struct Plain<volatile T> : Exactly<T> {};
template <class T>
struct Plain<const volatile T> : Exactly<T> {};
template <class T>
using Value = typename Plain<T>::Type;

constexpr Scope scope_of(int scope) {
    return scope == __HIP_MEMORY_SCOPE_SYSTEM  ? Scope::system
           : scope == __HIP_MEMORY_SCOPE_AGENT ? Scope::device
                                               : Scope::block;
}

template <int order, bool is_scope>
inline void fence() {
    static_assert(order >= __ATOMIC_ACQUIRE && order <= __ATOMIC_SEQ_CST, "invalid fence order");
    static_assert(is_scope, "unknown synchronisation scope");
    fibers::fence<order>();
}

constexpr bool is_scope(const char* name) {
    return !*name || !__builtin_strcmp(name, "agent") || !__builtin_strcmp(name, "workgroup") ||
           !__builtin_strcmp(name, "wavefront") || !__builtin_strcmp(name, "singlethread");
}

template <int cycles>
inline void sleep() {
    static_assert(cycles >= 0 && cycles <= 127, "s_sleep takes 0 to 127");
    relax();
}

using Halves = _Float16 __attribute__((vector_size(8)));
using Shorts = short __attribute__((vector_size(8)));
using Floats4 = float __attribute__((vector_size(16)));
using Floats16 = float __attribute__((vector_size(64)));

template <u32 side, Element element, class Input, class Sums, int cbsz, int abid, int blgp>
inline Sums multiply(Input a, Input b, Sums c, int line = __builtin_LINE()) {
    static_assert(cbsz == 0 && abid == 0 && blgp == 0, "the doubles do not emulate broadcasts");
    MfmaFragments fragments;
    fragments.a = to_bits(a);
    fragments.b = to_bits(b);
    __builtin_memcpy(fragments.c, &c, sizeof c);
    mfma(side, element, fragments, line);
    __builtin_memcpy(&c, fragments.c, sizeof c);
    return c;
}

}  // namespace fibers::hip

#ifndef __aarch64__
using __fp16 = _Float16;
#endif

FIBERS_ATOMICS(, device)
FIBERS_ATOMICS(_system, system)

template <class T>
inline fibers::hip::Value<T> __hip_atomic_load(T* address, int, int scope) {
    return fibers::from_bits<fibers::hip::Value<T>>(
        fibers::atomic_load({address, sizeof(T), fibers::hip::scope_of(scope)}));
}

template <class T>
inline void __hip_atomic_store(T* address, fibers::hip::Value<T> value, int, int scope) {
    fibers::atomic_store({address, sizeof(T), fibers::hip::scope_of(scope)},
                         fibers::to_bits(value));
}

template <class T, class V = fibers::hip::Value<T>>
inline bool __hip_atomic_compare_exchange_strong(T* address, V* expected,
                                                 fibers::hip::Value<T> value, int, int, int scope) {
    const V wanted = *expected;
    *expected = fibers::update((V*)address, fibers::hip::scope_of(scope),
                               fibers::Update::compare_exchange, value, wanted);
    return fibers::to_bits(*expected) == fibers::to_bits(wanted);
}
#define __hip_atomic_compare_exchange_weak __hip_atomic_compare_exchange_strong

#define FIBERS_HIP_ATOMIC(name, kind)                                                          \
    template <class T, class V = fibers::hip::Value<T>>                                        \
    inline V __hip_atomic_##name(T* address, fibers::hip::Value<T> value, int, int scope) {    \
        return fibers::update((V*)address, fibers::hip::scope_of(scope), fibers::Update::kind, \
                              value);                                                          \
    }
FIBERS_HIP_ATOMIC(exchange, exchange)
FIBERS_HIP_ATOMIC(fetch_add, add)
FIBERS_HIP_ATOMIC(fetch_and, bit_and)
FIBERS_HIP_ATOMIC(fetch_or, bit_or)
FIBERS_HIP_ATOMIC(fetch_xor, bit_xor)
FIBERS_HIP_ATOMIC(fetch_min, min)
FIBERS_HIP_ATOMIC(fetch_max, max)

#define FIBERS_SHUFFLE(name, kind)                                                                \
    template <class T>                                                                            \
    inline T name(T value, int operand, int width = warpSize) {                                   \
        return fibers::shuffled(fibers::Shuffle::kind, fibers::all_lanes, value, operand, width); \
    }
FIBERS_SHUFFLE(__shfl, index)
FIBERS_SHUFFLE(__shfl_up, up)
FIBERS_SHUFFLE(__shfl_down, down)
FIBERS_SHUFFLE(__shfl_xor, butterfly)

inline unsigned long long __ballot(int vote) { return fibers::ballot(fibers::all_lanes, vote); }
inline int __any(int vote) { return __ballot(vote) != 0; }
inline int __all(int vote) { return __ballot(!vote) == 0; }
inline unsigned __lane_id() { return fibers::position->lane; }
inline long long clock64() { return fibers::cycles(); }

// Macros, since these builtins take only constants.
#define __builtin_amdgcn_fence(order, scope) \
    ::fibers::hip::fence<(order), ::fibers::hip::is_scope(scope)>()
#define __builtin_amdgcn_s_sleep(cycles) ::fibers::hip::sleep<(cycles)>()
#define __builtin_trap() ::fibers::trap()

// A wave runs in lockstep on hardware, and here only from one such barrier to the next.
inline void __builtin_amdgcn_wave_barrier() { fibers::sync_warp(fibers::all_lanes); }
inline void __builtin_amdgcn_s_barrier(int line = __builtin_LINE()) { __syncthreads(line); }
inline void __builtin_amdgcn_sched_barrier(int) {}
inline int __builtin_amdgcn_readfirstlane(int value) { return __shfl(value, 0); }
// Counts at 100 MHz.
inline long long wall_clock64() { return fibers::nanoseconds() / 10; }
#if !defined(__GFX11__) && !defined(__GFX12__)
inline unsigned long __builtin_amdgcn_s_memrealtime() { return wall_clock64(); }
#endif

#define FIBERS_MFMA(side, element, Input, Sums, a, b, c, ...)                             \
    ::fibers::hip::multiply<side, ::fibers::Element::element, Input, ::fibers::hip::Sums, \
                            __VA_ARGS__>(a, b, c)
#if FIBERS_HAS_MFMA
#define __builtin_amdgcn_mfma_f32_16x16x4f32(...) FIBERS_MFMA(16, f32, float, Floats4, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_32x32x2f32(...) FIBERS_MFMA(32, f32, float, Floats16, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(...) \
    FIBERS_MFMA(16, f16, ::fibers::hip::Halves, Floats4, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_32x32x8f16(...) \
    FIBERS_MFMA(32, f16, ::fibers::hip::Halves, Floats16, __VA_ARGS__)
#endif
#if FIBERS_HAS_MFMA && !defined(__gfx908__)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(...) \
    FIBERS_MFMA(16, bf16, ::fibers::hip::Shorts, Floats4, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(...) \
    FIBERS_MFMA(32, bf16, ::fibers::hip::Shorts, Floats16, __VA_ARGS__)
#endif
