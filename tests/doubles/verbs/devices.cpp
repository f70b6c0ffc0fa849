// Listing, opening and querying devices.
#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "verbs/objects.h"

namespace doubles::verbs {
namespace {

std::vector<ibv_device>& devices() {
    static auto& all = *new std::vector<ibv_device>;
    while (all.size() < nic::nics().size()) {
        const nic::Nic& nic = nic::nics()[all.size()];
        ibv_device& device = all.emplace_back();
        device.node_type = IBV_NODE_CA;
        device.transport_type = IBV_TRANSPORT_IB;
        nic.name.copy(device.name, sizeof device.name - 1);
        std::snprintf(device.dev_name, sizeof device.dev_name, "uverbs%d", nic.index);
        nic::sysfs_folder(nic).copy(device.ibdev_path, sizeof device.ibdev_path - 1);
    }
    return all;
}

const nic::Nic& port_of(ibv_context* context, uint32_t port) {
    require(port == 1, "there is no such port");
    return live<Context>(context).nic;
}

const nic::Gid& gid_at(ibv_context* context, uint32_t port, size_t index) {
    const nic::Nic& nic = port_of(context, port);
    require(index < nic.gids.size(), "the index is beyond the table of GIDs");
    if (nic.gids[index].type == nic::Gid::unreadable) refuse(EINVAL);
    return nic.gids[index];
}

int query_port(ibv_context* context, uint8_t number, ibv_port_attr* result, size_t bytes) {
    return call("ibv_query_port", [&] {
        const nic::Nic& nic = port_of(context, number);
        ibv_port_attr port{};
        port.state = nic.is_active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
        port.phys_state = nic.is_active ? 5 : 3;  // Link up, or disabled.
        port.max_mtu = IBV_MTU_4096;
        port.active_mtu = mtu_code(nic.mtu);
        port.gid_tbl_len = nic.gids.size();
        port.max_msg_sz = nic::limits().message_bytes;
        port.pkey_tbl_len = nic.partitions.size();
        port.lid = nic.lid;
        port.active_width = 2;   // Four lanes
        port.active_speed = 64;  // of 50 Gb/s.
        port.link_layer = nic.is_roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
        port.flags = nic.is_roce ? IBV_QPF_GRH_REQUIRED : 0;
        std::memcpy(result, &port, std::min(bytes, sizeof port));
    });
}

}  // namespace

const nic::Nic& nic_of(const ibv_device* device) {
    for (const nic::Nic& nic : nic::nics()) {
        if (device == &devices()[nic.index]) return nic;
    }
    misuse(EINVAL, "that is no device");
}

ibv_mtu mtu_code(uint32_t bytes) { return ibv_mtu(__builtin_ctz(bytes) - 7); }

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
    if (count) *count = 0;
    return create(__func__, [&] {
        auto** list = new ibv_device*[devices().size() + 1]();
        for (size_t at = 0; at < devices().size(); ++at) list[at] = &devices()[at];
        if (count) *count = devices().size();
        return list;
    });
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

__be64 ibv_get_device_guid(ibv_device* device) {
    __be64 guid = 0;
    call(__func__, [&] { guid = htobe64(nic_of(device).guid); });
    return guid;
}

int ibv_fork_init() {
    return call(__func__, [] {});
}

ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

ibv_context* ibv_open_device(ibv_device* device) {
    return create(__func__, [&] {
        auto* opened = new Context(nic_of(device));
        verbs_context& extended = opened->handle;
        extended.sz = sizeof extended;
        extended.query_port = query_port;
        extended.create_qp_ex = create_qp_ex;
        ibv_context& context = extended.context;
        context.device = device;
        context.ops.poll_cq = poll_cq;
        context.ops.req_notify_cq = req_notify_cq;
        context.ops.post_send = post_send;
        context.ops.post_recv = post_recv;
        context.cmd_fd = context.async_fd = -1;
        context.num_comp_vectors = 1;
        context.abi_compat = __VERBS_ABI_IS_EXTENDED;
        return opened->publish(context);
    });
}

int ibv_close_device(ibv_context* context) {
    return call(__func__, [&] { live<Context>(context).destroy(); }, Entry::cleanup) ? -1 : 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* result) {
    return call(__func__, [&] {
        const nic::Nic& nic = live<Context>(context).nic;
        const nic::Limits& limits = nic::limits();
        ibv_device_attr& device = *result = {};
        std::strcpy(device.fw_ver, "28.0.0");
        device.node_guid = device.sys_image_guid = htobe64(nic.guid);
        device.max_mr_size = UINT64_MAX;
        device.page_size_cap = ~uint64_t(4095);
        device.vendor_id = nic.is_mlx5 ? 0x02c9 : 0xffffff;
        device.vendor_part_id = nic.is_mlx5 ? 4129 : 0;
        device.max_qp = 1 << nic::queue_pair_bits;
        device.max_qp_wr = limits.queue_depth;
        device.max_sge = device.max_sge_rd = limits.segments;
        device.max_cq = device.max_mr = device.max_pd = 1 << 20;
        device.max_cqe = (1 << 22) - 1;
        device.max_qp_rd_atom = device.max_qp_init_rd_atom = limits.reads;
        device.max_res_rd_atom = limits.reads * device.max_qp;
        // Linux offers only atomics that answer in the host's order.
        device.atomic_cap =
            nic.has_atomics && !nic.is_big_endian ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
        device.max_pkeys = nic.partitions.size();
        device.phys_port_cnt = 1;
    });
}

// The exported function fills in only the fields that the first release had.
int ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* result) {
    return query_port(context, port, reinterpret_cast<ibv_port_attr*>(result),
                      offsetof(ibv_port_attr, port_cap_flags2));
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
                      uint32_t flags, size_t entry_bytes) {
    return call(__func__, [&] {
        require(flags == 0 && entry_bytes >= sizeof *entry, "unknown flags, or a short entry");
        const auto& [type, bytes] = gid_at(context, port, index);
        if (type == nic::Gid::empty) refuse(ENODATA);
        ibv_gid_type code = type == nic::Gid::roce_v2   ? IBV_GID_TYPE_ROCE_V2
                            : type == nic::Gid::roce_v1 ? IBV_GID_TYPE_ROCE_V1
                                                        : IBV_GID_TYPE_IB;
        *entry = {{}, index, port, code, code != IBV_GID_TYPE_IB};
        std::memcpy(entry->gid.raw, bytes.data(), bytes.size());
    });
}

int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
    auto copy = [&] { std::memcpy(gid, gid_at(context, port, index).bytes.data(), sizeof *gid); };
    return call(__func__, copy) ? -1 : 0;
}

int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* key) {
    auto copy = [&] {
        const auto& keys = port_of(context, port).partitions;
        require(size_t(index) < keys.size(), "the index is beyond the table of partition keys");
        *key = htobe16(keys[index]);
    };
    return call(__func__, copy) ? -1 : 0;
}

// These two are for ibv_devinfo.
int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index, int* is_v2) {
    auto copy = [&] { *is_v2 = gid_at(context, port, index).type == nic::Gid::roce_v2; };
    return call(__func__, copy) ? -1 : 0;
}

int ibv_read_sysfs_file(const char* folder, const char* name, char* text, size_t room) {
    int file = open((std::string(folder) + "/" + name).c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return -1;
    ssize_t bytes = read(file, text, room);
    close(file);
    // In place of the newline.
    if (bytes > 0) text[--bytes] = 0;
    return bytes;
}

}  // extern "C"
}  // namespace doubles::verbs
