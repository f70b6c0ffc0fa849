// The entries of a send queue.
#include <cstring>

#include "mlx5/objects.h"

namespace doubles::devx {
namespace {

using nic::Objection, nic::Operation, nic::Request;

constexpr Objection wrong_size = "an entry's size does not fit its opcode";

// What is left of an entry.
struct Rest {
    const char *at, *end;

    size_t bytes() const { return end - at; }

    template <typename T>
    T take() {
        T value;
        std::memcpy(&value, at, sizeof value);
        at += sizeof value;
        return value;
    }

    uint64_t take_number(size_t bytes) {
        return bytes == sizeof(uint32_t) ? be32toh(take<__be32>()) : be64toh(take<__be64>());
    }
};

size_t whole_segments(size_t bytes) {
    return (bytes + segment_bytes - 1) / segment_bytes * segment_bytes;
}

Objection take_pointers(Rest rest, Request& request) {
    while (rest.bytes() > 0) {
        auto pointer = rest.take<mlx5_wqe_data_seg>();
        uint32_t bytes = be32toh(pointer.byte_count);
        if (bytes & MLX5_INLINE_SEG) return "an entry has inline data where a pointer is due";
        request.local.push_back(
            {be64toh(pointer.addr), bytes ? bytes : 1u << 31, be32toh(pointer.lkey)});
    }
    return nullptr;
}

Objection take_source(Rest rest, Request& request) {
    Rest data = rest;
    uint32_t header = rest.bytes() ? be32toh(data.take<mlx5_wqe_inl_data_seg>().byte_count) : 0;
    if (!(header & MLX5_INLINE_SEG)) return take_pointers(rest, request);
    size_t bytes = header & ~MLX5_INLINE_SEG;
    if (whole_segments(sizeof header + bytes) != rest.bytes()) {
        return "an entry's size does not fit its inline data";
    }
    request.is_inline = true;
    request.inline_data.assign(data.at, bytes);
    return nullptr;
}

// mlx5dv.h has no segments for the masked ones. Their operands are as wide as the word, and come
// in this order: add and field boundary; or swap, compare, swap mask and compare mask.
Objection take_atomic(Rest rest, size_t width, Request& request) {
    bool is_add = request.operation == Operation::fetch_add;
    size_t operand_bytes = whole_segments(width * (request.is_masked && !is_add ? 4 : 2));
    if (rest.bytes() != operand_bytes + sizeof(mlx5_wqe_data_seg)) return wrong_size;
    if (Objection objection = take_pointers({rest.at + operand_bytes, rest.end}, request))
        return objection;
    if (request.local[0].bytes != width) return "an atomic's result is not as wide as its word";
    request.operand = rest.take_number(width);
    if (!is_add) request.compare = rest.take_number(width);
    if (request.is_masked) request.operand_mask = rest.take_number(width);
    if (request.is_masked && !is_add) request.compare_mask = rest.take_number(width);
    return nullptr;
}

}  // namespace

Objection parse_work(const char* entry, Request& request) {
    constexpr uint8_t fences = MLX5_WQE_CTRL_FENCE | MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;
    // The modifier of a masked atomic is this, plus 1 if its word has 8 bytes and not 4.
    constexpr uint32_t extended_atomic = 0x08;

    Rest rest{entry, nullptr};
    auto control = rest.take<mlx5_wqe_ctrl_seg>();
    rest.end = entry + segments_of(control) * segment_bytes;
    uint32_t opcode = be32toh(control.opmod_idx_opcode) & 0xff;
    uint32_t modifier = be32toh(control.opmod_idx_opcode) >> 24;
    if (control.signature || control.dci_stream_channel_id || control.imm ||
        control.fm_ce_se & ~(MLX5_WQE_CTRL_CQ_UPDATE | fences)) {
        return "an entry's control segment has bits that the double does not know";
    }
    request.is_signalled = control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE;
    // The small fence waits for no READ.
    request.is_fenced = control.fm_ce_se & MLX5_WQE_CTRL_FENCE;
    request.is_masked =
        opcode == MLX5_OPCODE_ATOMIC_MASKED_CS || opcode == MLX5_OPCODE_ATOMIC_MASKED_FA;
    if (request.is_masked ? (modifier & ~1) != extended_atomic : modifier != 0) {
        return "an entry's modifier does not fit its opcode";
    }
    switch (opcode) {
        case MLX5_OPCODE_NOP: request.operation = Operation::nothing; return nullptr;
        case MLX5_OPCODE_RDMA_WRITE: request.operation = Operation::write; break;
        case MLX5_OPCODE_RDMA_READ: request.operation = Operation::read; break;
        case MLX5_OPCODE_ATOMIC_CS:
        case MLX5_OPCODE_ATOMIC_MASKED_CS: request.operation = Operation::compare_swap; break;
        case MLX5_OPCODE_ATOMIC_FA:
        case MLX5_OPCODE_ATOMIC_MASKED_FA: request.operation = Operation::fetch_add; break;
        default: return "an entry has an opcode that the double does not know";
    }
    if (rest.bytes() == 0) return wrong_size;
    auto remote = rest.take<mlx5_wqe_raddr_seg>();
    if (remote.reserved) return "an entry's remote address has reserved bits set";
    request.address = be64toh(remote.raddr);
    request.key = be32toh(remote.rkey);
    if (request.operation == Operation::write) return take_source(rest, request);
    if (request.operation == Operation::read) return take_pointers(rest, request);
    return take_atomic(rest, modifier == extended_atomic ? 4 : 8, request);
}

}  // namespace doubles::devx
