// A whole fused op in one kernel. The host says which, with the element type and the tile.

using namespace symheap;
using namespace symheap::matmul;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    SYMHEAP_KERNEL(const Call call, const Job job) {
    __shared__ SYMHEAP_OP::Shared shared;
    const Crew crew = crew_in_shared_memory(call, job);
    SYMHEAP_OP(crew, shared).run();
}
