// Atomic accesses. They check their scope, and are how a thread that spins is noticed.
#include <sched.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <type_traits>
#include <utility>

#include "scheduler.h"

namespace fibers {
namespace {

// Catches a loop that never relaxes. One that does must pass one round for each turn, as it counts
// them to know when to look at its deadline.
constexpr u32 repeats_between_turns = 8;
// Catches a loop over more words than a thread remembers.
constexpr u32 polls_between_turns = 64;
constexpr u32 signals_between_yields = 8;

void check(Word word, bool is_update) {
    const void* address = generic_pointer(reinterpret_cast<u64>(word.address), word.bytes);
    if (is_shared(address)) return;
    const doubles::DeviceServices& services = *self().scheduler->block->services;
    if (word.scope != Scope::system && !services.is_own_memory(address)) {
        fault(KernelFault::broken_rule,
              "an atomic access to %p, a peer's or pinned memory, lacks system scope", address);
    }
    if (is_update) services.check_atomic(address);
}

void note_read(Word word, u64 value) {
    Thread& thread = self();
    for (Poll& poll : thread.recent_polls) {
        if (poll.address != word.address) continue;
        if (std::exchange(poll.value, value) != value) {
            thread.scheduler->note_progress();
        } else if (++thread.repeated_polls == repeats_between_turns) {
            relax();
        }
        return;
    }
    thread.recent_polls[++thread.poll_count % std::size(thread.recent_polls)] = {word.address,
                                                                                 value};
    if (thread.poll_count % polls_between_turns == 0) thread.scheduler->give_way(false);
}

void note_write(Word word) {
    if (is_shared(word.address)) return;
    Scheduler& scheduler = *self().scheduler;
    scheduler.note_progress();
    // Lets a waiter act on a signal while the rest of this block stands still, which shows a
    // signal that was sent before its data.
    if (scheduler.random() % signals_between_yields == 0) sched_yield();
    scheduler.dawdle();
}

// Calls `action` with a pointer to the unsigned type of the word's size.
template <class Action>
u64 with_pointer(Word word, Action action) {
    void* address = const_cast<void*>(word.address);
    switch (word.bytes) {
        case 1: return action(static_cast<u8*>(address));
        case 2: return action(static_cast<u16*>(address));
        case 4: return action(static_cast<u32*>(address));
        default: return action(static_cast<u64*>(address));
    }
}

template <class Float, class Bits>
Bits float_sum(Bits left, Bits right) {
    Float x = 0, y = 0;
    std::memcpy(&x, &left, sizeof left);
    std::memcpy(&y, &right, sizeof right);
    x += y;
    std::memcpy(&left, &x, sizeof left);
    return left;
}

template <class T>
T updated(Update update, Number number, T old, T value, T expected) {
    using Signed = std::make_signed_t<T>;
    const bool is_less =
        number == Number::signed_integer ? Signed(value) < Signed(old) : value < old;
    switch (update) {
        case Update::exchange: return value;
        case Update::compare_exchange: return old == expected ? value : old;
        case Update::add:
            if (number != Number::floating) return old + value;
            return float_sum<std::conditional_t<sizeof(T) == 8, double, float>>(old, value);
        case Update::bit_and: return old & value;
        case Update::bit_or: return old | value;
        case Update::bit_xor: return old ^ value;
        case Update::min: return is_less ? value : old;
        case Update::max: return is_less ? old : value;
    }
    return old;
}

}  // namespace

u64 atomic_load(Word word) {
    check(word, false);
    const u64 value = with_pointer(
        word, [](auto* pointer) { return __atomic_load_n(pointer, __ATOMIC_ACQUIRE); });
    note_read(word, value);
    return value;
}

void atomic_store(Word word, u64 value) {
    check(word, false);
    with_pointer(word, [&](auto* pointer) {
        __atomic_store_n(pointer, value, __ATOMIC_RELEASE);
        return 0;
    });
    note_write(word);
}

u64 atomic_update(Word word, Update update, Number number, u64 value, u64 expected) {
    check(word, true);
    return with_pointer(word, [&](auto* pointer) {
        auto old = __atomic_load_n(pointer, __ATOMIC_RELAXED);
        decltype(old) next;
        do {
            next = updated<decltype(old)>(update, number, old, value, expected);
        } while (!__atomic_compare_exchange_n(pointer, &old, next, true, __ATOMIC_SEQ_CST,
                                              __ATOMIC_RELAXED));
        if (next == old) {
            note_read(word, old);
        } else {
            note_write(word);
        }
        return old;
    });
}

}  // namespace fibers
