// One block multiplies one tile: the main loop, and the way out through shared memory.
#ifndef SYMHEAP_MATMUL_TILE_H
#define SYMHEAP_MATMUL_TILE_H

#include "matmul/job.h"
#include "matmul/output.h"
#include "matmul/panel.h"

#if SYMHEAP_STAGES > 1
#include "matmul/async_feed.h"
#else
#include "matmul/register_feed.h"
#endif

#if SYMHEAP_MMA
#include "matmul/mma.h"
#elif SYMHEAP_MFMA
#include "matmul/mfma.h"
#else
#include "matmul/portable.h"
#endif

extern __shared__ symheap::matmul::Chunk tile_memory[];

namespace symheap::matmul {

static_assert(STAGES * STAGE_BYTES <= SYMHEAP_SHARED_BYTES, "the stages must fit");
static_assert(BANDS * 16 * sizeof(Line) <= SYMHEAP_SHARED_BYTES, "a pass of sums must fit");

// The tile that a block has in hand. It is in shared memory, to leave the registers to the sums.
struct Tile {
    Segment segment;
    u64 destinations[ROWS];
    float scales[IS_FP8 ? ROWS : 1];
    u32 first_row;
    u32 first_col;
    u32 product;
    u32 member;
    u32 turn; // the segments so far
};

// Sets the product and the columns of the tile that comes `index`th, and returns which of the
// `tile_rows` rows of tiles it is in. Past the last tile, returns `tile_rows`.
SYMHEAP_INLINE u32 place_tile(Tile &tile, const Job &job, u32 index, u32 tile_rows) {
    if (u64(tile_rows) * job.tile_cols <= index) {
        return tile_rows;
    }
    const u32 group = index / job.group_rows / job.tile_cols;
    const u32 within = index - group * job.group_rows * job.tile_cols;
    const u32 height = least(job.group_rows, tile_rows - group * job.group_rows);
    u32 col = within / height;
    u32 at = 0;
    for (; col >= parts(job.products[at].cols, COLS); ++at) {
        col -= parts(job.products[at].cols, COLS);
    }
    const Product &product = job.products[at];
    tile.product = at;
    tile.turn = 0;
    tile.first_col = col * COLS;
    tile.segment.b.extent = least(COLS, product.cols - tile.first_col);
    tile.segment.b.pitch = product.weights.pitch;
    tile.segment.is_transposed = product.is_transposed;
    tile.segment.a.is_e5m2 = job.is_e5m2;
    tile.segment.b.is_e5m2 = product.is_e5m2;
    return group * job.group_rows + within % height;
}

// Points the tile at `depth` columns of A from `row` on, and at the rows of B from `first_k` on.
SYMHEAP_INLINE void aim(Tile &tile, const Job &job, Matrix a, u32 row, u32 first_k, u32 depth) {
    const Matrix weights = job.products[tile.product].weights;
    Segment &segment = tile.segment;
    segment.a.address = a.at(row, 0);
    segment.a.pitch = a.pitch;
    segment.b.address = segment.is_transposed ? weights.at(tile.first_col, first_k)
                                              : weights.at(first_k, tile.first_col);
    segment.depth = depth;
}

// Where registers allow, a slice's operands are read while the slice before it is multiplied.
template <bool TRANSPOSED> SYMHEAP_INLINE void add_segment(Sums &sums, const Segment &segment) {
    const u32 thread = this_thread();
    // The branch would cost a large tile more than it saves.
    const bool is_busy = ROWS > 64 || (Sums::first_row(thread) < segment.a.extent &&
                                       Sums::first_col(thread) < segment.b.extent);
    Feed<TRANSPOSED, Sums::SLICES> feed(segment, reinterpret_cast<char *>(tile_memory), thread);
    Sums::Slice slices[2] = {};
    static_assert(Sums::SLICES % 2 == 0, "a step must end in the slice that it began in");
    if (is_busy) {
        Sums::load<TRANSPOSED>(slices[0], feed.stage(), 0, thread);
    }
#pragma unroll 1
    for (u32 left = feed.steps(); left > 0; --left) {
        feed.begin_step();
#pragma unroll
        for (u32 slice = 0; slice < Sums::SLICES; ++slice) {
            const u32 next = (slice + 1) % Sums::SLICES;
            if (next == 0) {
                feed.turn();
            }
            if (is_busy && !Sums::READS_AHEAD) {
                sums.add(slices[slice % 2]);
            }
            if (is_busy) {
                Sums::load<TRANSPOSED>(slices[next % 2], feed.stage(), next, thread);
            }
            feed.issue(slice);
            if (is_busy && Sums::READS_AHEAD) {
                sums.add(slices[slice % 2]);
            }
        }
    }
    feed.finish();
}

// Adds up the segments that `find_next` sets, until it returns false.
template <class FindNext>
SYMHEAP_INLINE void accumulate(Sums &sums, const Segment &segment, FindNext find_next) {
    if (segment.is_transposed) {
        while (find_next()) {
            add_segment<true>(sums, segment);
        }
    } else {
        while (find_next()) {
            add_segment<false>(sums, segment);
        }
    }
}

SYMHEAP_INLINE float read_scale(u64 scales, bool has_one_each, u32 index) {
    return scales == 0 ? 1.0f : read<float>(scales + u64(has_one_each ? index : 0) * sizeof(float));
}

// Says where a `row` of the tile goes, and which row of A it is of. The barriers in `store` come
// before that is read.
SYMHEAP_INLINE void direct_row(Tile &tile, const Job &job, u32 row, u32 row_of_a, u64 destination) {
    tile.destinations[row] = destination;
    if constexpr (IS_FP8) {
        tile.scales[row] = read_scale(job.scales, job.has_scale_per_row, row_of_a);
    }
}

// Scales the sums, makes outputs of them unless they are partials, and writes each row where the
// tile says. They pass through shared memory, so that a warp writes whole lines: the destination
// may be another GPU.
template <bool ARE_PARTIALS>
SYMHEAP_INLINE void store(const Sums &sums, const Tile &tile, const Job &job) {
    constexpr u32 WIDTH = ARE_PARTIALS ? CHUNK / sizeof(float) : PER_CELL;
    constexpr u32 ACROSS = COLS / WIDTH;
    static_assert(THREADS % ACROSS == 0, "a thread keeps its columns");
    Line *const lines = reinterpret_cast<Line *>(tile_memory);
    const u32 thread = this_thread();
    const u32 rows = tile.segment.a.extent;
    const u32 col = thread % ACROSS * WIDTH;
    const u32 count = col < tile.segment.b.extent ? tile.segment.b.extent - col : 0;
    const Product &product = job.products[tile.product];
    const Cell bias = read_bias(job, product, tile.first_col + col, ARE_PARTIALS ? 0 : count);
    Pack<float, WIDTH> scales = {};
#pragma unroll
    for (u32 i = 0; i < WIDTH; ++i) {
        if (IS_FP8 && i < count) {
            const u32 index = tile.first_col + col + i;
            scales.at[i] = read_scale(product.scales, product.has_scale_per_col, index);
        }
    }
#pragma unroll 1
    for (u32 pass = 0; pass < BAND_ROWS / 16 && 16 * pass < rows; ++pass) {
        // Registers can be indexed only by constants.
#pragma unroll
        for (u32 known = 0; known < BAND_ROWS / 16; ++known) {
            if (known == pass) {
                const u32 band = Sums::first_row(thread) / BAND_ROWS;
                sums.spill(known, lines + 16 * band, thread, tile.segment.is_transposed);
            }
        }
        sync_block();
        for (u32 line = thread / ACROSS; line < 16 * BANDS; line += THREADS / ACROSS) {
            const u32 row = line / 16 * BAND_ROWS + 16 * pass + line % 16;
            if (row >= rows || count == 0) {
                continue;
            }
            auto values = view<Pack<float, WIDTH>>(&lines[line].at[col]);
            if constexpr (IS_FP8) {
                const float unit = shortfall(job.is_e5m2) * shortfall(product.is_e5m2);
#pragma unroll
                for (u32 i = 0; i < WIDTH; ++i) {
                    values.at[i] = values.at[i] * unit * tile.scales[row] * scales.at[i];
                }
            }
            if constexpr (ARE_PARTIALS) {
                write_first(tile.destinations[row] + col * sizeof(float), values, count);
            } else {
                const u64 to = tile.destinations[row] + job.in_elements(col) * sizeof(Element);
                finish(job, product, to, values, bias, count);
            }
        }
        sync_block();
    }
}

} // namespace symheap::matmul

#endif
