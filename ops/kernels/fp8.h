// The two 8-bit floats of the Open Compute Project, with the bits of the host's conversions.
// Vendors' instructions are no use for that: few GPUs have them, and gfx942's are for other formats.
//
//   widen     exactly; a NaN becomes the canonical one
//   narrow    to the nearest finite number, ties to even, so that infinity saturates too
//   to_half   the bits of the same number as an f16
#ifndef SYMHEAP_FP8_H
#define SYMHEAP_FP8_H

#include "symheap/vendor.h"

namespace symheap {
namespace detail {

template <u32 FRACTION, u32 BIAS, u32 GREATEST, u32 QUIET> struct Float8 {
    using Stored = u8;
    using Partial = float;

    static SYMHEAP_INLINE u8 narrow(float value) {
        constexpr u32 DROPPED = 23 - FRACTION, REBIAS = (127 - BIAS) << 23;
        // Its last place is our least subnormal, so adding it rounds, and leaves our bits.
        constexpr u32 BASE = REBIAS + ((1 + DROPPED) << 23);
        u32 bits = bit_cast<u32>(value), size = bits & 0x7fffffff;
        u32 subnormal = bit_cast<u32>(bit_cast<float>(size) + bit_cast<float>(BASE)) - BASE;
        u32 normal = (size - REBIAS + (1 << (DROPPED - 1)) - 1 + (size >> DROPPED & 1)) >> DROPPED;
        u32 rounded = size < REBIAS + (1 << 23) ? subnormal : normal;
        u32 finite = rounded < GREATEST ? rounded : GREATEST;
        return u8(size > 0x7f800000 ? QUIET : (bits >> 24 & 0x80) | finite);
    }
};

struct F8E4M3 : Float8<3, 7, 0x7e, 0x7f> {
    static constexpr float MAX = 448.0f;

    static SYMHEAP_INLINE float widen(u8 bits) {
        // In an f16's places the fields stand for a 256th of the number, subnormal or not.
        float value = float_from_half(u16((bits & 0x80) << 8 | (bits & 0x7f) << 7)) * 256.0f;
        return (bits & 0x7f) == 0x7f ? bit_cast<float>(0x7fc00000u) : value;
    }

    static SYMHEAP_INLINE u16 to_half(u8 bits) { return half_from_float(widen(bits)); }
};

struct F8E5M2 : Float8<2, 15, 0x7b, 0x7e> {
    static constexpr float MAX = 57344.0f;

    static SYMHEAP_INLINE float widen(u8 bits) {
        return (bits & 0x7f) > 0x7c ? bit_cast<float>(0x7fc00000u) : float_from_half(to_half(bits));
    }

    static SYMHEAP_INLINE u16 to_half(u8 bits) { return u16(bits << 8); }
};

} // namespace detail
} // namespace symheap

#endif
