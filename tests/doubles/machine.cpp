#include "machine.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace doubles {
namespace {

constexpr std::size_t kib = 1024;

Uuid uuid_of(Vendor vendor, int host, int index) {
    Uuid uuid;
    if (vendor == Vendor::amd) {
        // HIP gives the sixteen hexadecimal digits of the serial number as text.
        char digits[17];
        std::snprintf(digits, sizeof digits, "%02xa3d0c5e7b1%04x", index & 0xff, host & 0xffff);
        std::memcpy(uuid.data(), digits, uuid.size());
        return uuid;
    }
    for (std::size_t at = 0; at < uuid.size(); ++at) uuid[at] = 0x9d * (at + 1) + int(vendor);
    uuid[0] = index;
    uuid[14] = host >> 8;
    uuid[15] = host;
    return uuid;
}

// As a visibility mask spells it.
std::string uuid_text(Vendor vendor, const Uuid& uuid) {
    std::string text = "GPU-";
    if (vendor == Vendor::amd) return text.append(uuid.begin(), uuid.end());
    for (std::size_t at = 0; at < uuid.size(); ++at) {
        if (at == 4 || at == 6 || at == 8 || at == 10) text += '-';
        text += "0123456789abcdef"[uuid[at] >> 4];
        text += "0123456789abcdef"[uuid[at] & 15];
    }
    return text;
}

// A mask lists indexes or the starts of UUIDs, and ends at the first entry that names no GPU.
void apply_mask(Machine& machine, const char* mask) {
    if (!mask) return;
    std::vector<int> kept;
    for (const std::string& entry : split(mask, ',')) {
        int found = -1;
        for (std::size_t at = 0; at < machine.visible.size(); ++at) {
            std::string uuid = uuid_text(machine.vendor, machine.gpus[machine.visible[at]].uuid);
            bool is_uuid = entry.size() > 4 && uuid.compare(0, entry.size(), entry) == 0;
            if (is_uuid || entry == std::to_string(at)) found = machine.visible[at];
        }
        if (found < 0 || std::count(kept.begin(), kept.end(), found)) break;
        kept.push_back(found);
    }
    machine.visible = kept;
}

void apply_masks(Machine& machine) {
    if (auto mask = setting("VISIBLE")) return apply_mask(machine, mask->c_str());
    const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
    if (machine.vendor == Vendor::musa) mask = std::getenv("MUSA_VISIBLE_DEVICES");
    if (machine.vendor == Vendor::amd) {
        apply_mask(machine, std::getenv("ROCR_VISIBLE_DEVICES"));
        if (const char* own = std::getenv("HIP_VISIBLE_DEVICES")) mask = own;
    }
    apply_mask(machine, mask);
}

void describe_nvidia(Machine& machine) {
    machine.name = "NVIDIA double";
    machine.architecture = setting("ARCH").value_or("sm_90");
    machine.version = 13000;
    int level = std::atoi(machine.architecture.c_str() + std::strlen("sm_"));
    bool is_large = level == 80 || level / 10 == 9 || level / 10 == 10;
    machine.warp = 32;
    machine.threads_per_multiprocessor = is_large || level == 70 ? 2048 : level < 80 ? 1024 : 1536;
    machine.shared_bytes = 48 * kib;
    machine.shared_bytes_opt_in = (level < 80 ? 64 : level == 80 ? 163 : is_large ? 227 : 99) * kib;
    machine.granularity = 2048 * kib;
    machine.clock_kilohertz = 1980000;
}

void describe_amd(Machine& machine) {
    machine.name = "AMD double";
    machine.architecture = setting("ARCH").value_or("gfx942");
    machine.version = 70253211;
    machine.warp = machine.architecture.compare(0, 4, "gfx9") == 0 ? 64 : 32;
    machine.threads_per_multiprocessor = 2048;
    machine.shared_bytes = (machine.architecture == "gfx950" ? 160 : 64) * kib;
    machine.shared_bytes_opt_in = machine.shared_bytes;
    machine.granularity = 4 * kib;
    machine.clock_kilohertz = 2100000;
}

void describe_musa(Machine& machine) {
    machine.name = "MUSA double";
    machine.architecture = setting("ARCH").value_or("mp_31");
    machine.version = 50300;
    bool is_early = machine.architecture <= "mp_22";
    machine.warp = is_early ? 128 : 32;
    machine.threads_per_multiprocessor = 2048;
    machine.shared_bytes = 48 * kib;
    machine.shared_bytes_opt_in = (is_early ? 72 : 192) * kib;
    machine.granularity = 2048 * kib;
    machine.clock_kilohertz = 1750000;
}

PeerLink peer_link() {
    std::string name = setting("PEERS").value_or("full");
    if (name == "none") return PeerLink::none;
    if (name == "lost-writes") return PeerLink::lost_writes;
    if (name == "no-atomics") return PeerLink::no_atomics;
    if (name != "full") report_broken_rule("DOUBLES_PEERS cannot be '" + name + "'");
    return PeerLink::full;
}

Machine describe(Vendor vendor) {
    Machine machine{};
    machine.vendor = vendor;
    if (vendor == Vendor::nvidia) describe_nvidia(machine);
    if (vendor == Vendor::amd) describe_amd(machine);
    if (vendor == Vendor::musa) describe_musa(machine);
    machine.version = number_setting("VERSION").value_or(machine.version);
    machine.granularity = number_setting("GRANULARITY").value_or(machine.granularity);
    machine.memory_bytes = number_setting("MEMORY").value_or(16ll << 30);
    machine.multiprocessors = number_setting("MULTIPROCESSORS").value_or(8);
    machine.resident_blocks = number_setting("RESIDENT").value_or(2);
    machine.host = number_setting("HOST").value_or(0);
    machine.fabric = number_setting("FABRIC");
    machine.cluster = number_setting("CLUSTER");
    machine.clique = number_setting("CLIQUE");
    machine.peers = peer_link();
    int count = number_setting("GPUS").value_or(8);
    for (int index = 0; index < count; ++index) {
        Uuid uuid = uuid_of(vendor, machine.host, index);
        machine.gpus.push_back({index, uuid, index / 8, pci_bus_of_gpu(index), 0});
        machine.visible.push_back(index);
    }
    apply_masks(machine);
    return machine;
}

// Never destroyed, since threads may still be calling while the process exits.
template <Vendor vendor>
const Machine& described() {
    static const Machine* machine = new Machine(describe(vendor));
    return *machine;
}

}  // namespace

std::string PhysicalGpu::pci() const {
    char text[32];
    std::snprintf(text, sizeof text, "%04x:%02x:%02x.0", pci_domain, pci_bus, pci_device);
    return text;
}

const Machine& machine(Vendor vendor) {
    if (vendor == Vendor::nvidia) return described<Vendor::nvidia>();
    return vendor == Vendor::amd ? described<Vendor::amd>() : described<Vendor::musa>();
}

}  // namespace doubles
