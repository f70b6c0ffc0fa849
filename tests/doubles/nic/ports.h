// The NICs that the double poses as, each with one port, and which packets reach them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace doubles::nic {

using std::size_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

using GidBytes = std::array<std::uint8_t, 16>;
using Mac = std::array<std::uint8_t, 6>;

struct Gid {
    enum Type { empty, unreadable, infiniband, roce_v1, roce_v2 } type = empty;
    GidBytes bytes = {};
};

struct Nic {
    int index;
    std::string name;
    bool is_mlx5 = true, is_roce = false, is_active = true, has_atomics = true;
    bool has_devx = true;
    bool is_big_endian = false;  // In its answers to atomics of 8 bytes.
    bool is_cut = false;         // Active, but no packet passes.
    int pci_switch;
    uint16_t lid;
    uint64_t guid;
    uint32_t mtu;
    std::vector<Gid> gids;
    std::vector<uint16_t> partitions;
};

struct Limits {
    uint32_t message_bytes, inline_bytes, queue_depth, reads;
    uint32_t segments = 30;
};

const std::vector<Nic>& nics();
const Limits& limits();

// Builds a sysfs with the NICs and the GPUs, and returns the NIC's folder in class/infiniband.
std::string sysfs_folder(const Nic& nic);

// Where a queue pair sends.
struct Path {
    uint16_t lid = 0;
    bool is_global = false;
    GidBytes gid = {};
    size_t gid_index = 0, partition_index = 0;
    uint32_t mtu = 0;
};

// What the network sees of a packet.
struct Envelope {
    int host;
    bool is_roce, is_sent;
    Path path;
    Gid source;
    uint16_t partition;
};

bool is_ipv4(const GidBytes& gid);
bool has_gid_at(const Nic& nic, size_t index);
// The Ethernet address of the next hop towards a GID.
Mac mac_for(const GidBytes& gid);
Envelope envelope_of(const Nic& nic, const Path& path);
// Null if it reaches a queue pair that has `path`.
const char* why_lost(const Envelope& envelope, const Nic& nic, const Path& path);

}  // namespace doubles::nic
