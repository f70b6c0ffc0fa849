// One step's part of A or B in shared memory, and how a thread reads its share from global memory.
#ifndef SYMHEAP_MATMUL_PANEL_H
#define SYMHEAP_MATMUL_PANEL_H

#include "matmul/widen.h"

namespace symheap::matmul {

// A tile's rows of A, or its columns of B, from their first element along K.
struct Operand {
    u64 address;
    u64 pitch;  // bytes from one stored row to the next
    u32 extent; // how many of the tile's rows or columns exist
    bool is_e5m2;
};

// A run along K that lies in one place.
struct Segment {
    Operand a;
    Operand b;
    u32 depth;
    bool is_transposed; // B is stored n × k
};

// Lines of 16-byte chunks, in the orientation they are stored in. Each line permutes its chunks, so
// that one chunk of eight successive lines covers all banks.
template <u32 EXTENT, bool LINES_ALONG_K> struct Panel {
    static constexpr bool ALONG_K = LINES_ALONG_K;
    static constexpr u32 LINES = ALONG_K ? EXTENT : DEPTH;
    static constexpr u32 CHUNKS = (ALONG_K ? DEPTH : EXTENT) / HELD_PER_CHUNK;
    static constexpr u32 BYTES = LINES * CHUNKS * CHUNK;

    // A thread copies the same chunk of every `LINE_STEP`th line.
    static constexpr u32 LINE_STEP = THREADS / CHUNKS;
    static constexpr u32 COPIES = LINES / LINE_STEP;
    static_assert(LINE_STEP % 8 == 0 && COPIES * LINE_STEP == LINES, "threads must tile the panel");

    SYMHEAP_INLINE static u32 offset(u32 line, u32 chunk) {
        const u32 twist = CHUNKS >= 8 ? line % 8 : line % 8 * CHUNKS / 8;
        return (line * CHUNKS + (chunk ^ twist)) * CHUNK;
    }

    // The offset some `lines` (a multiple of 8) and `chunks` (bits that were clear) further on.
    // With constants for both, one register serves a whole unrolled loop.
    SYMHEAP_INLINE static u32 moved(u32 offset, u32 lines, u32 chunks) {
        return (offset ^ chunks * CHUNK) + lines * CHUNKS * CHUNK;
    }
};

using PanelA = Panel<ROWS, true>;
template <bool TRANSPOSED> using PanelB = Panel<COLS, TRANSPOSED>;

constexpr u32 STAGE_BYTES = PanelA::BYTES + PanelB<true>::BYTES;

// Whether whole, aligned chunks cover the operand, but for the end of K.
template <class P> SYMHEAP_INLINE bool is_regular(const Operand &operand) {
    return (operand.address | operand.pitch) % sizeof(Fetched) == 0 && operand.pitch >> 32 == 0 &&
           (P::ALONG_K || operand.extent % HELD_PER_CHUNK == 0);
}

// A thread's chunks of a regular operand, step after step. Rows and columns that do not exist are
// left out: whatever stands in for them reaches only sums that are never stored.
template <class P> class Cursor {
  public:
    SYMHEAP_INLINE Cursor(const Operand &operand, u32 thread) : pitch_(u32(operand.pitch)) {
        const u32 line = thread / P::CHUNKS;
        const u32 chunk = thread % P::CHUNKS;
        address_ = operand.address + u64(line) * pitch_ + chunk * sizeof(Fetched);
        offset_ = P::offset(line, chunk);
        lines_ = P::ALONG_K ? int(operand.extent) - int(line)
                            : (chunk * HELD_PER_CHUNK < operand.extent ? int(P::LINES) : 0);
    }

    SYMHEAP_INLINE bool has(u32 copy) const {
        return int(P::ALONG_K ? copy * P::LINE_STEP : 0) < lines_;
    }
    SYMHEAP_INLINE u64 address(u32 copy) const {
        return address_ + u64(copy * P::LINE_STEP) * pitch_;
    }
    SYMHEAP_INLINE u32 offset(u32 copy) const { return offset_ + copy * THREADS * CHUNK; }

    // To the next step, whose stage is `distance` bytes further on.
    SYMHEAP_INLINE void advance(int distance) {
        address_ += P::ALONG_K ? DEPTH * sizeof(Element) : u64(DEPTH) * pitch_;
        offset_ += distance;
    }

  private:
    u64 address_;
    u32 pitch_;
    u32 offset_;
    int lines_;
};

// Fills a panel at any alignment, with zeros past the end of K. `Feed` moves the whole chunks.
template <class P, class Feed>
SYMHEAP_INLINE void fill_panel(char *panel, const Operand &operand, u32 step, u32 depth) {
    const u32 left = depth - step * DEPTH;
    const u32 lines = P::ALONG_K ? operand.extent : left;
    const u32 width = P::ALONG_K ? left : operand.extent;
    const u32 thread = this_thread();
    const u32 chunk = thread % P::CHUNKS;
    const u32 first = chunk * HELD_PER_CHUNK;
    if (!P::ALONG_K && first >= width) {
        return;
    }
    const u64 origin = operand.address + first * sizeof(Element) +
                       u64(step * DEPTH) * (P::ALONG_K ? sizeof(Element) : operand.pitch);
#pragma unroll 1
    for (u32 line = thread / P::CHUNKS; line < (P::ALONG_K ? lines : P::LINES);
         line += P::LINE_STEP) {
        const u64 from = origin + line * operand.pitch;
        const u32 count = line < lines && first < width ? width - first : 0;
        char *const to = panel + P::offset(line, chunk);
        const bool is_whole = count >= HELD_PER_CHUNK && from % sizeof(Fetched) == 0;
        if (is_whole && !IS_FP8) {
            Feed::copy(to, from);
            continue;
        }
        Fetched fetched = {};
        if (is_whole) {
            fetched = read<Fetched>(from);
        } else {
#pragma unroll
            for (u32 i = 0; i < HELD_PER_CHUNK; ++i) {
                const u32 byte = i * sizeof(Element);
                if (i < count) {
                    fetched.at[byte / 4] |= u32(read<Element>(from + byte)) << byte % 4 * 8;
                }
            }
        }
        *reinterpret_cast<Chunk *>(to) = widen_chunk(fetched, operand.is_e5m2);
    }
}

// What both kinds of feed know of a segment.
template <bool TRANSPOSED> struct Source {
    using B = PanelB<TRANSPOSED>;

    const Segment &segment;
    Cursor<PanelA> a;
    Cursor<B> b;
    u32 steps;
    u32 regular_steps; // the cursors serve this many; `fill` does the rest

    SYMHEAP_INLINE Source(const Segment &of, u32 thread)
        : segment(of), a(of.a, thread), b(of.b, thread), steps(parts(of.depth, DEPTH)),
          regular_steps(is_regular<PanelA>(of.a) && is_regular<B>(of.b) ? of.depth / DEPTH : 0) {}

    template <class Feed> SYMHEAP_INLINE void fill(char *stage, u32 step) const {
        fill_panel<PanelA, Feed>(stage, segment.a, step, segment.depth);
        fill_panel<B, Feed>(stage + PanelA::BYTES, segment.b, step, segment.depth);
    }
};

} // namespace symheap::matmul

#endif
