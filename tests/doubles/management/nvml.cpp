// Stands in for libnvidia-ml.so.1.
#include <atomic>
#include <cstdio>
#include <cstring>

#include "management/fabric.h"

using namespace doubles;

namespace {

enum Status {
    success = 0,
    uninitialized = 1,
    invalid_argument = 2,
    not_found = 6,
    driver_not_loaded = 9,
    version_mismatch = 25,
    unknown = 999,
};

enum State : std::uint8_t { in_progress = 2, completed = 3 };

struct FabricInfo {
    unsigned version;
    Uuid cluster_uuid;
    Status status;
    unsigned clique;
    State state;
    unsigned health_mask;
    std::uint8_t health_summary;  // From version 3 on.
};

constexpr unsigned fabric_info_v2 = 2 << 24 | 36;
constexpr unsigned fabric_info_v3 = 3 << 24 | 40;

struct Users {
    std::atomic<int> count{0};
    ~Users() {
        if (count != 0) report_broken_rule("nvmlInit_v2 was called without nvmlShutdown");
    }
} users;

Status admit(const char* function) {
    if (users.count == 0) {
        report_broken_rule(std::string(function) + " was called before nvmlInit_v2");
        return uninitialized;
    }
    return call_should_fail(function) ? unknown : success;
}

std::string uuid_text(const Uuid& uuid) {
    std::string text = "GPU";
    for (std::size_t at = 0; at < uuid.size(); ++at) {
        if (at == 0 || at == 4 || at == 6 || at == 8 || at == 10) text += '-';
        text += "0123456789abcdef"[uuid[at] >> 4];
        text += "0123456789abcdef"[uuid[at] & 15];
    }
    return text;
}

template <typename Predicate>
Status give_handle(const void** handle, Predicate matches) {
    if (!handle) return invalid_argument;
    *handle = find_gpu(Vendor::nvidia, matches);
    return *handle ? success : not_found;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Status nvmlInit_v2() {
    if (call_should_fail(__func__)) return driver_not_loaded;
    ++users.count;
    return success;
}

Status nvmlShutdown() {
    const Status status = admit(__func__);
    if (status != uninitialized) --users.count;
    return status;
}

Status nvmlDeviceGetHandleByUUID(const char* uuid, const void** handle) {
    if (const Status status = admit(__func__)) return status;
    if (!uuid) return invalid_argument;
    return give_handle(handle, [&](const PhysicalGpu& gpu) { return uuid_text(gpu.uuid) == uuid; });
}

Status nvmlDeviceGetHandleByPciBusId_v2(const char* address, const void** handle) {
    if (const Status status = admit(__func__)) return status;
    unsigned domain, bus, device, function;
    if (!address || std::sscanf(address, "%x:%x:%x.%x", &domain, &bus, &device, &function) != 4) {
        return invalid_argument;
    }
    return give_handle(handle, [&](const PhysicalGpu& gpu) {
        return gpu.pci_domain == int(domain) && gpu.pci_bus == int(bus) &&
               gpu.pci_device == int(device) && function == 0;
    });
}

Status nvmlDeviceGetGpuFabricInfoV(const void* handle, FabricInfo* info) {
    if (const Status status = admit(__func__)) return status;
    if (!info || !is_gpu(Vendor::nvidia, handle)) return invalid_argument;
    const unsigned version = info->version;
    if (version != fabric_info_v2 && (version != fabric_info_v3 || management_is("old"))) {
        return version_mismatch;
    }
    // With no cluster it answers as an H100 behind the switches of one host does.
    const Machine& posed = machine(Vendor::nvidia);
    const FabricInfo answer{version,
                            cluster_uuid(posed.cluster.value_or(0)),
                            success,
                            static_cast<unsigned>(posed.clique.value_or(0)),
                            management_is("joining") ? in_progress : completed,
                            0,
                            0};
    std::memcpy(info, &answer, version & 0xffffff);
    return success;
}

}  // extern "C"
#pragma GCC visibility pop
