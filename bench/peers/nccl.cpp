// Collectives on NCCL or RCCL, bf16 products on cuBLASLt or hipBLASLt, and the runtime's copy.
// usage: PROGRAM RANKS OP,... BYTES,... MxNxK,...    It forks the ranks, one for each GPU.
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu.h"
#include "gpu_matmul.h"

static float own_input(size_t i) { return input(rank, i); }

static void all_to_all(const float *src, float *dst, size_t shard) {
    CHECK(ncclGroupStart());
    for (int peer = 0; peer < ranks; peer++) {
        CHECK(ncclSend(src + peer * shard, shard, ncclFloat, peer, comm, stream));
        CHECK(ncclRecv(dst + peer * shard, shard, ncclFloat, peer, comm, stream));
    }
    CHECK(ncclGroupEnd());
}

static void run_collective(const char *op, size_t bytes) {
    if (!size_fits(op, bytes)) return;
    connect_ranks(op);
    const size_t count = bytes / sizeof(float), shard = count / ranks;
    const Buffer<float> src(Scope::shared, count, own_input), dst(Scope::shared, count);
    const auto &result = is(op, "broadcast") && rank == 0 ? src : dst;
    std::function<void()> call;
    if (is(op, "all-reduce")) {
        call = [&] { CHECK(ncclAllReduce(src, dst, count, ncclFloat, ncclSum, comm, stream)); };
    } else if (is(op, "all-gather")) {
        call = [&] { CHECK(ncclAllGather(src, dst, shard, ncclFloat, comm, stream)); };
    } else if (is(op, "reduce-scatter")) {
        call = [&] { CHECK(ncclReduceScatter(src, dst, shard, ncclFloat, ncclSum, comm, stream)); };
    } else if (is(op, "broadcast")) {
        call = [&] { CHECK(ncclBroadcast(result, result, count, ncclFloat, 0, comm, stream)); };
    } else if (is(op, "all-to-all")) {
        call = [&] { all_to_all(src, dst, shard); };
    } else {
        fail("unknown operation", op, bytes);
    }
    const double us = measure_on_stream(call);
    check_collective(op, result.read().data(), count);
    report(op, "f32", bytes, us);
}

// The library has no barrier; frameworks reduce one element.
static void run_barrier() {
    connect_ranks("barrier");
    const Buffer<float> one(Scope::shared, 1);
    report("barrier", "none", 0, measure_on_stream([&] {
               CHECK(ncclAllReduce(one, one, 1, ncclFloat, ncclSum, comm, stream));
           }));
}

// Rank 0 copies to memory on rank 1's GPU, which may be its own.
static void run_put(size_t bytes) {
    if (!size_fits("put", bytes)) return;
    if (rank != 0) {
        measure_on_stream([] {});
        return;
    }
    static const int target = [] {
        int is_reachable = 0;
        if (gpus > 1) CHECK(GPU(DeviceCanAccessPeer)(&is_reachable, 0, 1));
        // NCCL may have turned it on already.
        if (is_reachable && GPU(DeviceEnablePeerAccess)(1, 0)) (void)GPU(GetLastError)();
        return 1 % gpus;
    }();
    const size_t count = bytes / sizeof(float);
    const Buffer<float> src(Scope::local, count, own_input);
    CHECK(GPU(SetDevice)(target));
    const Buffer<float> dst(Scope::local, count);
    CHECK(GPU(SetDevice)(0));
    const double us = measure_on_stream(
        [&] { CHECK(GPU(MemcpyAsync)(dst, src, bytes, GPU(MemcpyDeviceToDevice), stream)); });
    check_copy("put", dst.read().data(), count, 0);
    report("put", "f32", bytes, us);
}

static void run_rank(const struct plan &plan) {
    CHECK(GPU(GetDeviceCount)(&gpus));
    CHECK(GPU(SetDevice)(rank % gpus));
    CHECK(GPU(StreamCreateWithFlags)(&stream, GPU(StreamNonBlocking)));
    for (int i = 0; i < plan.n_ops; i++) {
        const char *op = plan.ops[i];
        if (is(op, "barrier")) {
            run_barrier();
        } else if (strstr(op, "matmul")) {
            for (int j = 0; j < plan.n_shapes; j++) run_matmul(op, plan.shapes[j]);
        } else {
            for (int j = 0; j < plan.n_sizes; j++) {
                is(op, "put") ? run_put(plan.sizes[j]) : run_collective(op, plan.sizes[j]);
            }
        }
    }
    sync_ranks();
    if (comm) CHECK(ncclCommDestroy(comm));
}

int main(int argc, char **argv) {
    ranks = argc == 5 ? atoi(argv[1]) : 0;
    if (ranks < 1 || ranks > MAX_RANKS) {
        fprintf(stderr, "usage: %s RANKS OP,... BYTES,... MxNxK,...\n", argv[0]);
        return 2;
    }
    const struct plan plan = read_plan(argc - 1, argv + 1);
    void *page = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) fail("out of memory", "start", sizeof *shared);
    shared = static_cast<Shared *>(page);
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &between_processes, ranks);

    for (rank = 0; rank < ranks; rank++) {
        const pid_t child = fork();
        if (child < 0) fail("cannot fork", "start", 0);
        if (child > 0) continue;
        // The parent leaves at the first failure, and takes the waiting ranks with it.
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run_rank(plan);
        return 0;
    }
    for (int status; wait(&status) > 0;) {
        if (WIFSIGNALED(status)) fprintf(stderr, "a rank died: %s\n", strsignal(WTERMSIG(status)));
        if (status != 0) return 1;
    }
    return 0;
}
