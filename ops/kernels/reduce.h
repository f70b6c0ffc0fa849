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
        if (reduction.op == AVG) {
#pragma unroll
            for (u32 word = 0; word < WORDS; ++word) {
                words[word] = E::divide(words[word], reduction.ranks);
            }
        }
    }
};

template <class E>
constexpr bool WIDENS = E::IS_FLOAT && sizeof(typename E::Partial) > sizeof(typename E::Stored);

template <class E> SYMHEAP_INLINE void reduce_vector(const Reduction &reduction, u64 offset) {
    using Partial = typename E::Partial;
    constexpr u32 WORDS = sizeof(Vector) / sizeof(Partial) * (WIDENS<E> ? 2 : 1);
    using Value = Partials<E, WORDS>;
    auto widen = [](const Vector &vector) {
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
    Value value = fold_tree<Value>(
        reduction.operands,
        [&](u32 index) { return *(const Vector *)(reduction.arrays[index] + offset); }, widen,
        [&](const Value &left, const Value &right) { return left.with(right, reduction.op); });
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
        *(Vector *)(reduction.arrays[reduction.operands + result] + offset) = vector;
    }
}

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
    if (!reduction.to_partial) {
        value.finish(reduction);
    }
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
    // Only small messages are ever partial.
    bool is_plain = !reduction.to_partial && !(WIDENS<E> && reduction.from_partial);
    u64 head = -first % sizeof(Vector) / SIZE, vectors = 0;
    if (is_plain && skew % sizeof(Vector) == 0 && head < reduction.elements) {
        vectors = (reduction.elements - head) / PER_VECTOR;
    }
#pragma unroll 1
    for (u64 vector = threadIdx.x; vector < vectors; vector += blockDim.x) {
        reduce_vector<E>(reduction, head * SIZE + vector * sizeof(Vector));
    }
    u64 body = vectors * PER_VECTOR;
#pragma unroll 1
    for (u64 edge = threadIdx.x; edge < reduction.elements - body; edge += blockDim.x) {
        reduce_element<E>(reduction, edge < head ? edge : edge + body);
    }
}

} // namespace detail
} // namespace symheap

#endif
