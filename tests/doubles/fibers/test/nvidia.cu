__device__ u32 shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

#define CONSTRAINT(letter) "=" letter

template <bool is_bf16>
__device__ u16 narrow(float value) {
    u16 bits;
    if (is_bf16) {
        asm("cvt.rn.bf16.f32 %0, %1;" : CONSTRAINT("h")(bits) : "f"(value));
    } else {
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    }
    return bits;
}

#define MMA(type)                                                         \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
        ".f32 "                                                           \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <bool is_bf16>
__device__ void check_mma(const u32 (&a)[4], const u32 (&b)[2]) {
    const int group = threadIdx.x % 32 >> 2, in_group = threadIdx.x % 4;
    float c[4];
    for (int i = 0; i < 4; ++i) c[i] = c_at(i < 2 ? group : group + 8, in_group * 2 + (i & 1));
    if (is_bf16) {
        MMA("bf16");
    } else {
        MMA("f16");
    }
    for (int i = 0; i < 4; ++i) {
        require(c[i] == product_at(i < 2 ? group : group + 8, in_group * 2 + (i & 1), 16));
    }
}

// Places each element by the PTX ISA's formulas.
template <bool is_bf16>
__device__ void check_fragments() {
    const int group = threadIdx.x % 32 >> 2, in_group = threadIdx.x % 4;
    u32 a[4] = {}, b[2] = {};
    for (int i = 0; i < 8; ++i) {
        const int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
        const int column = in_group * 2 + (i & 1) + (i < 4 ? 0 : 8);
        a[i / 2] |= u32(narrow<is_bf16>(a_at(row, column))) << i % 2 * 16;
    }
    for (int i = 0; i < 4; ++i) {
        const int row = in_group * 2 + (i & 1) + (i < 2 ? 0 : 8);
        b[i / 2] |= u32(narrow<is_bf16>(b_at(row, group))) << i % 2 * 16;
    }
    check_mma<is_bf16>(a, b);
}

KERNEL(mma_layout) {
    check_fragments<false>();
    check_fragments<true>();
}

KERNEL(ldmatrix_feeds_mma) {
    __shared__ alignas(16) u16 a_tile[16][16], b_tile[16][8];
    const int t = threadIdx.x, lane = t % 32;
    a_tile[t / 16][t % 16] = narrow<false>(a_at(t / 16, t % 16));
    if (t < 128) b_tile[t / 8][t % 8] = narrow<false>(b_at(t / 8, t % 8));
    __syncthreads();
    u32 a[4], b[2];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
                 : "r"(shared(&a_tile[lane % 16][lane / 16 * 8])));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(b[0]), "=r"(b[1])
                 : "r"(shared(b_tile[lane % 16])));
    check_mma<false>(a, b);
}

KERNEL(mma_widens_special_values) {
    const u32 inputs[] = {0x0001, 0x83ff, 0x7bff, 0xfc00};
    const float widened[] = {0x1p-24f, -1023 * 0x1p-24f, 65504, -__uint_as_float(0x7f800000)};
    for (int i = 0; i < 4; ++i) {
        const u32 a[4] = {inputs[i]}, b[2] = {0x3c00};
        float c[4] = {};
        MMA("f16");
        require(c[0] == 4 * widened[i]);
    }
}

KERNEL(conversions_round_to_even) {
    require(narrow<true>(0x1.01p0f) == 0x3f80 && narrow<true>(0x1.03p0f) == 0x3f82);
    require(narrow<false>(0x1.8p-24f) == 2 && narrow<false>(65520) == 0x7c00);
    u32 pair;
    float low;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(1.0f), "f"(-2.0f));
    asm("{ .reg .b16 lo, hi; mov.b32 {lo, hi}, %1; cvt.f32.f16 %0, lo; }" : "=f"(low) : "r"(pair));
    require(pair == 0x3c00c000 && low == -2);
}

KERNEL(copies_land_when_awaited) {
    __shared__ uint4 slots[2][256];
    uint4 &first = slots[0][threadIdx.x], &second = slots[1][threadIdx.x];
    uint4* source = reinterpret_cast<uint4*>(own) + threadIdx.x;
    *source = {1, 2, 3, 4};
    asm volatile(
        "cp.async.cg.shared.global [%0], [%1], 16; cp.async.commit_group;"
        "cp.async.ca.shared.global [%2], [%1], 16, %3; cp.async.commit_group;"
        :
        : "r"(shared(&first)), "l"(source), "r"(shared(&second)), "r"(8));
    require(first.x != 1);
    asm volatile("cp.async.wait_group %0;" ::"n"(1));
    require(first.x == 1 && first.w == 4 && second.x != 1);
    asm volatile("cp.async.wait_all;");
    require(second.y == 2 && second.z == 0 && second.w == 0);
}

KERNEL(system_scope_reaches_peers) {
    u32 *word = peer + threadIdx.x, old, now;
    asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(word), "r"(5) : "memory");
    asm volatile("atom.relaxed.sys.cas.b32 %0, [%1], %2, %3;"
                 : "=r"(old)
                 : "l"(word), "r"(5), "r"(9));
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p red.sys.add.u32 [%0], 1; }"
                 :
                 : "l"(word), "r"(threadIdx.x % 2));
    asm volatile("ld.acquire.sys.u32 %0, [%1+-4];" : "=r"(now) : "l"(word + 1) : "memory");
    require(old == 5 && now == 9 + threadIdx.x % 2);
}

KERNEL(device_scope_flag_on_peer) { asm volatile("st.relaxed.gpu.u32 [%0], 1;" ::"l"(peer)); }

KERNEL(misaligned_ptx_vector) {
    asm volatile("st.global.v4.u32 [%0], {%1, %1, %1, %1};" ::"l"(own + 2), "r"(0));
}

KERNEL(copy_past_shared) {
    asm volatile(
        "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared(outside_functions) + 1024),
        "l"(own));
}

KERNEL(lane_skips_mma) {
    if (threadIdx.x != 5) check_fragments<false>();
}
