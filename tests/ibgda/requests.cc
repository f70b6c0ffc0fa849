// Reads cases, and prints the two slots of each as the functions and structs of mlx5dv.h fill them.
// That header has no masked atomics: their operands are laid out as NVIDIA's libraries do.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <infiniband/mlx5dv.h>
#include <iterator>

#include "case.h"

struct Request {
    alignas(16) char bytes[2 * MLX5_SEND_WQE_BB] = {};
    size_t used = sizeof(mlx5_wqe_ctrl_seg);

    template <class Segment> Segment *add() { return (Segment *)(bytes + (used += sizeof(Segment))) - 1; }

    void add_remote(const Case &it) {
        *add<mlx5_wqe_raddr_seg>() = {htobe64(it.remote), htobe32(it.remote_key), 0};
    }
    void add_local(const Case &it, uint32_t length) {
        mlx5dv_set_data_seg(add<mlx5_wqe_data_seg>(), length, it.local_key, it.local);
    }
    void add_inline(const void *payload, uint32_t length) {
        add<mlx5_wqe_inl_data_seg>()->byte_count = htobe32(length | MLX5_INLINE_SEG);
        memcpy(bytes + used, payload, length);
        used += length;
    }
    void add_narrow(std::initializer_list<uint32_t> operands) {
        for (uint32_t operand : operands) *add<__be32>() = htobe32(operand);
    }
    void add_wide(uint64_t swap_add, uint64_t compare) {
        *add<mlx5_wqe_atomic_seg>() = {htobe64(swap_add), htobe64(compare)};
    }
};

// The modifier of a masked atomic is 8 plus the logarithm of its words of 4 bytes.
static void fill(Request &request, const Case &it, uint8_t &opcode, uint8_t &modifier) {
    uint32_t value = uint32_t(it.value);
    request.add_remote(it);
    opcode = it.kind == READ ? MLX5_OPCODE_RDMA_READ : MLX5_OPCODE_RDMA_WRITE;
    if (it.kind == WORD) return request.add_inline(&it.value, sizeof it.value);
    if (it.kind == INLINE) return request.add_inline(&it, PAYLOAD_BYTES(it));
    if (it.kind == WRITE || it.kind == READ) return request.add_local(it, it.bytes);
    if (it.is_narrow) {
        modifier = 8;
        opcode = it.kind == ADD ? MLX5_OPCODE_ATOMIC_MASKED_FA : MLX5_OPCODE_ATOMIC_MASKED_CS;
        if (it.kind == ADD) request.add_narrow({value, 0, 0, 0});
        if (it.kind == SWAP) request.add_narrow({value, 0, ~0u, 0});
        if (it.kind == COMPARE_SWAP) request.add_narrow({value, uint32_t(it.expected), ~0u, ~0u});
    } else if (it.kind == SWAP) {
        modifier = 9;
        opcode = MLX5_OPCODE_ATOMIC_MASKED_CS;
        request.add_wide(it.value, 0);
        request.add_wide(~0ull, 0);
    } else {
        opcode = it.kind == ADD ? MLX5_OPCODE_ATOMIC_FA : MLX5_OPCODE_ATOMIC_CS;
        request.add_wide(it.value, it.kind == ADD ? 0 : it.expected);
    }
    request.add_local(it, it.is_narrow ? 4 : 8);
}

int main() {
    for (Case it; fread(&it, sizeof it, 1, stdin) == 1;) {
        Request request;
        uint8_t opcode = MLX5_OPCODE_NOP, modifier = 0;
        if (it.kind != NOP) fill(request, it, opcode, modifier);
        bool is_fenced = it.is_fenced && it.kind >= WRITE && it.kind <= ADD;
        uint8_t flags = (is_fenced ? MLX5_WQE_CTRL_FENCE : 0) |
                        (it.wants_completion ? MLX5_WQE_CTRL_CQ_UPDATE : 0);
        mlx5dv_set_ctrl_seg((mlx5_wqe_ctrl_seg *)request.bytes, uint16_t(it.index), opcode, modifier,
                            it.queue_pair, flags, (request.used + 15) / 16, 0, 0);
        std::rotate(request.bytes, request.bytes + it.index % 2 * MLX5_SEND_WQE_BB, std::end(request.bytes));
        fwrite(request.bytes, sizeof request.bytes, 1, stdout);
    }
}
