// Has the device header write a request for each case, into a ring of two slots of its own.
#include "symheap.h"

using namespace symheap;
using namespace symheap::detail;

#include "case.h"

extern "C" __global__ void encode(const Case *cases, mlx5::Work *rings) {
    const Case &it = cases[blockIdx.x];
    mlx5::Work *ring = rings + 2 * blockIdx.x;
    mlx5::Pen pen(ring, 2, it.queue_pair, it.index);
    Keyed remote = {it.remote, it.remote_key}, local = {it.local, it.local_key};
    mlx5::Flags flags = it.is_fenced ? mlx5::FENCED : mlx5::PLAIN;
    u32 width = it.is_narrow ? 4 : 8;
    switch (it.kind) {
    case NOP: pen.nops(1); break;
    case WRITE: pen.transfer(mlx5::WRITE, remote, local, it.bytes, flags); break;
    case READ: pen.transfer(mlx5::READ, remote, local, it.bytes, flags); break;
    case WORD: pen.write_word(remote, it.value, flags); break;
    case ADD: pen.add(remote, width, it.value, local, flags); break;
    case COMPARE_SWAP: pen.compare_swap(remote, width, it.expected, it.value, local); break;
    case SWAP: pen.swap(remote, width, it.value, local); break;
    default:
        __builtin_memcpy(pen.inline_bytes(), &it, PAYLOAD_BYTES(it));
        pen.write_inline(remote, PAYLOAD_BYTES(it));
    }
    if (it.wants_completion) {
        ring[it.index % 2].ask_for_completion();
    }
}
