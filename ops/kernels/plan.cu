// The kernels of the collectives, for elements of type ELEMENT.
#include "plan.h"

using namespace symheap::detail;

extern __shared__ Vector plan_memory[];

extern "C" __global__ void __launch_bounds__(THREADS) symheap_plan(const PlanCall call) {
    __shared__ Shared shared;
    cut_evenly(call, shared.starts);
    Run<NoRows>(call, shared, {}).run(plan_memory);
}

// Apart, since a launch takes longer with 2 KB of arguments.
extern "C" __global__ void __launch_bounds__(THREADS)
    symheap_uneven_plan(const PlanCall call, const Starts starts) {
    __shared__ Shared shared;
    if (threadIdx.x <= call.call.size) {
        shared.starts.of[INPUT][threadIdx.x] = starts.of[INPUT][threadIdx.x];
        shared.starts.of[OUTPUT][threadIdx.x] = starts.of[OUTPUT][threadIdx.x];
    }
    Run<NoRows>(call, shared, {}).run(plan_memory);
}
