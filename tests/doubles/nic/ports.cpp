#include "nic/ports.h"

#include <cstdlib>

#include "machine.h"

namespace doubles::nic {
namespace {

int host() {
    static const int number = number_setting("HOST").value_or(0);
    return number;
}

GidBytes with_prefix(uint16_t prefix, uint64_t guid) {
    GidBytes bytes = {std::uint8_t(prefix >> 8), std::uint8_t(prefix)};
    for (int at = 0; at < 8; ++at) bytes[15 - at] = guid >> 8 * at;
    return bytes;
}

Gid roce_gid(const Nic& nic, const std::string& word) {
    if (word == "empty") return {};
    if (word == "unreadable") return {Gid::unreadable};
    std::vector<std::string> parts = split(word, '-');
    Gid::Type type = parts.back() == "v1" ? Gid::roce_v1 : Gid::roce_v2;
    uint64_t ipv4 = 0xffff0a000001 | nic.index << 16 | (host() & 0xff) << 8;
    if (parts.back() == "v1" || parts.back() == "v2") {
        if (parts[0] == "link") return {type, with_prefix(0xfe80, nic.guid)};
        if (parts[0] == "ipv4") return {type, with_prefix(0, ipv4)};
        if (parts[0] == "ipv6") return {type, with_prefix(0xfd00, nic.guid)};
    }
    report_broken_rule("DOUBLES_GIDS cannot have '" + word + "'");
    return {};
}

void apply(Nic& nic, const std::string& word) {
    if (word == "roce") {
        nic.is_roce = true;
    } else if (word == "down") {
        nic.is_active = false;
    } else if (word == "cut") {
        nic.is_cut = true;
    } else if (word == "other") {
        nic.is_mlx5 = false;
    } else if (word == "no-atomics") {
        nic.has_atomics = false;
    } else if (word == "no-devx") {
        nic.has_devx = false;
    } else if (word.size() == 7 && word >= "switch0" && word <= "switch3") {
        nic.pci_switch = word.back() - '0';
    } else if (word != "ib") {
        report_broken_rule("DOUBLES_NICS cannot have '" + word + "'");
    }
}

Nic describe(int index, const std::string& words) {
    Nic nic{};
    nic.index = index;
    nic.pci_switch = index % 4;
    nic.is_big_endian = setting("NIC_ENDIAN") == "big";
    for (const std::string& word : split(words, '+')) apply(nic, word);
    nic.name = (nic.is_mlx5 ? "mlx5_" : "other_") + std::to_string(index);
    nic.guid = 0x0002c90300000000 | host() << 8 | index;
    if (nic.is_roce) {
        nic.mtu = 1024;
        nic.partitions = {0xffff};
        std::string gids = setting("GIDS").value_or("link-v1,link-v2,ipv4-v1,ipv4-v2");
        for (const std::string& word : split(gids, ',')) nic.gids.push_back(roce_gid(nic, word));
    } else {
        nic.mtu = 4096;
        nic.lid = nic.is_active ? 1 + 32 * host() + index : 0xffff;
        for (const std::string& key : split(setting("PKEYS").value_or("ffff"), ',')) {
            nic.partitions.push_back(std::strtoul(key.c_str(), nullptr, 16));
        }
        nic.gids = {{Gid::infiniband, with_prefix(0xfe80, nic.guid)}};
    }
    if (nic.gids.size() < 16) nic.gids.resize(16);
    return nic;
}

std::vector<Nic> describe_all() {
    std::string text = setting("NICS").value_or("1");
    std::vector<std::string> each = split(text, ',');
    if (std::isdigit(text[0])) each.assign(number_setting("NICS").value_or(1), "ib");
    std::vector<Nic> all;
    for (const std::string& words : each) all.push_back(describe(all.size(), words));
    return all;
}

}  // namespace

const std::vector<Nic>& nics() {
    static const auto& all = *new std::vector<Nic>(describe_all());
    return all;
}

const Limits& limits() {
    static const Limits posed{uint32_t(number_setting("NIC_MESSAGE").value_or(1 << 30)),
                              uint32_t(number_setting("NIC_INLINE").value_or(828)),
                              uint32_t(number_setting("NIC_QUEUE").value_or(8192)),
                              uint32_t(number_setting("NIC_READS").value_or(16))};
    return posed;
}

bool is_ipv4(const GidBytes& gid) { return gid[0] == 0 && gid[10] == 0xff && gid[11] == 0xff; }

bool has_gid_at(const Nic& nic, size_t index) {
    return index < nic.gids.size() && nic.gids[index].type > Gid::unreadable;
}

Mac mac_for(const GidBytes& gid) { return {0x02, 0xc9, gid[12], gid[13], gid[14], gid[15]}; }

Envelope envelope_of(const Nic& nic, const Path& path) {
    return {host(),
            nic.is_roce,
            nic.is_active && !nic.is_cut,
            path,
            nic.gids[path.gid_index],
            nic.partitions[path.partition_index]};
}

const char* why_lost(const Envelope& envelope, const Nic& nic, const Path& path) {
    constexpr uint16_t full_member = 0x8000;
    if (!envelope.is_sent || !nic.is_active || nic.is_cut) return "a port passes no packets";
    if (envelope.is_roce != nic.is_roce) return "InfiniBand and RoCE are different networks";
    if (!nic.is_roce && envelope.path.lid != nic.lid) return "the LID is another port's";
    bool has_gid = false;
    for (const Gid& gid : nic.gids) {
        has_gid |= gid.bytes == envelope.path.gid && gid.type == envelope.source.type;
    }
    if (envelope.path.is_global && !has_gid) return "the port has no such GID of that type";
    // There is a router between any two hosts on Ethernet.
    bool is_routable = envelope.source.type == Gid::roce_v2 && envelope.source.bytes[0] != 0xfe &&
                       envelope.path.gid[0] != 0xfe;
    if (nic.is_roce && envelope.host != host() && !is_routable) return "it cannot be routed";
    uint16_t own = nic.partitions[path.partition_index], other = envelope.partition;
    bool is_same = (own | full_member) == (other | full_member) && (own & ~full_member);
    return is_same && ((own | other) & full_member) ? nullptr : "the partition keys do not match";
}

}  // namespace doubles::nic
