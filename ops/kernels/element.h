// The element types, as reductions see them. Each has:
//
//   Stored               what memory holds
//   Partial              what accumulates: one element, or a word of several small integers
//   widen, narrow        between the two; `narrow` rounds, and makes a NaN the canonical one
//   combine<OP>, divide
#ifndef SYMHEAP_ELEMENT_H
#define SYMHEAP_ELEMENT_H

#include "symheap/vendor.h"

namespace symheap {
namespace detail {

enum Op : u32 { SUM, AVG, PRODUCT, MIN, MAX, AND, OR, XOR };

template <class Float, class Bits> struct FloatMath {
    using Partial = Float;
    static constexpr bool IS_FLOAT = true;

    template <Op OP> static SYMHEAP_INLINE Float combine(Float a, Float b) {
        if (OP == SUM || OP == PRODUCT) {
            return OP == SUM ? a + b : a * b;
        }
        if (a == b) {
            // Equal numbers differ at most in the sign of zero.
            Bits left = bit_cast<Bits>(a), right = bit_cast<Bits>(b);
            return bit_cast<Float>(OP == MIN ? left | right : left & right);
        }
        return a != a || (OP == MIN ? a < b : a > b) ? a : b;
    }

    static SYMHEAP_INLINE Float divide(Float sum, u32 count) { return sum / Float(count); }
};

struct F64 : FloatMath<double, u64> {
    using Stored = u64;
    static SYMHEAP_INLINE double widen(u64 bits) { return bit_cast<double>(bits); }
    static SYMHEAP_INLINE u64 narrow(double value) {
        return value != value ? 0x7ff8000000000000ull : bit_cast<u64>(value);
    }
};

struct F32 : FloatMath<float, u32> {
    using Stored = u32;
    static SYMHEAP_INLINE float widen(u32 bits) { return bit_cast<float>(bits); }
    static SYMHEAP_INLINE u32 narrow(float value) {
        return value != value ? 0x7fc00000u : bit_cast<u32>(value);
    }
};

struct F16 : FloatMath<float, u32> {
    using Stored = u16;
    static SYMHEAP_INLINE float widen(u16 bits) { return float_from_half(bits); }
    static SYMHEAP_INLINE u16 narrow(float value) {
        return value != value ? u16(0x7e00) : half_from_float(value);
    }
};

struct Bf16 : FloatMath<float, u32> {
    using Stored = u16;
    static SYMHEAP_INLINE float widen(u16 bits) { return bit_cast<float>(u32(bits) << 16); }
    static SYMHEAP_INLINE u16 narrow(float value) {
        u32 bits = bit_cast<u32>(value);
        return value != value ? u16(0x7fc0) : u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
};

// `Number` is the element, `Bits` its unsigned twin, and `Word` holds one or more of them.
template <class Number, class Bits, class Word, class SignedWord> struct Integer {
    using Stored = Bits;
    using Partial = Word;
    static constexpr bool IS_FLOAT = false;

    static SYMHEAP_INLINE Word widen(Bits bits) { return bits; }
    static SYMHEAP_INLINE Bits narrow(Word word) { return Bits(word); }

    template <class Each> static SYMHEAP_INLINE Word map(Word a, Word b, Each each) {
        Word result = 0;
#pragma unroll
        for (u32 shift = 0; shift < 8 * sizeof(Word); shift += 8 * sizeof(Bits)) {
            result |= Word(Bits(each(Number(a >> shift), Number(b >> shift)))) << shift;
        }
        return result;
    }

    template <Op OP> static SYMHEAP_INLINE Word combine(Word a, Word b) {
        if (OP == AND || OP == OR || OP == XOR) {
            return OP == AND ? a & b : OP == OR ? a | b : a ^ b;
        }
        return map(a, b, [](Number x, Number y) {
            return OP == SUM       ? Word(x) + Word(y)
                   : OP == PRODUCT ? Word(x) * Word(y)
                                   : Word((OP == MIN) == (x < y) ? x : y);
        });
    }

    static SYMHEAP_INLINE Word divide(Word sum, u32 count) {
        return map(sum, 0, [=](Number x, Number) {
            return Number(-1) < Number(0) ? Word(SignedWord(x) / SignedWord(count))
                                          : Word(x) / Word(count);
        });
    }
};

using I8 = Integer<signed char, u8, u32, int>;
using U8 = Integer<u8, u8, u32, int>;
using I16 = Integer<short, u16, u32, int>;
using U16 = Integer<u16, u16, u32, int>;
using I32 = Integer<int, u32, u32, int>;
using U32 = Integer<u32, u32, u32, int>;
using I64 = Integer<long long, u64, u64, long long>;
using U64 = Integer<u64, u64, u64, long long>;

} // namespace detail
} // namespace symheap

#endif
