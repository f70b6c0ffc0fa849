// What translated PTX is made of. Every register is held as the bits of a u64.
#pragma once

#include "common.h"

namespace fibers::ptx {

template <char constraint, class T>
constexpr bool fits() {
    constexpr bool is_real = is_same<T, float> || is_same<T, double>;
    constexpr bool is_integer = !is_real && !__is_class(T) && !__is_union(T);
    return constraint == 'f'   ? is_same<T, float>
           : constraint == 'd' ? is_same<T, double>
           : constraint == 'h' ? is_integer && sizeof(T) == 2
           : constraint == 'r' ? is_integer && sizeof(T) == 4
                               : is_integer && sizeof(T) == 8;
}

template <char constraint, class T>
inline u64 input(T value) {
    static_assert(fits<constraint, T>(), "asm operand type does not match its constraint");
    return to_bits(value);
}

template <char constraint>
struct Output {
    u64 bits;
    template <class T>
    operator T() const {
        static_assert(fits<constraint, T>(), "asm operand type does not match its constraint");
        return from_bits<T>(bits);
    }
};

template <class T>
inline u64 load(const char* address) {
    T value;
    __builtin_memcpy(&value, address, sizeof value);
    return value;
}

template <class T>
inline void store(char* address, T value) {
    __builtin_memcpy(address, &value, sizeof value);
}

inline void fence() { fibers::fence<__ATOMIC_ACQ_REL>(); }

// Conversions give a canonical NaN, with every bit set but the sign.
inline u64 f16_from_f32(u64 bits) {
    const float value = from_bits<float>(bits);
    return value == value ? to_bits(_Float16(value)) : 0x7fff;
}

inline u64 bf16_from_f32(u64 bits) {
    const float value = from_bits<float>(bits);
    return value == value ? u32(bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
}

inline u64 f32_from_f16(u64 bits) {
    const float value = from_bits<_Float16>(bits);
    return value == value ? to_bits(value) : 0x7fffffff;
}

inline u64 f32_from_bf16(u64 bits) { return u32(bits) << 16; }

}  // namespace fibers::ptx
