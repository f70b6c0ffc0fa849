// Picks the file of primitives for the compiler at hand. Each has the same functions:
//
//   WARP                        the threads of a warp
//   ticks, relax                a clock, and a pause for spin loops
//   sync_warp, sync_block       barriers that order shared memory
//   order_warp, order_block     barriers that hand global memory over: one thread's release then
//                               covers what all wrote before, and its acquire what all read after
//   first_lane                  the 32 bits that the warp's first thread passes
//   other_lane                  those of the thread whose number differs in the bits of `mask`
//   fence_system, fence_device
//   load_relaxed, load_acquire, store_relaxed, store_release, fetch_add, exchange, compare_exchange
//                               32 or 64 bits, seen by all GPUs and the host; the last 3 relaxed
//   load_acquire_device, store_release_device, fetch_add_device
//                               32 bits, within this GPU; the last acquires and releases
//   float_from_half, half_from_float
#ifndef SYMHEAP_VENDOR_H
#define SYMHEAP_VENDOR_H

#if defined(__HIP__) && !defined(__HIPCC_RTC__)
#include <hip/hip_runtime.h>
#endif

#define SYMHEAP_INLINE __device__ __forceinline__

namespace symheap {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

namespace detail {

template <class To, class From> SYMHEAP_INLINE To bit_cast(From value) {
    static_assert(sizeof(To) == sizeof(From), "only the type may change");
    union {
        From from;
        To to;
    } both = {value};
    return both.to;
}

} // namespace detail
} // namespace symheap

#if defined(__MUSA_ARCH__) || defined(__MUSACC__)
#include "vendor/musa.h"
#elif defined(__HIP_DEVICE_COMPILE__) || defined(__HIP__)
#include "vendor/amd.h"
#elif defined(__CUDA_ARCH__) || defined(__CUDACC__)
#include "vendor/nvidia.h"
#else
#error "symheap's device header needs a CUDA, HIP or MUSA compiler"
#endif

#endif
