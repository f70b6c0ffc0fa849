// Sums a vector over all ranks, by passing each rank's own around the ring.
#include "symheap.h"

using namespace symheap;

// Each block has a part of the vector to itself, and a flag that counts the steps of the same block
// on the rank before. `inbox` has a row for each step, so no rank overwrites what another needs.
extern "C" __global__ void __launch_bounds__(256, 1)
    ring_sum(Window<float> inbox, Window<u64> steps, float *vector, u64 len) {
    u32 rank = inbox.team().rank(), size = inbox.team().size();
    u32 next = (rank + 1) % size, previous = (rank + size - 1) % size;
    u64 start = len * blockIdx.x / gridDim.x, count = len * (blockIdx.x + 1) / gridDim.x - start;

    const float *outgoing = vector + start;
    for (u32 step = 1; step < size; ++step) {
        u64 place = (step - 1) * len + start;
        Signal arrived = Signal::set(steps, blockIdx.x, step);
        inbox.put_signal(Block{}, next, place, outgoing, count, arrived);
        // The host's `synchronize` will say why.
        if (!steps.wait_until(Block{}, blockIdx.x, Until<u64>::at_least(step).from(previous))) {
            return;
        }
        outgoing = inbox.data() + place;
        for (u64 index = threadIdx.x; index < count; index += blockDim.x) {
            vector[start + index] += outgoing[index];
        }
    }
}
