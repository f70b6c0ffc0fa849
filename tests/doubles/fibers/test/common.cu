// Kernels for every vendor. Each checks itself and traps if it is wrong; main.cpp says which
// must fault. `own` is zeroed memory of the device, and `peer` is another device's.
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

#define KERNEL(name) extern "C" __global__ void name(u32* own, u32* peer)

#if defined(__HIP_DEVICE_COMPILE__)
#define __trap __builtin_trap
#define __syncwarp __builtin_amdgcn_wave_barrier
#define __shfl_xor_sync(mask, ...) __shfl_xor(__VA_ARGS__)
#define __shfl_down_sync(mask, ...) __shfl_down(__VA_ARGS__)
__device__ void relax() { __builtin_amdgcn_s_sleep(1); }
#elif defined(__MUSA_ARCH__)
__device__ void relax() { __threadfence_block(); }
#else
__device__ void relax() { asm volatile("nanosleep.u32 20;"); }
#endif

__device__ void require(bool condition) {
    if (!condition) __trap();
}

// Small integers, exact in every format, with no symmetry for a wrong layout to hide behind.
__device__ float a_at(int i, int k) { return (i * i * 3 + k * 7 + i * k) % 23 - 11; }
__device__ float b_at(int k, int j) { return (k * k * 5 + j * 11 + j * k * 3) % 19 - 9; }
__device__ float c_at(int i, int j) { return i * 100 + j; }

__device__ float product_at(int i, int j, int depth) {
    float sum = c_at(i, j);
    for (int k = 0; k < depth; ++k) sum += a_at(i, k) * b_at(k, j);
    return sum;
}

template <bool has_barrier>
__device__ void rotate() {
    __shared__ alignas(16) u32 words[256];
    extern __shared__ __align__(16) u32 more[];
    words[threadIdx.x] = threadIdx.x;
    more[threadIdx.x] = blockIdx.x;
    if (has_barrier) __syncthreads();
    const u32 next = (threadIdx.x + 1) % blockDim.x;
    require(words[next] == next && more[next] == blockIdx.x);
}
KERNEL(barrier_orders_shared_memory) { rotate<true>(); }
KERNEL(missing_barrier) { rotate<false>(); }

extern __shared__ float outside_functions[];

KERNEL(shared_memory_starts_as_garbage) {
    __shared__ float values[256];
    require(values[threadIdx.x] != values[threadIdx.x]);
    require(outside_functions[threadIdx.x] != outside_functions[threadIdx.x]);
    values[threadIdx.x] = outside_functions[threadIdx.x] = 1;
}

KERNEL(order_varies) {
    if (atomicAdd(own + blockIdx.x, 1u) == 0) own[16 + blockIdx.x] = threadIdx.x;
    __syncthreads();
    if (blockIdx.x == 3) require(own[16] != own[17] || own[17] != own[18] || own[18] != own[19]);
}

KERNEL(threads_overtake_after_an_update) {
    volatile u32* count = own + blockIdx.x;
    const u32 ticket = atomicAdd(own + blockIdx.x, 1u);
    require(__syncthreads_or(*count != ticket + 1));
}

KERNEL(threads_overtake_after_a_fence) {
    volatile u32* latest = own + blockIdx.x;
    *latest = threadIdx.x;
    __threadfence_system();
    require(__syncthreads_or(*latest != threadIdx.x));
}

KERNEL(bytes_are_permuted) { require(__byte_perm(0x33221100, 0x77665544, 0x0527) == 0x00552277); }

KERNEL(votes_and_shuffles) {
    require(__syncthreads_or(threadIdx.x == 77) && !__syncthreads_or(0));
    require(__syncthreads_and(1) && !__syncthreads_and(threadIdx.x != 77));
    const int lane = threadIdx.x % warpSize;
    int sum = lane;
    for (int bit = 1; bit < warpSize; bit *= 2) sum += __shfl_xor_sync(~0u, sum, bit);
    require(warpSize == EXPECTED_WARP && sum == warpSize * (warpSize - 1) / 2);
    require(__shfl_down_sync(~0u, lane * 1.5, 3, 8) == (lane % 8 < 5 ? lane + 3 : lane) * 1.5);
}

KERNEL(spinning_lets_others_run) {
    volatile u32* turn = own + blockIdx.x;
    if (threadIdx.x % warpSize != 0) return;
    while (*turn != threadIdx.x) relax();
    *turn = threadIdx.x + warpSize;
}

KERNEL(polling_lets_others_run) {
    if (threadIdx.x % warpSize != 0) return;
    while (atomicCAS(own + blockIdx.x, threadIdx.x, threadIdx.x + warpSize) != threadIdx.x)
        continue;
}

KERNEL(arithmetic_is_ieee) {
    const float nearly_one = __uint_as_float(0x3f800001 + own[0]);
    require(nearly_one * nearly_one - __uint_as_float(0x3f800002) == 0);
    require(__float_as_uint(__uint_as_float(2 + own[0]) * 0.5f) == 1);
}

KERNEL(exit_before_barrier) {
    if (threadIdx.x != 5) __syncthreads();
}

KERNEL(two_barriers) {
    if (threadIdx.x < 128) {
        __syncthreads();
    } else {
        __syncthreads();
    }
}

KERNEL(lane_skips_warp_barrier) {
    if (threadIdx.x != 5) __syncwarp();
    __syncthreads();
}

KERNEL(misaligned_vector) { own[0] = reinterpret_cast<uint4*>(own + 2)->y; }
KERNEL(misaligned_atomic) { atomicAdd(reinterpret_cast<u64*>(own + 1), 1ull); }
KERNEL(atomic_on_peer) { atomicAdd(peer, 1u); }
KERNEL(past_dynamic_shared) { outside_functions[threadIdx.x + 1] = 0; }
KERNEL(wide_shift) { own[0] = 1u << (32 + own[1]); }

KERNEL(past_static_shared) {
    __shared__ u32 words[255];
    words[threadIdx.x] = 0;
}

extern "C" __global__ void __launch_bounds__(64 * 2, 1) too_many_threads(u32*, u32*) {}
