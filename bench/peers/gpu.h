// Ranks, timing and memory on either vendor's GPUs, for nccl.cpp.
#ifndef GPU_H
#define GPU_H

#include <pthread.h>

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "bench.h"

#ifdef __HIP_PLATFORM_AMD__

#include <hip/hip_runtime_api.h>
#include <hipblaslt/hipblaslt.h>
#include <rccl/rccl.h>
#define GPU(name) hip##name
#define LT(name) hipblasLt##name
#define LT_CONSTANT(name) HIPBLASLT_##name
#define COMPUTE_F32 HIPBLAS_COMPUTE_32F
#define TYPE_F32 HIP_R_32F
#define TYPE_BF16 HIP_R_16BF

#else

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <nccl.h>
#define GPU(name) cuda##name
#define LT(name) cublasLt##name
#define LT_CONSTANT(name) CUBLASLT_##name
#define COMPUTE_F32 CUBLAS_COMPUTE_32F
#define TYPE_F32 CUDA_R_32F
#define TYPE_BF16 CUDA_R_16BF

#endif

enum { MAX_RANKS = 64 };

static struct Shared {
    pthread_barrier_t barrier;
    double values[MAX_RANKS];
    ncclUniqueId id;
} *shared;

static int gpus;
static GPU(Stream_t) stream;
static ncclComm_t comm;

static std::string explain(GPU(Error_t) error) { return GPU(GetErrorString)(error); }
static std::string explain(ncclResult_t error) { return ncclGetErrorString(error); }
static std::string explain(int status) { return "status " + std::to_string(status); }

#define CHECK(call) \
    if (auto status = (call)) fail(explain(status).c_str(), #call, 0)

static void sync_ranks(void) { pthread_barrier_wait(&shared->barrier); }

static double max_over_ranks(double value) {
    shared->values[rank] = value;
    sync_ranks();
    value = *std::max_element(shared->values, shared->values + ranks);
    sync_ranks();
    return value;
}

// A batch enqueues all its calls and then waits for the stream once.
static double measure_on_stream(const std::function<void()> &call) {
    static const std::function<void()> *current;
    current = &call;
    return measure([](long calls) {
        while (calls--) (*current)();
        CHECK(GPU(StreamSynchronize)(stream));
    });
}

// Only for the operations that need it, since it refuses ranks that share a GPU.
static void connect_ranks(const char *op) {
    if (comm) return;
    if (gpus < ranks) fail("this needs a GPU for each rank; lower --ranks", op, 0);
    if (rank == 0) CHECK(ncclGetUniqueId(&shared->id));
    sync_ranks();
    CHECK(ncclCommInitRank(&comm, ranks, shared->id, rank));
}

enum class Scope { local, shared };

// Zeroed device memory. With BENCH_SYMMETRIC, all ranks register a shared one as a window.
template <class T> class Buffer {
public:
    Buffer([[maybe_unused]] Scope scope, size_t count) : count_(count) {
        const size_t bytes = (count * sizeof(T) + 4095) / 4096 * 4096;
#ifdef NCCL_WIN_COLL_SYMMETRIC
        if (scope == Scope::shared && getenv("BENCH_SYMMETRIC")) {
            CHECK(ncclMemAlloc(&data_, bytes));
            CHECK(ncclCommWindowRegister(comm, data_, bytes, &window_, NCCL_WIN_COLL_SYMMETRIC));
            is_symmetric_ = true;
        }
#endif
        if (!data_) CHECK(GPU(Malloc)(&data_, bytes));
        CHECK(GPU(Memset)(data_, 0, bytes));
        CHECK(GPU(DeviceSynchronize)());
    }

    Buffer(Scope scope, size_t count, const std::function<T(size_t)> &element)
        : Buffer(scope, count) {
        std::vector<T> host(count);
        for (size_t i = 0; i < count; i++) host[i] = element(i);
        CHECK(GPU(Memcpy)(data_, host.data(), count * sizeof(T), GPU(MemcpyHostToDevice)));
        CHECK(GPU(DeviceSynchronize)());
    }

    Buffer(const Buffer &) = delete;

    ~Buffer() {
#ifdef NCCL_WIN_COLL_SYMMETRIC
        if (is_symmetric_) {
            CHECK(ncclCommWindowDeregister(comm, window_));
            CHECK(ncclMemFree(data_));
            return;
        }
#endif
        CHECK(GPU(Free)(data_));
    }

    operator T *() const { return static_cast<T *>(data_); }

    std::vector<T> read() const {
        std::vector<T> host(count_);
        CHECK(GPU(Memcpy)(host.data(), data_, count_ * sizeof(T), GPU(MemcpyDeviceToHost)));
        return host;
    }

private:
    size_t count_;
    void *data_ = nullptr;
#ifdef NCCL_WIN_COLL_SYMMETRIC
    bool is_symmetric_ = false;
    ncclWindow_t window_ = nullptr;
#endif
};

#endif
