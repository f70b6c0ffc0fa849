// The fixed tree: neighbours pair up, and an odd one out moves up a level unchanged.
#ifndef SYMHEAP_TREE_H
#define SYMHEAP_TREE_H

#include "symheap/state.h"

namespace symheap {
namespace detail {

// Combines the first four of the `count` operands that are `loaded`, or all if they are fewer.
template <class Value, class Loaded, class Widen, class Combine>
SYMHEAP_INLINE Value fold_four(u32 count, const Loaded *loaded, Widen widen, Combine combine) {
    auto pair = [&](u32 index) {
        Value value = widen(loaded[index]);
        return index + 1 < count ? combine(value, widen(loaded[index + 1])) : value;
    };
    Value value = pair(0);
    return count > 2 ? combine(value, pair(2)) : value;
}

// Combines operands 0 to `count` - 1. `load(index)` fetches one, `widen` makes a Value of that, and
// `combine(left, right)` a Value of two. Every index is a constant, so all stays in registers.
template <class Value, class Load, class Widen, class Combine>
SYMHEAP_INLINE Value fold_tree(u32 count, Load load, Widen widen, Combine combine) {
    // The operands of a group are loaded together, so that they cross the fabric at once.
    constexpr u32 GROUP = 8, LEVELS = 4;
    static_assert(GROUP << LEVELS >= MOST_MEMBERS, "a level for each bit of a group's number");
    // Whole subtrees that wait for their right neighbour: one for each set bit of `group`.
    Value waiting[LEVELS] = {};
#pragma unroll 1
    for (u32 group = 0;; ++group) {
        u32 first = group * GROUP, left = count - first;
        decltype(load(0)) loaded[GROUP] = {};
#pragma unroll
        for (u32 index = 0; index < GROUP; ++index) {
            if (index < left) {
                loaded[index] = load(first + index);
            }
        }
        Value value = fold_four<Value>(left, loaded, widen, combine);
        if (left > 4) {
            value = combine(value, fold_four<Value>(left - 4, loaded + 4, widen, combine));
        }
        if (count <= GROUP) {
            return value;
        }
        bool is_last = left <= GROUP, is_rising = true;
#pragma unroll
        for (u32 level = 0; level < LEVELS; ++level) {
            if (is_rising && (group >> level & 1) != 0) {
                value = combine(waiting[level], value);
            } else if (is_rising && !is_last) {
                waiting[level] = value;
                is_rising = false;
            }
        }
        if (is_last) {
            return value;
        }
    }
}

} // namespace detail
} // namespace symheap

#endif
