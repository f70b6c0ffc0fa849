// What every vendor's compiler gives a kernel, and what translated source refers to.
#pragma once

#include "../runtime.h"

#if defined(__aarch64__) && __GNUC__ < 13
using _Float16 = __fp16;
#endif

namespace fibers {

template <class A, class B>
constexpr bool is_same = __is_same(A, B);

template <class T>
struct Exactly {
    using Type = T;
};

template <class T>
constexpr Number number_of = is_same<T, float> || is_same<T, double> ? Number::floating
                             : T(-1) < T(0)                          ? Number::signed_integer
                                                                     : Number::unsigned_integer;

template <int bytes>
struct Unsigned;
template <>
struct Unsigned<1> : Exactly<u8> {};
template <>
struct Unsigned<2> : Exactly<u16> {};
template <>
struct Unsigned<4> : Exactly<u32> {};
template <>
struct Unsigned<8> : Exactly<u64> {};

template <class T>
inline u64 to_bits(T value) {
    return __builtin_bit_cast(typename Unsigned<sizeof(T)>::Type, value);
}

template <class T>
inline T from_bits(u64 bits) {
    return __builtin_bit_cast(T, typename Unsigned<sizeof(T)>::Type(bits));
}

template <class T>
inline T update(T* address, Scope scope, Update kind, T value, T expected = T()) {
    return from_bits<T>(atomic_update({address, sizeof(T), scope}, kind, number_of<T>,
                                      to_bits(value), to_bits(expected)));
}

template <class T>
inline T shuffled(Shuffle kind, u64 mask, T value, u32 operand, u32 width) {
    return from_bits<T>(shuffle(kind, mask, to_bits(value), operand, width));
}

inline void compiler_barrier() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }

template <int order>
inline void fence() {
    __atomic_thread_fence(order);
    dawdle();
}

struct AnyPointer {
    void* address;
    template <class T>
    operator T*() const {
        return static_cast<T*>(address);
    }
};

template <auto function, class = decltype(function)>
struct Entry;

template <auto function, class... Parameters>
struct Entry<function, void (*)(Parameters...)> {
    static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's parameters take over 4 KiB");
    static constexpr u32 bytes[] = {sizeof(Parameters)..., 0};

    template <u32... i>
    static void enter(void* const* arguments) {
        function(*static_cast<Parameters*>(arguments[i])...);
    }
    static constexpr Kernel kernel(const char* name, u32 max_threads = 0, u32 = 0, u32 = 0) {
        return {name, sizeof...(Parameters), bytes, max_threads,
                enter<__integer_pack(sizeof...(Parameters))...>};
    }
};

}  // namespace fibers

extern __thread char fibers_dynamic_shared[] __attribute__((visibility("hidden")));

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;

#define threadIdx (::fibers::position->thread)
#define blockIdx (::fibers::position->block)
#define blockDim (::fibers::position->threads)
#define gridDim (::fibers::position->blocks)
constexpr int warpSize = FIBERS_WARP_SIZE;

#define FIBERS_VECTORS(name, T)                                \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
    struct alignas(16) name##4 { T x, y, z, w; };              \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
FIBERS_VECTORS(int, int)
FIBERS_VECTORS(uint, unsigned)
FIBERS_VECTORS(float, float)

inline void __syncthreads(int line = __builtin_LINE()) { fibers::sync_block(false, line); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
    return fibers::sync_block(vote, line);
}
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
    return fibers::sync_block(vote, line) != 0;
}
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) {
    return fibers::sync_block(!vote, line) == 0;
}

inline void __threadfence_block() { fibers::relax_if_repeated(); }
inline void __threadfence() { fibers::fence<__ATOMIC_SEQ_CST>(); }
inline void __threadfence_system() { fibers::fence<__ATOMIC_SEQ_CST>(); }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline double __ddiv_rn(double x, double y) { return x / y; }
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fabsf(float x) { return __builtin_fabsf(x); }
inline float fminf(float x, float y) { return __builtin_fminf(x, y); }
inline float fmaxf(float x, float y) { return __builtin_fmaxf(x, y); }
inline float sqrtf(float x) { return __builtin_sqrtf(x); }
inline float expf(float x) { return __builtin_expf(x); }
inline float erfcf(float x) { return __builtin_erfcf(x); }
inline float tanhf(float x) { return __builtin_tanhf(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

#define FIBERS_MIN_MAX(T)                            \
    inline T min(T x, T y) { return y < x ? y : x; } \
    inline T max(T x, T y) { return x < y ? y : x; }
FIBERS_MIN_MAX(int)
FIBERS_MIN_MAX(unsigned)
FIBERS_MIN_MAX(long long)
FIBERS_MIN_MAX(unsigned long long)

extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);

#define FIBERS_ATOMIC(name, T, scope, kind)                                                \
    inline T name(T* address, T value) {                                                   \
        return fibers::update(address, fibers::Scope::scope, fibers::Update::kind, value); \
    }
#define FIBERS_INTEGER_ATOMICS(T, suffix, scope)                                               \
    FIBERS_ATOMIC(atomicAdd##suffix, T, scope, add)                                            \
    FIBERS_ATOMIC(atomicExch##suffix, T, scope, exchange)                                      \
    FIBERS_ATOMIC(atomicAnd##suffix, T, scope, bit_and)                                        \
    FIBERS_ATOMIC(atomicOr##suffix, T, scope, bit_or)                                          \
    FIBERS_ATOMIC(atomicXor##suffix, T, scope, bit_xor)                                        \
    FIBERS_ATOMIC(atomicMin##suffix, T, scope, min)                                            \
    FIBERS_ATOMIC(atomicMax##suffix, T, scope, max)                                            \
    inline T atomicCAS##suffix(T* address, T expected, T value) {                              \
        return fibers::update(address, fibers::Scope::scope, fibers::Update::compare_exchange, \
                              value, expected);                                                \
    }
#define FIBERS_ATOMICS(suffix, scope)                         \
    FIBERS_INTEGER_ATOMICS(int, suffix, scope)                \
    FIBERS_INTEGER_ATOMICS(unsigned, suffix, scope)           \
    FIBERS_INTEGER_ATOMICS(unsigned long long, suffix, scope) \
    FIBERS_ATOMIC(atomicAdd##suffix, float, scope, add)

#define FIBERS_SHUFFLE_SYNC(name, kind)                                                        \
    template <class T>                                                                         \
    inline T name(unsigned mask, T value, int operand, int width = warpSize) {                 \
        return fibers::shuffled(fibers::Shuffle::kind, fibers::lanes_of(mask), value, operand, \
                                width);                                                        \
    }
// The vendor's prelude says with `fibers::lanes_of` what a mask means.
#define FIBERS_MASKED_WARP_FUNCTIONS                                                           \
    FIBERS_SHUFFLE_SYNC(__shfl_sync, index)                                                    \
    FIBERS_SHUFFLE_SYNC(__shfl_up_sync, up)                                                    \
    FIBERS_SHUFFLE_SYNC(__shfl_down_sync, down)                                                \
    FIBERS_SHUFFLE_SYNC(__shfl_xor_sync, butterfly)                                            \
    inline void __syncwarp(unsigned mask = ~0u) { fibers::sync_warp(fibers::lanes_of(mask)); } \
    inline int __any_sync(unsigned mask, int vote) {                                           \
        return fibers::ballot(fibers::lanes_of(mask), vote) != 0;                              \
    }                                                                                          \
    inline int __all_sync(unsigned mask, int vote) {                                           \
        return fibers::ballot(fibers::lanes_of(mask), !vote) == 0;                             \
    }
