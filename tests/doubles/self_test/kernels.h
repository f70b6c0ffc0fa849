#pragma once

constexpr const char* kernel_source = R"(
__device__ void relax() {
#if defined(__CUDA_ARCH__) && !defined(__MUSA_ARCH__)
    asm volatile("nanosleep.u32 100;");
#elif defined(__HIP_DEVICE_COMPILE__)
    __builtin_amdgcn_s_sleep(1);
#else
    __threadfence_system();
    clock64();
#endif
}

extern "C" __global__ void __launch_bounds__(64) increment(int* counter, int*) { *counter += 1; }

extern "C" __global__ void store(int** word, int* value) { *(int* volatile*)word = value; }

extern "C" __global__ void add_atomically(int* counter, int*) {
#if defined(__HIP_DEVICE_COMPILE__)
    __hip_atomic_fetch_add(counter, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
#elif defined(__MUSA_ARCH__)
    atomicAdd(counter, 1);
#else
    int old;
    asm volatile("atom.relaxed.sys.global.add.u32 %0, [%1], %2;"
                 : "=r"(old) : "l"(counter), "r"(1) : "memory");
#endif
}

extern "C" __global__ void wait_for_gate(volatile int* gate, volatile int* arrivals) {
    if (arrivals) arrivals[blockIdx.x] = 1;
    while (*gate == 0) relax();
}
)";
