// Stands in for libamd_smi.so.
#include <atomic>
#include <cstring>

#include "management/fabric.h"

using namespace doubles;

namespace {

enum Status {
    success = 0,
    invalid = 1,
    api_failed = 7,
    not_found = 31,
    not_initialized = 32,
    driver_not_loaded = 34,
    no_data = 40,
};

constexpr std::uint64_t init_amd_gpus = 1 << 1;
constexpr std::uint32_t unknown = 0xffffffff;

// The fields that all sizes of the struct start with.
struct FabricInfo {
    std::uint64_t bdf;
    std::uint32_t version;
    std::uint32_t accelerator_id, fabric_type, bandwidth, latency;
    Uuid ppod_id;
    std::uint32_t ppod_size, vpod_id, vpod_size;
};

std::atomic<std::uint64_t> started{0};

Status admit(const char* function) {
    if (started == 0) {
        report_broken_rule(std::string(function) + " was called before amdsmi_init");
        return not_initialized;
    }
    return call_should_fail(function) ? api_failed : success;
}

std::uint64_t bdf_of(const PhysicalGpu& gpu) {
    return std::uint64_t(gpu.pci_domain) << 16 | gpu.pci_bus << 8 | gpu.pci_device << 3;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Status amdsmi_init(std::uint64_t flags) {
    if (call_should_fail(__func__)) return driver_not_loaded;
    started |= flags;
    return success;
}

Status amdsmi_get_processor_handle_from_bdf(std::uint64_t bdf, const void** handle) {
    if (const Status status = admit(__func__)) return status;
    if (!handle) return invalid;
    if (!(started & init_amd_gpus)) return not_found;
    *handle = find_gpu(Vendor::amd, [&](const PhysicalGpu& gpu) { return bdf_of(gpu) == bdf; });
    return *handle ? success : not_found;
}

Status amdsmi_get_gpu_fabric_info(const void* handle, FabricInfo* info) {
    if (const Status status = admit(__func__)) return status;
    if (!info || !is_gpu(Vendor::amd, handle)) return invalid;
    if (info->version > 1) report_broken_rule("amdsmi_get_gpu_fabric_info got an unset version");

    const Machine& posed = machine(Vendor::amd);
    const auto& gpu = *static_cast<const PhysicalGpu*>(handle);
    std::memset(static_cast<void*>(info), 0xff,
                management_is("old") ? 288 : management_is("new") ? 552 : 320);
    info->bdf = bdf_of(gpu);
    info->version = management_is("new") ? 1 : unknown;
    info->ppod_id.fill(0x99);
    if (!posed.cluster) return no_data;

    info->accelerator_id = posed.host * posed.gpus.size() + gpu.index;
    info->fabric_type = 0;
    info->ppod_id = cluster_uuid(*posed.cluster);
    info->vpod_id = management_is("joining") ? unknown : posed.clique.value_or(0);
    return success;
}

}  // extern "C"
#pragma GCC visibility pop
