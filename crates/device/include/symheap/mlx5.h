// The formats in which an mlx5 NIC takes work requests and gives completions. Its numbers are
// big-endian, and a GPU's are not.
#ifndef SYMHEAP_MLX5_H
#define SYMHEAP_MLX5_H

#include "copy.h"

namespace symheap {
namespace detail {

SYMHEAP_INLINE u32 big_endian(u32 value) {
    return value << 24 | (value & 0xff00) << 8 | (value >> 8 & 0xff00) | value >> 24;
}

SYMHEAP_INLINE u64 big_endian(u64 value) {
    return u64(big_endian(u32(value))) << 32 | big_endian(u32(value >> 32));
}

// Registered bytes: their owner's address, and the key by which the NIC at hand knows them.
struct Keyed {
    u64 address;
    u32 key;
};

namespace mlx5 {

enum Opcode : u32 {
    NOP = 0x00,
    WRITE = 0x08,
    READ = 0x10,
    COMPARE_SWAP = 0x11,
    FETCH_ADD = 0x12,
    // The modifier in the top byte says how wide the word is.
    MASKED_COMPARE_SWAP_32 = 0x08000014,
    MASKED_COMPARE_SWAP_64 = 0x09000014,
    MASKED_ADD_32 = 0x08000015,
};

// Without a fence a WRITE may start before the READs and atomics in front of it have ended.
enum Flags : u32 { PLAIN = 0, WANTS_COMPLETION = 0x08, FENCED = 0x80 };

constexpr u32 MOST_INLINE = 28;
constexpr u64 LONGEST_MESSAGE = 1ull << 30;

// A slot of a send queue.
struct alignas(64) Work {
    Vector segments[4];

    SYMHEAP_INLINE void ask_for_completion() {
        fetch_add((u32 *)this + 2, big_endian(u32(WANTS_COMPLETION)));
    }
};

struct alignas(64) Completion {
    u32 before[13];
    u32 syndromes;
    u32 queue_pair;
    u32 tail;
};

// The last word of a completion, which the NIC writes at once.
struct Tail {
    u32 word;

    SYMHEAP_INLINE bool is_success(bool is_odd_lap) const {
        return (word >> 24 & 0xf1) == u32(is_odd_lap);
    }
    SYMHEAP_INLINE bool is_error() const { return word >> 28 == 13 || word >> 28 == 14; }
    // The low 16 bits of its request's index.
    SYMHEAP_INLINE u32 index() const { return big_endian(word) >> 16; }
};

// The syndrome of a request that only came after one that failed.
constexpr u32 FLUSHED = 0x05;

// The syndrome in the low byte, and the vendor's above it.
SYMHEAP_INLINE u32 syndromes(const Completion &error) {
    return big_endian(load_relaxed(&error.syndromes)) & 0xffff;
}

// What tells the NIC that the requests before index `next` are written.
SYMHEAP_INLINE u32 record_word(u64 next) { return big_endian(u32(u16(next))); }

SYMHEAP_INLINE u64 bell_word(u64 next, u32 queue_pair) {
    return u64(big_endian(queue_pair << 8)) << 32 | big_endian(u32(u16(next)) << 8);
}

// Writes requests into a ring, one after another. Each takes one slot, unless it says otherwise.
// No length may be 0, which the NIC reads as 2 GiB.
class Pen {
  public:
    SYMHEAP_INLINE Pen(Work *ring, u32 depth, u32 queue_pair, u64 index)
        : ring(ring), mask(depth - 1), queue_pair(queue_pair), index(u32(index)) {}

    SYMHEAP_INLINE void nops(u32 count) {
#pragma unroll 1
        for (; count != 0; --count, ++index) {
            control(NOP, 1, PLAIN);
        }
    }

    // A WRITE or a READ.
    SYMHEAP_INLINE void transfer(Opcode opcode, Keyed remote, Keyed local, u32 bytes,
                                 Flags flags = PLAIN) {
        start(opcode, 3, flags, remote);
        data(2, local, bytes);
        ++index;
    }

    // Where the bytes of the next request go, if it is `write_inline`. It is aligned to 4.
    SYMHEAP_INLINE char *inline_bytes() const { return (char *)(ring[index & mask].segments + 2) + 4; }

    SYMHEAP_INLINE void write_inline(Keyed to, u32 bytes) {
        start(WRITE, 2 + (4 + bytes + 15) / 16, PLAIN, to);
        *(u32 *)(inline_bytes() - 4) = big_endian(INLINE | bytes);
        ++index;
    }

    SYMHEAP_INLINE void write_word(Keyed to, u64 value, Flags flags) {
        start(WRITE, 3, flags, to);
        segment(2, INLINE | 8, big_endian(u32(value)), big_endian(u32(value >> 32)), 0);
        ++index;
    }

    // In each atomic, what the word held goes to `answer`.
    SYMHEAP_INLINE void add(Keyed word, u32 bytes, u64 value, Keyed answer, Flags flags = PLAIN) {
        start(bytes == 4 ? MASKED_ADD_32 : FETCH_ADD, 4, flags, word);
        operands(2, bytes == 4 ? value << 32 : value, 0);
        data(3, answer, bytes);
        ++index;
    }

    SYMHEAP_INLINE void compare_swap(Keyed word, u32 bytes, u64 expected, u64 value, Keyed answer) {
        start(bytes == 4 ? MASKED_COMPARE_SWAP_32 : COMPARE_SWAP, 4, PLAIN, word);
        operands(2, bytes == 4 ? value << 32 | u32(expected) : value, bytes == 4 ? ~0ull : expected);
        data(3, answer, bytes);
        ++index;
    }

    // A masked compare-and-swap that compares no bit. That of 8 bytes takes two slots.
    SYMHEAP_INLINE void swap(Keyed word, u32 bytes, u64 value, Keyed answer) {
        if (bytes == 4) {
            start(MASKED_COMPARE_SWAP_32, 4, PLAIN, word);
            operands(2, value << 32, ~0ull << 32);
        } else {
            start(MASKED_COMPARE_SWAP_64, 5, PLAIN, word);
            operands(2, value, 0);
            operands(3, ~0ull, 0);
            ++index;
        }
        data(bytes == 4 ? 3 : 0, answer, bytes);
        ++index;
    }

  private:
    static constexpr u32 INLINE = 1u << 31;

    SYMHEAP_INLINE void segment(u32 at, u32 first, u32 second, u32 third, u32 fourth) {
        Vector whole;
        whole.words[0] = big_endian(first);
        whole.words[1] = big_endian(second);
        whole.words[2] = big_endian(third);
        whole.words[3] = big_endian(fourth);
        ring[index & mask].segments[at] = whole;
    }

    SYMHEAP_INLINE void control(Opcode opcode, u32 segments, Flags flags) {
        segment(0, opcode | u32(u16(index)) << 8, queue_pair << 8 | segments, flags, 0);
    }

    SYMHEAP_INLINE void start(Opcode opcode, u32 segments, Flags flags, Keyed remote) {
        control(opcode, segments, flags);
        segment(1, u32(remote.address >> 32), u32(remote.address), remote.key, 0);
    }

    SYMHEAP_INLINE void operands(u32 at, u64 first, u64 second) {
        segment(at, u32(first >> 32), u32(first), u32(second >> 32), u32(second));
    }

    SYMHEAP_INLINE void data(u32 at, Keyed local, u32 bytes) {
        segment(at, bytes, local.key, u32(local.address >> 32), u32(local.address));
    }

    Work *ring;
    u32 mask;
    u32 queue_pair;
    u32 index;
};

} // namespace mlx5
} // namespace detail
} // namespace symheap

#endif
