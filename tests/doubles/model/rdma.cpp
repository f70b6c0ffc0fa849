// Device memory for a NIC: dma-bufs, and the peer-memory module.
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "descriptors.h"
#include "model/memory.h"
#include "peer_memory.h"

namespace doubles {
namespace {

const Mapping* reachable_by_nic(Address start, size_t bytes) {
    const Mapping* mapping = mapping_at(start);
    if (!has_rdma() || !mapping || bytes > mapping->start + mapping->bytes - start) return nullptr;
    const Memory& memory = *mapping->memory;
    bool is_own = !is_for_cpu(memory.kind) && !memory.is_imported;
    return is_own && memory.is_rdma_capable ? mapping : nullptr;
}

}  // namespace

bool has_rdma() { return setting("GPU_DIRECT") != "none"; }

bool has_dma_bufs() { return has_rdma() && setting("DMA_BUF").value_or("gpu") == "gpu"; }

void export_dma_buf(void* shareable, Address start, size_t bytes, int type, Flags flags) {
    constexpr int dma_buf_type = 1;
    current_context();
    require(shareable && type == dma_buf_type && flags == 0, "a null result, or an unknown type");
    if (!has_dma_bufs()) misuse(not_supported, "the GPU says that it makes no dma-bufs");
    require(bytes > 0 && (start | bytes) % page_bytes == 0, "the range is not whole pages");
    const Mapping* mapping = reachable_by_nic(start, bytes);
    if (!mapping) refuse(invalid_value);
    FileRange range{start - mapping->start, bytes};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) refuse(out_of_memory);
    send_with_descriptor(ends[0], &range, sizeof range, mapping->memory->descriptor);
    close(ends[0]);
    std::memcpy(shareable, &ends[1], sizeof ends[1]);
}

int doubles_peer_memory(Address start, size_t bytes, FileRange* range) {
    std::lock_guard lock(model_mutex());
    const Mapping* mapping = reachable_by_nic(start, bytes);
    if (!mapping) return -1;
    *range = {start - mapping->start, bytes};
    return fcntl(mapping->memory->descriptor, F_DUPFD_CLOEXEC, 0);
}

}  // namespace doubles
