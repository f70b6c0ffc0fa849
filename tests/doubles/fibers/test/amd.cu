using Halves = _Float16 __attribute__((vector_size(8)));
using Shorts = short __attribute__((vector_size(8)));
using Floats4 = float __attribute__((vector_size(16)));
using Floats16 = float __attribute__((vector_size(64)));

// Places each element by the formulas of AMD's matrix instruction calculator.
template <int side, int depth, class Sums, class Multiply>
__device__ void check_mfma(Multiply multiply) {
    constexpr int held = depth * side / 64;
    const int lane = threadIdx.x % 64;
    float a[4] = {}, b[4] = {};
    for (int i = 0; i < side; ++i) {
        for (int k = 0; k < depth; ++k) {
            if (lane != side * (k / held) + i) continue;
            a[k % held] = a_at(i, k);
            b[k % held] = b_at(k, i);
        }
    }
    const auto each_of_mine = [&](auto action) {
        for (int i = 0; i < side; ++i) {
            for (int j = 0; j < side; ++j) {
                if (lane != side * (i / 4) % 64 + j) continue;
                action(side == 16 ? i % 4 : 4 * (i / 8) + i % 4, i, j);
            }
        }
    };
    Sums c = {};
    each_of_mine([&](int r, int i, int j) { c[r] = c_at(i, j); });
    c = multiply(a, b, c);
    each_of_mine([&](int r, int i, int j) { require(c[r] == product_at(i, j, depth)); });
}

__device__ float f32(const float* values) { return values[0]; }

__device__ Halves f16(const float* values) {
    Halves packed;
    for (int i = 0; i < 4; ++i) packed[i] = values[i];
    return packed;
}

__device__ Shorts bf16(const float* values) {
    Shorts packed;
    for (int i = 0; i < 4; ++i) packed[i] = __float_as_uint(values[i]) >> 16;
    return packed;
}

#define CHECK_MFMA(side, depth, Sums, pack, name)                              \
    check_mfma<side, depth, Sums>([](const float* a, const float* b, Sums c) { \
        return __builtin_amdgcn_mfma_f32_##name(pack(a), pack(b), c, 0, 0, 0); \
    })

KERNEL(mfma_layout) {
    CHECK_MFMA(16, 16, Floats4, f16, 16x16x16f16);
    CHECK_MFMA(16, 16, Floats4, bf16, 16x16x16bf16_1k);
    CHECK_MFMA(16, 4, Floats4, f32, 16x16x4f32);
    CHECK_MFMA(32, 8, Floats16, f16, 32x32x8f16);
    CHECK_MFMA(32, 8, Floats16, bf16, 32x32x8bf16_1k);
    CHECK_MFMA(32, 2, Floats16, f32, 32x32x2f32);
}

KERNEL(system_scope_reaches_peers) {
    constexpr int system = __HIP_MEMORY_SCOPE_SYSTEM;
    u32 *word = peer + threadIdx.x, expected = 4;
    __hip_atomic_store(word, 5, __ATOMIC_RELEASE, system);
    require(!__hip_atomic_compare_exchange_strong(word, &expected, 9, __ATOMIC_RELAXED,
                                                  __ATOMIC_RELAXED, system));
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "");
    require(__hip_atomic_fetch_add(word, expected, __ATOMIC_RELAXED, system) == 5);
    require(__hip_atomic_load(word, __ATOMIC_ACQUIRE, system) == 10);
}

KERNEL(device_scope_flag_on_peer) {
    __hip_atomic_store(peer, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
