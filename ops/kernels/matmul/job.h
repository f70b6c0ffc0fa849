// The kernels' parameters. ops/src/device/fused/parameters.rs has the same structs.
#ifndef SYMHEAP_MATMUL_JOB_H
#define SYMHEAP_MATMUL_JOB_H

#include "matmul/shape.h"

namespace symheap::matmul {

constexpr u32 MOST_PRODUCTS = SYMHEAP_MOST_PRODUCTS;

struct Matrix {
    u64 address;
    u64 pitch; // bytes from one row to the next

    SYMHEAP_INLINE u64 at(u64 row, u64 col) const {
        return address + row * pitch + col * sizeof(Element);
    }
    SYMHEAP_INLINE Matrix from(u64 row, u64 col) const { return {at(row, col), pitch}; }
};

enum class Activation : u8 { NONE, GELU, GELU_TANH, SILU };

// The type of the outputs and biases. Only with FP8 can it differ from that of the operands.
enum class Output : u8 { F32, F16, BF16 };

struct Product {
    Matrix weights;
    Matrix output;
    u64 bias;   // or 0
    u64 scales; // of FP8 weights, or 0
    u32 cols;
    bool is_transposed;
    Activation activation;
    bool has_scale_per_col;
    bool is_e5m2;
};

// Some rows of one matrix, to be copied to another. On a side with gaps, `gap` rows follow each
// `run` of them.
struct RowCopy {
    Matrix from;
    Matrix to;
    u32 first_row;
    u32 rows;
    u32 cols;
    u32 run;
    u32 gap;
    u16 has_gaps_from;
    u16 has_gaps_to;
};

// A rectangle of a rank's shard, which has that many of them `across`.
struct Patch {
    u32 first_row;
    u32 rows;
    u32 first_col;
    u32 cols;
    u32 across;
};

struct Board;
struct Depot;

// How shards or partials pass in a team with far members.
struct LinkJob {
    u64 first_slot; // its offset in far memory
    u64 slot_bytes;
    u32 strip_rows; // share a flag, on all members
    u32 rounds;     // the strips of the longest shard
    u32 sends;      // the strips of ours that this launch sends
    // The rounds that it collects.
    u32 first_round;
    u32 end_round;
    u32 first_flag;
};

// The shards are those of A in an all-gather-matmul. Otherwise they are those of C, whose columns
// are then counted in `Element`s.
struct Job {
    Board *board;
    Depot *depot;
    Matrix input;
    Matrix buffer;       // for all shards, in the workspace
    Matrix partials;     // at the start of the workspace
    Matrix offer;        // where to copy the input for peers to read, if anywhere
    Matrix gathered;     // where the caller wants all shards, if anywhere
    u64 scales;          // of FP8 input, or 0
    u64 announcement[2]; // the heap offset and the pitch of what peers may reach
    LinkJob link;
    LinkJob partials_link;
    Product products[MOST_PRODUCTS];
    u32 tile_cols; // of all products together
    u32 rows;      // of all shards, over all batches
    u32 cols;      // of all shards
    u32 depth;     // the columns of A
    Output output;
    u8 output_elements; // the `Element`s that an output is as long as
    bool has_scale_per_row;
    bool is_e5m2;
    u32 batches;
    u32 is_by_rows;
    u32 is_staged;
    u32 is_last; // more products than one launch takes need several
    u32 fetchers;
    u32 strip_rows; // copied in one go
    u32 band_rows;  // share a flag; a multiple of a tile's rows
    u32 rounds;     // of fetching from all peers at once, or 0
    u32 group_rows; // of tiles, which are taken down these and then across
    u32 me;
    u32 size;
    u32 near; // the members that this GPU maps, with itself
    u32 starts[MOST_MEMBERS + 1]; // of each member's shard, then their end
    u8 order[MOST_MEMBERS];       // the near members from this one on, then the far ones

    SYMHEAP_INLINE bool has_far() const { return near < size; }

    SYMHEAP_INLINE u32 in_elements(u32 outputs) const {
        return IS_FP8 ? outputs * output_elements : outputs;
    }

    SYMHEAP_INLINE u32 length(u32 member) const { return starts[member + 1] - starts[member]; }

    SYMHEAP_INLINE u32 after_me(u32 turn) const {
        return me + turn < size ? me + turn : me + turn - size;
    }

    // The member whose shard has `index`.
    SYMHEAP_INLINE u32 owner(u32 index) const {
        u32 low = 0;
        for (u32 high = size; high - low > 1;) {
            const u32 middle = (low + high) / 2;
            (starts[middle] <= index ? low : high) = middle;
        }
        return low;
    }
};

static_assert(sizeof(Job) == SYMHEAP_JOB_BYTES, "the host lays the job out differently");

} // namespace symheap::matmul

#endif
