/* Expert dispatch and combine in bf16, by packing and MPI_Alltoallv. Included by mpi.c.
 *
 * A token goes once to each rank that has any of its experts, and is there copied into the group of
 * each. The experts' rows go back the same way, and the token's rank takes their weighted sum in
 * f32. The routing is that of `symheap bench` (../src/bench/routing.rs).
 */
#ifndef MPI_EXPERTS_H
#define MPI_EXPERTS_H

#include <mpi.h>

#include "bench.h"

typedef uint16_t bf16;

/* One direction of an Alltoallv, in rows. */
struct layout {
    int *counts, *offsets;
};

static struct {
    int tokens, hidden, top_k, experts;
    /* The bytes of a row, of the expert ids before a packed token, and of both. */
    size_t row, head, packed;
    MPI_Datatype row_type, packed_type;
    int *owners, first_expert, own_experts;
    int *ids;
    float *weights;
    bf16 *input, *grouped, *output;
    char *outbox, *inbox;
    struct layout tokens_out, tokens_in, rows_out, rows_in;
    int *cursors, *group_counts, *group_cursors;
    /* For each row received, in the order of its sender: its place in `grouped`. */
    int *places, n_places;
    /* For each slot of each token: the place of its row among those that its expert's rank returns. */
    int *returns;
} moe;

static inline float widen(bf16 value) {
    uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

/* To nearest even. No value here is NaN. */
static inline bf16 narrow(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bf16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline uint64_t noise(uint64_t stream, uint64_t index) {
    uint64_t bits = ((stream << 40) ^ index) + 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

/* Draws distinct experts, each as likely as any other. */
static void route(int from, int token, int *ids) {
    uint64_t draw = (uint64_t)token << 16;
    for (int n = 0; n < moe.top_k; draw++) {
        int id = (int)((noise((uint64_t)from, draw) >> 32) * (uint64_t)moe.experts >> 32), at = 0;
        while (at < n && ids[at] != id) at++;
        if (at == n) ids[n++] = id;
    }
}

static inline float token_value(int from, int token, int column) {
    return (float)(noise((uint64_t)from, (uint64_t)token * (uint64_t)moe.hidden + (uint64_t)column) % 63) - 31;
}

static inline bf16 *row_of(void *rows, int index) {
    return (bf16 *)((char *)rows + (size_t)index * moe.row);
}

/* Returns the sum of the counts. */
static int prefix_sums(const int *counts, int *offsets, int n) {
    int total = 0;
    for (int i = 0; i < n; i++) offsets[i] = total, total += counts[i];
    return total;
}

static inline int is_first_for_its_rank(const int *ids, int slot) {
    for (int earlier = 0; earlier < slot; earlier++)
        if (moe.owners[ids[earlier]] == moe.owners[ids[slot]]) return 0;
    return 1;
}

static void pack_tokens(void) {
    memset(moe.tokens_out.counts, 0, (size_t)ranks * sizeof(int));
    memset(moe.rows_in.counts, 0, (size_t)ranks * sizeof(int));
    for (int i = 0; i < moe.tokens * moe.top_k; i++) {
        int slot = i % moe.top_k, to = moe.owners[moe.ids[i]];
        moe.tokens_out.counts[to] += is_first_for_its_rank(moe.ids + i - slot, slot);
        moe.returns[i] = moe.rows_in.counts[to]++;
    }
    prefix_sums(moe.rows_in.counts, moe.rows_in.offsets, ranks);
    prefix_sums(moe.tokens_out.counts, moe.tokens_out.offsets, ranks);
    prefix_sums(moe.tokens_out.counts, moe.cursors, ranks);
    for (int token = 0; token < moe.tokens; token++) {
        const int *ids = moe.ids + token * moe.top_k;
        for (int slot = 0; slot < moe.top_k; slot++) {
            if (!is_first_for_its_rank(ids, slot)) continue;
            char *packed = moe.outbox + (size_t)moe.cursors[moe.owners[ids[slot]]]++ * moe.packed;
            memcpy(packed, ids, (size_t)moe.top_k * sizeof *ids);
            memcpy(packed + moe.head, row_of(moe.input, token), moe.row);
        }
    }
}

static void group_by_expert(int received) {
    memset(moe.group_counts, 0, (size_t)moe.own_experts * sizeof(int));
    for (int i = 0; i < received; i++) {
        const int *ids = (const int *)(moe.inbox + (size_t)i * moe.packed);
        for (int slot = 0; slot < moe.top_k; slot++)
            if (moe.owners[ids[slot]] == rank) moe.group_counts[ids[slot] - moe.first_expert]++;
    }
    prefix_sums(moe.group_counts, moe.group_cursors, moe.own_experts);
    moe.n_places = 0;
    const char *packed = moe.inbox;
    for (int from = 0; from < ranks; from++) {
        moe.rows_out.offsets[from] = moe.n_places;
        for (int i = 0; i < moe.tokens_in.counts[from]; i++, packed += moe.packed) {
            const int *ids = (const int *)packed;
            for (int slot = 0; slot < moe.top_k; slot++) {
                if (moe.owners[ids[slot]] != rank) continue;
                int place = moe.group_cursors[ids[slot] - moe.first_expert]++;
                moe.places[moe.n_places++] = place;
                memcpy(row_of(moe.grouped, place), packed + moe.head, moe.row);
            }
        }
        moe.rows_out.counts[from] = moe.n_places - moe.rows_out.offsets[from];
    }
}

static void exchange(struct layout out, struct layout in, MPI_Datatype type) {
    MPI_Alltoallv(moe.outbox, out.counts, out.offsets, type, moe.inbox, in.counts, in.offsets, type,
                  MPI_COMM_WORLD);
}

static void dispatch(void) {
    pack_tokens();
    MPI_Alltoall(moe.tokens_out.counts, 1, MPI_INT, moe.tokens_in.counts, 1, MPI_INT, MPI_COMM_WORLD);
    int received = prefix_sums(moe.tokens_in.counts, moe.tokens_in.offsets, ranks);
    exchange(moe.tokens_out, moe.tokens_in, moe.packed_type);
    group_by_expert(received);
}

/* A stretch of columns at a time, so that the sums stay in registers. */
static void weighted_sum(const bf16 *const *rows, const float *weights, bf16 *restrict out) {
    enum { STRETCH = 64 };
    int first = 0;
    for (; first + STRETCH <= moe.hidden; first += STRETCH) {
        float sums[STRETCH] = {0};
        for (int slot = 0; slot < moe.top_k; slot++) {
            const bf16 *row = rows[slot] + first;
            for (int i = 0; i < STRETCH; i++) sums[i] += weights[slot] * widen(row[i]);
        }
        for (int i = 0; i < STRETCH; i++) out[first + i] = narrow(sums[i]);
    }
    for (; first < moe.hidden; first++) {
        float sum = 0;
        for (int slot = 0; slot < moe.top_k; slot++) sum += weights[slot] * widen(rows[slot][first]);
        out[first] = narrow(sum);
    }
}

static void combine(void) {
    for (int i = 0; i < moe.n_places; i++)
        memcpy(row_of(moe.outbox, i), row_of(moe.grouped, moe.places[i]), moe.row);
    exchange(moe.rows_out, moe.rows_in, moe.row_type);
    const bf16 *rows[moe.top_k];
    for (int token = 0; token < moe.tokens; token++) {
        int first = token * moe.top_k;
        for (int slot = 0; slot < moe.top_k; slot++) {
            int from = moe.owners[moe.ids[first + slot]];
            rows[slot] = row_of(moe.inbox, moe.rows_in.offsets[from] + moe.returns[first + slot]);
        }
        weighted_sum(rows, moe.weights + first, row_of(moe.output, token));
    }
}

static void dispatch_combine(long calls) {
    while (calls--) dispatch(), combine();
}

/* Between the two calls each expert adds its id modulo 16, so that a row in a wrong group shows. */
static void check_experts(const char *op) {
    dispatch();
    for (int expert = 0, place = 0; expert < moe.own_experts; expert++) {
        for (int i = 0; i < moe.group_counts[expert]; i++) {
            bf16 *row = row_of(moe.grouped, place++);
            for (int column = 0; column < moe.hidden; column++)
                row[column] = narrow(widen(row[column]) + (float)((moe.first_expert + expert) % 16));
        }
    }
    combine();
    for (int token = 0; token < moe.tokens; token++) {
        for (int column = 0; column < moe.hidden; column++) {
            float value = token_value(rank, token, column), sum = 0;
            for (int i = token * moe.top_k; i < (token + 1) * moe.top_k; i++)
                sum += moe.weights[i] * (value + (float)(moe.ids[i] % 16));
            if (widen(row_of(moe.output, token)[column]) != widen(narrow(sum)))
                fail("wrong result", op, 0);
        }
    }
}

static int *integers(size_t count) { return huge_alloc((count + 1) * sizeof(int)); }

static struct layout new_layout(void) {
    return (struct layout){integers((size_t)ranks), integers((size_t)ranks)};
}

static MPI_Datatype bytes_type(size_t bytes) {
    MPI_Datatype type;
    MPI_Type_contiguous((int)bytes, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Experts are shared out evenly, lower ranks first. */
static void place_experts(void) {
    moe.owners = integers((size_t)moe.experts);
    for (int r = 0, first = 0; r < ranks; r++) {
        int owned = moe.experts / ranks + (r < moe.experts % ranks);
        if (r == rank) moe.first_expert = first, moe.own_experts = owned;
        while (owned--) moe.owners[first++] = r;
    }
}

/* BENCH_EXPERTS is "TOKENS,HIDDEN,TOP_K,EXPERTS". `allocate` gives the buffers that MPI sees. */
static void run_experts(const char *op, void *(*allocate)(size_t bytes)) {
    const char *shape = getenv("BENCH_EXPERTS");
    if (!shape || sscanf(shape, "%d,%d,%d,%d", &moe.tokens, &moe.hidden, &moe.top_k, &moe.experts) != 4 ||
        moe.top_k > moe.experts)
        fail("bad BENCH_EXPERTS", op, 0);
    place_experts();
    size_t tokens = (size_t)moe.tokens, slots = tokens * (size_t)moe.top_k;
    moe.row = (size_t)moe.hidden * sizeof(bf16);
    moe.head = ((size_t)moe.top_k * sizeof(int) + 63) / 64 * 64;
    moe.packed = moe.head + (moe.row + 63) / 64 * 64;
    moe.row_type = bytes_type(moe.row);
    moe.packed_type = bytes_type(moe.packed);

    /* Room for any routing: every slot of every rank may name an expert of this one. */
    size_t most_rows = (size_t)ranks * slots;
    moe.outbox = allocate(most_rows * moe.packed);
    moe.inbox = allocate(most_rows * moe.packed);
    moe.grouped = huge_alloc(most_rows * moe.row);
    moe.input = huge_alloc(tokens * moe.row);
    moe.output = huge_alloc(tokens * moe.row);
    moe.weights = huge_alloc(slots * sizeof(float));
    moe.ids = integers(slots), moe.returns = integers(slots), moe.places = integers(most_rows);
    moe.tokens_out = new_layout(), moe.tokens_in = new_layout();
    moe.rows_out = new_layout(), moe.rows_in = new_layout();
    moe.cursors = integers((size_t)ranks);
    moe.group_counts = integers((size_t)moe.own_experts);
    moe.group_cursors = integers((size_t)moe.own_experts);
    for (int token = 0; token < moe.tokens; token++) {
        route(rank, token, moe.ids + token * moe.top_k);
        for (int column = 0; column < moe.hidden; column++)
            row_of(moe.input, token)[column] = narrow(token_value(rank, token, column));
    }
    for (size_t i = 0; i < slots; i++) moe.weights[i] = (float)(1 + i % 7) / 8;

    double us = measure(dispatch_combine);
    check_experts(op);
    if (rank != 0) return;
    printf("{\"op\":\"%s\",\"dtype\":\"bf16\",\"bytes\":%zu,\"tokens\":%d,\"hidden\":%d,\"top_k\":%d,"
           "\"experts\":%d,\"time_us\":%.1f}\n",
           op, slots * moe.row, moe.tokens, moe.hidden, moe.top_k, moe.experts, us);
    fflush(stdout);
}

#endif
