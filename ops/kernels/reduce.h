// A block reduces several arrays as the fixed tree, and writes the result to several places.
#ifndef SYMHEAP_REDUCE_H
#define SYMHEAP_REDUCE_H

#include "element.h"
#include "symheap/copy.h"
#include "tree.h"

namespace symheap {
namespace detail {

struct Reduction {
    // The operands, and then the results.
    char *const *arrays;
    u32 operands;
    u32 results;
    u64 elements;
    Op op;
    // What an average is divided by.
    u32 ranks;
    // Whether the operands, and the results, are partial: wide, and not yet divided or rounded.
    bool from_partial;
    bool to_partial;
};

template <class E, u32 WORDS> struct Partials {
    typename E::Partial words[WORDS];

    template <Op OP> SYMHEAP_INLINE Partials with(const Partials &right) const {
        Partials result;
#pragma unroll
        for (u32 word = 0; word < WORDS; ++word) {
            result.words[word] = E::template combine<OP>(words[word], right.words[word]);
        }
        return result;
    }

    SYMHEAP_INLINE Partials with(const Partials &right, Op op) const {
        if constexpr (!E::IS_FLOAT) {
            if (op >= AND) {
                return op == AND ? with<AND>(right) : op == OR ? with<OR>(right) : with<XOR>(right);
            }
        }
        return op <= AVG       ? with<SUM>(right)
               : op == PRODUCT ? with<PRODUCT>(right)
               : op == MIN     ? with<MIN>(right)
                               : with<MAX>(right);
    }

    SYMHEAP_INLINE void finish(const Reduction &reduction) {
        if (reduction.op == AVG && !reduction.to_partial) {
#pragma unroll
            for (u32 word = 0; word < WORDS; ++word) {
                words[word] = E::divide(words[word], reduction.ranks);
            }
        }
    }
};

template <class E>
constexpr bool WIDENS = E::IS_FLOAT && sizeof(typename E::Partial) > sizeof(typename E::Stored);

// The reduction of whole vectors. Offsets are bytes.
template <class E> class Vectors {
  public:
    SYMHEAP_INLINE explicit Vectors(const Reduction &reduction) : reduction(reduction) {}

    SYMHEAP_INLINE void reduce(u64 start, u64 end) const {
        u64 offset = start + threadIdx.x * sizeof(Vector);
        // Few operands are too few loads in flight to fill a link, so several vectors go together.
        u32 width = reduction.operands <= 2 ? 2 : 4;
#pragma unroll 1
        for (; reduction.operands <= 4 && offset < end; offset += SLOTS / width * stride()) {
            reduce_several(offset, end, width);
        }
#pragma unroll 1
        for (; offset < end; offset += stride()) {
            auto load = [&](u32 operand) { return *at(operand, offset); };
            store(fold_tree<Value>(reduction.operands, load, widen(), combine()), offset);
        }
    }

  private:
    using Partial = typename E::Partial;
    static constexpr u32 WORDS = sizeof(Vector) / sizeof(Partial) * (WIDENS<E> ? 2 : 1);
    static constexpr u32 SLOTS = 8;
    using Value = Partials<E, WORDS>;

    static SYMHEAP_INLINE u32 stride() { return blockDim.x * sizeof(Vector); }

    SYMHEAP_INLINE Vector *at(u32 array, u64 offset) const {
        u64 address = u64(reduction.arrays[array]) + offset;
#if defined(__AMDGCN__)
        // A load that might be from shared memory holds up the read of the next one's address.
        return (Vector *)(__attribute__((address_space(1))) Vector *)address;
#else
        return (Vector *)address;
#endif
    }

    // Each vector's operands take `width` slots.
    SYMHEAP_INLINE void reduce_several(u64 offset, u64 end, u32 width) const {
        Vector slots[SLOTS] = {};
#pragma unroll
        for (u32 slot = 0; slot < SLOTS; ++slot) {
            u32 operand = width == 2 ? slot % 2 : slot % 4;
            u64 place = offset + (width == 2 ? slot / 2 : slot / 4) * stride();
            if (operand < reduction.operands && place < end) {
                slots[slot] = *at(operand, place);
            }
        }
#pragma unroll 1
        for (u32 used = 0; used < SLOTS && offset < end; used += width, offset += stride()) {
            store(fold_four<Value>(reduction.operands, slots, widen(), combine()), offset);
            // Registers can be indexed only by constants.
#pragma unroll 1
            for (u32 moved = 0; moved < width; moved += 2) {
#pragma unroll
                for (u32 slot = 0; slot + 2 < SLOTS; ++slot) {
                    slots[slot] = slots[slot + 2];
                }
            }
        }
    }

    static SYMHEAP_INLINE auto widen() {
        return [](const Vector &vector) {
            Value value;
#pragma unroll
            for (u32 word = 0; word < WORDS; ++word) {
                if constexpr (WIDENS<E>) {
                    value.words[word] = E::widen(u16(vector.words[word / 2] >> word % 2 * 16));
                } else if constexpr (sizeof(Partial) == sizeof(u64)) {
                    u64 bits = vector.words[2 * word] | u64(vector.words[2 * word + 1]) << 32;
                    value.words[word] = E::widen(bits);
                } else {
                    value.words[word] = bit_cast<Partial>(vector.words[word]);
                }
            }
            return value;
        };
    }

    SYMHEAP_INLINE auto combine() const {
        Op op = reduction.op;
        return [op](const Value &left, const Value &right) { return left.with(right, op); };
    }

    SYMHEAP_INLINE void store(Value value, u64 offset) const {
        value.finish(reduction);
        Vector vector = {};
#pragma unroll
        for (u32 word = 0; word < WORDS; ++word) {
            if constexpr (WIDENS<E>) {
                vector.words[word / 2] |= u32(E::narrow(value.words[word])) << word % 2 * 16;
            } else if constexpr (sizeof(Partial) == sizeof(u64)) {
                u64 bits = E::narrow(value.words[word]);
                vector.words[2 * word] = u32(bits);
                vector.words[2 * word + 1] = u32(bits >> 32);
            } else if constexpr (E::IS_FLOAT) {
                vector.words[word] = E::narrow(value.words[word]);
            } else {
                vector.words[word] = value.words[word];
            }
        }
        for (u32 result = 0; result < reduction.results; ++result) {
            *at(reduction.operands + result, offset) = vector;
        }
    }

    const Reduction &reduction;
};

template <class E> SYMHEAP_INLINE void reduce_element(const Reduction &reduction, u64 element) {
    using Stored = typename E::Stored;
    using Partial = typename E::Partial;
    using Value = Partials<E, 1>;
    auto load = [&](u32 index) {
        const char *array = reduction.arrays[index];
        return Value{{WIDENS<E> && reduction.from_partial
                          ? ((const Partial *)array)[element]
                          : E::widen(((const Stored *)array)[element])}};
    };
    Value value = fold_tree<Value>(
        reduction.operands, load, [](const Value &value) { return value; },
        [&](const Value &left, const Value &right) { return left.with(right, reduction.op); });
    value.finish(reduction);
    for (u32 result = 0; result < reduction.results; ++result) {
        char *array = reduction.arrays[reduction.operands + result];
        if (WIDENS<E> && reduction.to_partial) {
            ((Partial *)array)[element] = value.words[0];
        } else {
            ((Stored *)array)[element] = E::narrow(value.words[0]);
        }
    }
}

template <class E> SYMHEAP_INLINE void reduce(const Reduction &reduction) {
    constexpr u32 SIZE = sizeof(typename E::Stored), PER_VECTOR = sizeof(Vector) / SIZE;
    u64 first = u64(reduction.arrays[0]), skew = 0;
    for (u32 index = 1; index < reduction.operands + reduction.results; ++index) {
        skew |= first ^ u64(reduction.arrays[index]);
    }
    // Wide partials come from or go to a link, or are of small messages, which sets the pace.
    bool is_plain = !(WIDENS<E> && (reduction.to_partial || reduction.from_partial));
    u64 head = -first % sizeof(Vector) / SIZE, vectors = 0;
    if (is_plain && skew % sizeof(Vector) == 0 && head < reduction.elements) {
        vectors = (reduction.elements - head) / PER_VECTOR;
    }
    u64 body = vectors * PER_VECTOR;
    Vectors<E>(reduction).reduce(head * SIZE, (head + body) * SIZE);
#pragma unroll 1
    for (u64 edge = threadIdx.x; edge < reduction.elements - body; edge += blockDim.x) {
        reduce_element<E>(reduction, edge < head ? edge : edge + body);
    }
}

} // namespace detail
} // namespace symheap

#endif
