// Protection domains and memory regions.
#include "verbs/objects.h"

namespace doubles::verbs {
namespace {

static_assert(+nic::local_write == IBV_ACCESS_LOCAL_WRITE &&
              +nic::remote_write == IBV_ACCESS_REMOTE_WRITE &&
              +nic::remote_read == IBV_ACCESS_REMOTE_READ &&
              +nic::remote_atomic == IBV_ACCESS_REMOTE_ATOMIC);

struct Region : Object {
    static constexpr const char* noun = "memory region";
    explicit Region(Domain& domain) : Object(noun), key(domain.engine) { depend_on(domain); }

    ibv_mr handle{};
    nic::Key key;
};

// `start` is an address, or an offset in a dma-buf.
template <typename Pin>
ibv_mr* add_region(ibv_pd* pd, uint64_t start, size_t bytes, uint64_t iova, unsigned rights,
                   Pin pin) {
    Domain& domain = live<Domain>(pd);
    require(rights < 2 * nic::remote_atomic, "the double knows only the four plain access flags");
    require(!(rights & (nic::remote_write | nic::remote_atomic)) || (rights & nic::local_write),
            "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE");
    require(bytes > 0 && start + bytes > start, "the range is empty or wraps");
    require((start - iova) % 4096 == 0, "the iova has another offset in its page than the memory");
    std::unique_ptr<nic::Pages> pages = pin();
    if (!pages) refuse(errno);
    auto* region = new Region(domain);
    nic::Key& key = region->key;
    key.rights = rights;
    key.address = iova;
    key.bytes = bytes;
    key.pages = std::move(pages);
    region->handle = {pd->context, pd,        reinterpret_cast<void*>(start), bytes, 0,
                      key.local,   key.remote};
    return region->publish(region->handle);
}

}  // namespace

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* handle) {
    return create(__func__, [&] {
        Context& context = live<Context>(handle);
        auto* domain = new Domain(context.nic);
        domain->depend_on(context);
        domain->handle.context = handle;
        return domain->publish(domain->handle);
    });
}

int ibv_dealloc_pd(ibv_pd* pd) {
    return call(__func__, [&] { live<Domain>(pd).destroy(); }, Entry::cleanup);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* pointer, size_t bytes, uint64_t iova, unsigned rights) {
    return create("ibv_reg_mr", [&] {
        auto address = reinterpret_cast<uint64_t>(pointer);
        return add_region(pd, address, bytes, iova, rights,
                          [&] { return nic::pin(address, bytes, rights & nic::local_write); });
    });
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* pointer, size_t bytes, int rights) {
    return ibv_reg_mr_iova2(pd, pointer, bytes, reinterpret_cast<uint64_t>(pointer), rights);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t bytes, uint64_t iova, int descriptor,
                          int rights) {
    return create(__func__, [&] {
        return add_region(pd, offset, bytes, iova, rights,
                          [&] { return nic::pin_dma_buf(descriptor, offset, bytes); });
    });
}

int ibv_dereg_mr(ibv_mr* mr) {
    return call(__func__, [&] { live<Region>(mr).destroy(); }, Entry::cleanup);
}

}  // extern "C"
}  // namespace doubles::verbs
