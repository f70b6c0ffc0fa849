// The vendor's bf16 product, alone or next to a collective, for nccl.cpp.
#ifndef GPU_MATMUL_H
#define GPU_MATMUL_H

#include <cmath>

#include "gpu.h"

enum { CANDIDATES = 8, SAMPLES = 256 };
static const uint64_t WORKSPACE_BYTES = uint64_t{128} << 20;

using Bf16 = uint16_t;

static Bf16 to_bf16(float exact) {
    uint32_t bits;
    memcpy(&bits, &exact, sizeof bits);
    return bits >> 16;
}

static float from_bf16(Bf16 value) {
    const uint32_t bits = uint32_t{value} << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

// Element `i` of matrix number `matrix`: an integer from -2 to 2.
static float factor(int matrix, size_t i) {
    const uint64_t mixed = (i + 1) * 0x9e3779b97f4a7c15 + matrix * 0xd1b54a32d192ed03;
    return (float)(((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 40) % 5) - 2;
}

// Row-major c = a × b, by the fastest of the algorithms that the library proposes.
class Product {
public:
    Product(size_t m, size_t n, size_t k, const Bf16 *a, const Bf16 *b, Bf16 *c)
        : a_(a), b_(b), c_(c) {
        CHECK(LT(Create)(&handle_));
        CHECK(LT(MatmulDescCreate)(&operation_, COMPUTE_F32, TYPE_F32));
        CHECK(LT(MatrixLayoutCreate)(&a_layout_, TYPE_BF16, k, m, k));
        CHECK(LT(MatrixLayoutCreate)(&b_layout_, TYPE_BF16, n, k, n));
        CHECK(LT(MatrixLayoutCreate)(&c_layout_, TYPE_BF16, n, m, n));
        choose_algorithm();
    }

    ~Product() {
        for (auto layout : {a_layout_, b_layout_, c_layout_}) LT(MatrixLayoutDestroy)(layout);
        LT(MatmulDescDestroy)(operation_);
        LT(Destroy)(handle_);
    }

    // The library is column-major, so it is asked for the transpose, b's times a's.
    void operator()() const {
        const float one = 1, zero = 0;
        CHECK(LT(Matmul)(handle_, operation_, &one, b_, b_layout_, a_, a_layout_, &zero, c_,
                         c_layout_, c_, c_layout_, &algorithm_, workspace_, WORKSPACE_BYTES,
                         stream));
    }

private:
    void choose_algorithm() {
        LT(MatmulPreference_t) preference;
        CHECK(LT(MatmulPreferenceCreate)(&preference));
        CHECK(LT(MatmulPreferenceSetAttribute)(preference,
                                               LT_CONSTANT(MATMUL_PREF_MAX_WORKSPACE_BYTES),
                                               &WORKSPACE_BYTES, sizeof WORKSPACE_BYTES));
        LT(MatmulHeuristicResult_t) proposed[CANDIDATES];
        int found = 0;
        CHECK(LT(MatmulAlgoGetHeuristic)(handle_, operation_, b_layout_, a_layout_, c_layout_,
                                         c_layout_, preference, CANDIDATES, proposed, &found));
        LT(MatmulPreferenceDestroy)(preference);
        if (found == 0) fail("the BLAS has no algorithm for this shape", "matmul", 0);
        // Ranks measure together, so each tries as many as the one that was offered most.
        std::vector<double> times((size_t)max_over_ranks(found));
        for (size_t i = 0; i < times.size(); i++) {
            algorithm_ = proposed[i % found].algo;
            times[i] = measure_on_stream(std::cref(*this));
        }
        const auto fastest = std::min_element(times.begin(), times.end()) - times.begin();
        algorithm_ = proposed[fastest % found].algo;
    }

    const Bf16 *a_, *b_;
    Bf16 *c_;
    Buffer<char> workspace_{Scope::local, WORKSPACE_BYTES};
    LT(Handle_t) handle_;
    LT(MatmulDesc_t) operation_;
    LT(MatrixLayout_t) a_layout_, b_layout_, c_layout_;
    LT(MatmulAlgo_t) algorithm_;
};

static void run_matmul(const char *op, const char *shape) {
    size_t m, n, k;
    if (sscanf(shape, "%zux%zux%zu", &m, &n, &k) != 3) fail("bad shape", op, 0);
    if (m % ranks) return;
    const bool gathers = is(op, "all-gather-matmul"), scatters = is(op, "matmul-reduce-scatter");
    if (gathers || scatters) connect_ranks(op);
    const size_t rows = m / ranks, first_row = rank * rows;
    const auto scope = [](bool is_shared) { return is_shared ? Scope::shared : Scope::local; };
    const auto a_of = [&](int owner, size_t i) { return factor(scatters ? 2 * owner : 0, i); };
    const auto b_of = [](int owner, size_t i) { return factor(2 * owner + 1, i); };

    const Buffer<Bf16> shard(scope(gathers), rows * k,
                             [&](size_t i) { return to_bf16(a_of(rank, first_row * k + i)); });
    const Buffer<Bf16> a(scope(gathers), m * k,
                         [&](size_t i) { return to_bf16(gathers ? 0 : a_of(rank, i)); });
    const Buffer<Bf16> b(Scope::local, k * n, [&](size_t i) { return to_bf16(b_of(rank, i)); });
    const Buffer<Bf16> c(scope(scatters), m * n), sum(scope(scatters), rows * n);
    const auto gather = [&] {
        CHECK(ncclAllGather(shard, a, rows * k, ncclBfloat16, comm, stream));
    };
    // The candidates are timed on real values, since zeros draw less power.
    if (gathers) gather();
    const Product multiply(m, n, k, a, b, c);
    const double us = measure_on_stream([&] {
        if (gathers) gather();
        multiply();
        if (scatters) {
            CHECK(ncclReduceScatter(c, sum, rows * n, ncclBfloat16, ncclSum, comm, stream));
        }
    });

    const auto result = (scatters ? sum : c).read();
    for (size_t sample = 1; sample <= SAMPLES; sample++) {
        const size_t index = sample * 2654435761 % result.size();
        const size_t row = index / n + (scatters ? first_row : 0), column = index % n;
        float expected = 0, magnitude = 0;
        for (int owner = 0; owner < ranks; owner++) {
            if (!scatters && owner != rank) continue;
            float term = 0;
            for (size_t l = 0; l < k; l++) {
                term += a_of(owner, row * k + l) * b_of(owner, l * n + column);
            }
            expected += term;
            magnitude += std::fabs(term);
        }
        // Each partial sum, along k or over ranks, may be rounded to the 8 bits of bf16.
        const float tolerance = (magnitude + 8 * std::sqrt((float)k)) * ranks / 256;
        if (!(std::fabs(from_bf16(result[index]) - expected) <= tolerance)) {
            fail("wrong result", op, m * n * sizeof(Bf16));
        }
    }
    if (rank != 0) return;
    printf("{\"op\":\"%s\",\"dtype\":\"bf16\",\"m\":%zu,\"n\":%zu,\"k\":%zu,\"time_us\":%.5f}\n",
           op, m, n, k, us);
    fflush(stdout);
}

#endif
