// The NIC and a GPU's memory.
#include <unistd.h>

#include "self_test/nic/end.h"

namespace {

Word capable_allocation() {
    int properties[8] = {1, descriptor_type, 1, 0, 0, 0, 1 << 8};
    Word handle;
    OK(call("MemCreate", &handle, granule, properties, 0));
    return handle;
}

ibv_mr* by_peer_memory(End& end, Word address, Word bytes) {
    return end.region(reinterpret_cast<void*>(address), bytes);
}

// From a page into the allocation, which HIP's dma-buf starts with all the same.
ibv_mr* by_dma_buf(End& end, Word address, Word bytes) {
    int descriptor;
    OK(call("MemGetHandleForAddressRange", &descriptor, address, granule - 4096, 1, 0));
    ibv_mr* mr = ibv_reg_dmabuf_mr(end.pd, vendor == "amd" ? 4096 : 0, bytes, address, descriptor,
                                   all_rights);
    int error = errno;
    close(descriptor);
    errno = error;
    return mr;
}

CASE(bytes_reach_a_gpu_in_both_ways, all, "", nullptr) {
    use_gpu();
    for (auto add_region : {by_dma_buf, by_peer_memory}) {
        auto [near, other, far] = Pair();
        Word address = mapped(capable_allocation()) + 4096;
        OK(add_region(other, address, granule - 4095) != nullptr);
        far = {address + 8, add_region(other, address, granule - 4096)->rkey};
        near.word() = 7;
        OK(near.run(IBV_WR_RDMA_WRITE, 4, far));
        EXPECT(read_int(far.address), 7);
        OK(near.run(IBV_WR_RDMA_READ, 8, far));
        EXPECT(near.word(), 0x7ffd7ffd00000007);
    }
}

CASE(either_way_may_be_absent, all, "DMA_BUF=gpu PEER_MEMORY=none", nullptr) {
    use_gpu();
    End end;
    Word address = mapped(capable_allocation()) + 4096;
    EXPECT(by_dma_buf(end, address, 8) ? 0 : errno, EOPNOTSUPP);
    EXPECT(by_peer_memory(end, address, 8) ? 0 : errno, EFAULT);
}

CASE(memory_must_be_capable_and_its_handle_is_no_dma_buf, with_contexts, "", nullptr) {
    use_gpu();
    End end;
    EXPECT(by_peer_memory(end, mapped(create()), 8) ? 0 : errno, EFAULT);
    int descriptor;
    OK(call("MemExportToShareableHandle", &descriptor, capable_allocation(), descriptor_type, 0));
    EXPECT(ibv_reg_dmabuf_mr(end.pd, 0, 8, 0, descriptor, 0) ? 0 : errno, EINVAL);
}

}  // namespace
