// Memory that commands can name.
#include "mlx5/objects.h"

namespace doubles::devx {
namespace {

mlx5dv_devx_umem* add_umem(ibv_context* handle, const mlx5dv_devx_umem_in& wanted) {
    Context& context = devx_context(handle);
    auto start = reinterpret_cast<uintptr_t>(wanted.addr);
    bool is_writable = wanted.access & IBV_ACCESS_LOCAL_WRITE;
    require(!(wanted.comp_mask & ~uint64_t(MLX5DV_UMEM_MASK_DMABUF)), "the mask has unknown bits");
    require(wanted.access < 2 * nic::remote_atomic, "unknown access flags");
    require(is_writable || !(wanted.access & (nic::remote_write | nic::remote_atomic)),
            "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE");
    require(wanted.size > 0 && start + wanted.size > start, "the range is empty or wraps");
    require(wanted.pgsz_bitmap & 1 << MLX5_ADAPTER_PAGE_SHIFT,
            "the double has only pages of 4 KiB");
    auto pages = wanted.comp_mask ? nic::pin_dma_buf(wanted.dmabuf_fd, start, wanted.size)
                                  : nic::pin(start, wanted.size, is_writable);
    if (!pages) refuse(errno);
    auto* umem = new Umem;
    umem->depend_on(context);
    umem->handle.umem_id = umem->id;
    umem->pages = std::move(pages);
    umem->bytes = wanted.size;
    umem->is_writable = is_writable;
    return umem->publish(umem->handle);
}

}  // namespace

Claim::Claim(Umem& umem, uint64_t offset, uint64_t bytes, size_t alignment, const std::string& what)
    : umem(umem), offset_(offset) {
    auto after = umem.claims.lower_bound(offset + bytes);
    const char* fault =
        offset > umem.bytes || bytes > umem.bytes - offset ? " is out of its umem's bounds"
        : (offset | reinterpret_cast<uintptr_t>(start())) % alignment ? " is misaligned"
        : after != umem.claims.begin() && std::prev(after)->second > offset
            ? " overlaps a ring or a record that is in use"
            : nullptr;
    if (fault) reject(MLX5_CMD_STAT_BAD_PARAM_ERR, what + fault);
    umem.claims[offset] = offset + bytes;
}

uint32_t Claim::big_endian_word(size_t index) const {
    return be32toh(__atomic_load_n(reinterpret_cast<uint32_t*>(start()) + index, __ATOMIC_ACQUIRE));
}

extern "C" {

mlx5dv_devx_umem* mlx5dv_devx_umem_reg(ibv_context* context, void* start, size_t bytes,
                                       uint32_t rights) {
    return create(__func__,
                  [&] { return add_umem(context, {start, bytes, rights, UINT64_MAX, 0, -1}); });
}

mlx5dv_devx_umem* mlx5dv_devx_umem_reg_ex(ibv_context* context, mlx5dv_devx_umem_in* wanted) {
    return create(__func__, [&] { return add_umem(context, *wanted); });
}

int mlx5dv_devx_umem_dereg(mlx5dv_devx_umem* umem) {
    return call(__func__, [&] { live<Umem>(umem).destroy(); });
}

}  // extern "C"
}  // namespace doubles::devx
