// Addresses, and handles of them.
#include <cstring>

#include "verbs/objects.h"

namespace doubles::verbs {

nic::Path path_to(const nic::Nic& nic, const ibv_ah_attr& address) {
    require(address.port_num == 1, "the address is for another port");
    require(address.sl < 16, "the service level is out of range");
    require(address.is_global || !nic.is_roce, "RoCE needs a global route header");
    nic::Path path;
    path.lid = address.dlid;
    if (!(path.is_global = address.is_global)) return path;
    path.gid_index = address.grh.sgid_index;
    std::memcpy(path.gid.data(), address.grh.dgid.raw, path.gid.size());
    require(nic::has_gid_at(nic, path.gid_index), "there is no GID at the source's index");
    // Linux finds no route to resolve the address by.
    if (nic::is_ipv4(path.gid) != nic::is_ipv4(nic.gids[path.gid_index].bytes)) refuse(EINVAL);
    return path;
}

extern "C" {

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* address) {
    return create(__func__, [&] {
        Domain& domain = live<Domain>(pd);
        nic::Path path = path_to(*domain.engine.nic, *address);
        auto* made = new AddressHandle;
        made->depend_on(domain);
        made->handle = {pd->context, pd, made->id};
        std::memcpy(made->vector.rgid, path.gid.data(), path.gid.size());
        made->vector.tclass = address->grh.traffic_class;
        made->vector.hop_limit = address->grh.hop_limit;
        if (domain.engine.nic->is_roce) {
            std::memcpy(made->vector.rmac, nic::mac_for(path.gid).data(), sizeof made->vector.rmac);
        } else {
            made->vector.rlid = htobe16(path.lid);
        }
        return made->publish(made->handle);
    });
}

int ibv_destroy_ah(ibv_ah* handle) {
    return call(__func__, [&] { live<AddressHandle>(handle).destroy(); }, Entry::cleanup);
}

}  // extern "C"
}  // namespace doubles::verbs
