#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "model/memory.h"

namespace doubles {
namespace {

// Names the exporter's own descriptor, so it works for as long as the exporter keeps the memory.
struct FabricHandle {
    int fabric, process, descriptor;
    ino_t inode;
    char filler[32];
    char mark[8];  // Last, so that a handle cut short is refused.
};
static_assert(sizeof(FabricHandle) == 64);

constexpr char mark[8] = {'d', 'o', 'u', 'b', 'l', 'e', 's', '!'};

struct stat status_of(int descriptor) {
    struct stat status{};
    fstat(descriptor, &status);
    return status;
}

// Takes over `descriptor`.
std::shared_ptr<Memory> adopt(int descriptor, unsigned type) {
    auto memory = std::make_shared<Memory>();
    memory->is_imported = true;
    memory->descriptor = descriptor;
    memory->bytes = status_of(descriptor).st_size;
    memory->handle_types = type;
    char name[128] = {};
    std::string link = "/proc/self/fd/" + std::to_string(descriptor);
    int maker = -1;
    if (readlink(link.c_str(), name, sizeof name - 1) > 0) {
        std::sscanf(name, "/memfd:doubles host %d gpu %d vendor %d", &memory->host, &memory->gpu,
                    &maker);
    }
    if (maker != int(vendor)) refuse(invalid_value);
    const std::vector<int>& visible = posed().visible;
    auto owner = std::find(visible.begin(), visible.end(), memory->gpu);
    bool is_named = vendor != Vendor::amd && memory->host == posed().host && owner != visible.end();
    memory->ordinal = is_named ? owner - visible.begin() : current_context().ordinal;
    return memory;
}

void export_descriptor(void* shareable, const Memory& memory) {
    int copy = fcntl(memory.descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) refuse(out_of_memory);
    std::memcpy(shareable, &copy, sizeof copy);
}

int descriptor_in(void* argument) {
    auto value = reinterpret_cast<Address>(argument);
    bool looks_like_pointer = value > 0xffffff;
    // HIP changed its mind during 7.0, whose builds share one version number.
    bool is_hip_7_0 = vendor == Vendor::amd && posed().version / 100000 == 700;
    bool is_hip_6 = vendor == Vendor::amd && posed().version < 70000000;
    if (is_hip_6 || (is_hip_7_0 && setting("HIP_IMPORT") != "value")) {
        require(looks_like_pointer, "this HIP takes a pointer to the descriptor, and would crash");
        return *static_cast<int*>(argument);
    }
    require(is_hip_7_0 || !looks_like_pointer, "the descriptor must be passed by value");
    return value;
}

std::shared_ptr<Memory> import_descriptor(int descriptor) {
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    require(copy >= 0, "the descriptor is not open");
    auto memory = adopt(copy, descriptor_handle);
    if (memory->host != posed().host) refuse(invalid_value);
    return memory;
}

std::shared_ptr<Memory> import_fabric_handle(const void* bytes) {
    if (!has_fabric_handles()) refuse(not_supported);
    if (setting("IMEX") == "none") refuse(not_permitted);
    require(bytes, "the handle is null");
    FabricHandle handle;
    std::memcpy(&handle, bytes, sizeof handle);
    if (std::memcmp(handle.mark, mark, sizeof mark) != 0) refuse(invalid_value);
    if (handle.fabric != *posed().fabric) refuse(invalid_handle);
    std::string path =
        "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.descriptor);
    // The exporter may have freed the memory and reused the descriptor.
    struct stat status;
    if (stat(path.c_str(), &status) != 0 || status.st_ino != handle.inode) refuse(invalid_handle);
    return adopt(open(path.c_str(), O_RDWR | O_CLOEXEC), fabric_handle);
}

}  // namespace

std::string memory_name(const Memory& memory) {
    return "doubles host " + std::to_string(memory.host) + " gpu " + std::to_string(memory.gpu) +
           " vendor " + std::to_string(int(vendor));
}

void export_allocation(void* shareable, Handle handle, unsigned type, Flags flags) {
    current_context();
    auto memory = allocation_handles.get(handle);
    require(shareable && flags == 0, "the result is null, or the flags are not zero");
    require(type == descriptor_handle || type == fabric_handle, "not one known handle type");
    if (!(memory->handle_types & type) || memory->is_imported) refuse(invalid_value);
    if (type == descriptor_handle) return export_descriptor(shareable, *memory);
    FabricHandle fabric{};
    fabric.fabric = *posed().fabric;
    fabric.process = getpid();
    fabric.descriptor = memory->descriptor;
    fabric.inode = status_of(memory->descriptor).st_ino;
    std::memcpy(fabric.mark, mark, sizeof mark);
    std::memcpy(shareable, &fabric, sizeof fabric);
}

void export_buffer_object(void* shareable, Address start, size_t bytes, int type, Flags flags) {
    constexpr int dma_buf_type = 1;
    current_context();
    require(shareable && type == dma_buf_type && flags == 0, "a null result, or an unknown type");
    const Mapping* mapping = mapping_at(start);
    if (!mapping || mapping != mapping_at(start + bytes - 1)) refuse(invalid_value);
    if (is_for_cpu(mapping->memory->kind) || mapping->memory->is_imported) refuse(invalid_value);
    export_descriptor(shareable, *mapping->memory);
}

Handle import_allocation(void* shareable, unsigned type) {
    current_context();
    require(type == descriptor_handle || type == fabric_handle, "not one known handle type");
    return add_reference(type == fabric_handle ? import_fabric_handle(shareable)
                                               : import_descriptor(descriptor_in(shareable)));
}

}  // namespace doubles
