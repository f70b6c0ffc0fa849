// Host memory of the caller's own, made visible to kernels. They run in another process, so it
// must be a shared mapping of a memfd. They find it at an address that the CPU cannot use.
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "areas.h"
#include "model/memory.h"
#include "model/streams.h"

namespace doubles {
namespace {

struct Registration {
    size_t bytes;
    Address device;
    int ordinal;
    bool is_io = false;
};

auto& registrations = lasting<std::map<Address, Registration>>();

std::vector<std::string> matches(const std::string& pattern) {
    glob_t found{};
    glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
    std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
    return paths;
}

int open_memfd_of(const std::string& process, ino_t inode) {
    for (const std::string& path : matches("/proc/" + process + "/fd/*")) {
        char name[8] = {};
        struct stat status;
        if (readlink(path.c_str(), name, 7) < 0 || std::string(name) != "/memfd:") continue;
        if (stat(path.c_str(), &status) != 0 || status.st_ino != inode) continue;
        // It may be a descriptor that another thread is just closing.
        int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
        if (file >= 0 && fstat(file, &status) == 0 && status.st_ino == inode) return file;
        if (file >= 0) close(file);
    }
    return -1;
}

// Only root may open a mapping's file. Others find it open here, or in the rank that made it.
int open_file_of(const Area& area) {
    char path[64];
    std::snprintf(path, sizeof path, "/proc/self/map_files/%zx-%zx", area.start, area.end);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file >= 0 || (file = open_memfd_of("self", area.inode)) >= 0) return file;
    for (const std::string& list : matches("/proc/" + std::to_string(getppid()) + "/task/*")) {
        std::ifstream children(list + "/children");
        for (std::string sibling; children >> sibling;) {
            if ((file = open_memfd_of(sibling, area.inode)) >= 0) return file;
        }
    }
    misuse(not_supported, "the double finds no descriptor for " + hex(area.start));
}

void remove(Address start) {
    auto [bytes, device, ordinal, is_io] = registrations.extract(start).mapped();
    reservations.erase(device - device % page_bytes);
    if (is_io) {
        for (Context* context : active_contexts()) hide_io_memory(*context, device);
        return;
    }
    for (Address at = device; at < device + bytes;) {
        size_t piece = mappings.at(at).bytes;
        remove_mapping(at);
        at += piece;
    }
}

void require_no_overlap(Address start, size_t bytes) {
    for (const auto& [other, registration] : registrations) {
        if (other >= start + bytes || start >= other + registration.bytes) continue;
        misuse(already_registered, "the range overlaps one that is registered");
    }
}

void register_io_memory(Address start, size_t bytes, unsigned flags, int ordinal) {
    admit_io_memory(flags);
    Address device = reserve(page_bytes, page_bytes, false) + start % page_bytes;
    for (Context* context : active_contexts()) show_io_memory(*context, start, bytes, device);
    registrations[start] = {bytes, device, ordinal, true};
}

}  // namespace

void register_host_memory(Address start, size_t bytes, unsigned flags) {
    constexpr unsigned portable = 1, mapped = 2;
    const Context& context = current_context();
    require_no_capture_forbids();
    if (setting("HOST_REGISTER") == "none") refuse(not_supported);
    require_no_overlap(start, bytes);
    if (is_io_memory(start, bytes)) return register_io_memory(start, bytes, flags, context.ordinal);
    require(flags == (portable | mapped), "the double registers only as portable and mapped");
    require(bytes > 0 && (start | bytes) % page_bytes == 0, "the range is not whole pages");
    size_t total = bytes;
    for (const auto& [other, registration] : registrations) total += registration.bytes;
    if (total > size_t(number_setting("HOST_REGISTER").value_or(INT64_MAX))) refuse(out_of_memory);
    std::vector<std::shared_ptr<Memory>> pieces;
    for (Address at = start; at < start + bytes; at += pieces.back()->bytes) {
        Area area = area_at(at);
        require(area.is_shared && area.is_memfd, "the double registers only shared memfds");
        Memory& memory = *pieces.emplace_back(std::make_shared<Memory>());
        memory.kind = MemoryKind::pinned;
        memory.descriptor = open_file_of(area);
        memory.offset = area.offset + at - area.start;
        memory.bytes = std::min(area.end, start + bytes) - at;
        memory.registered_at = at;
        memory.ordinal = context.ordinal;
    }
    Address device = reserve(bytes, page_bytes, false);
    for (const auto& piece : pieces) add_mapping(device + piece->registered_at - start, piece);
    registrations[start] = {bytes, device, context.ordinal};
}

void unregister_host_memory(Address start) {
    Context& context = current_context();
    require_no_capture_forbids();
    wait_for_device(context);
    if (!registrations.count(start)) misuse(not_registered, hex(start) + " starts no registration");
    Registration was = registrations.at(start);
    remove(start);
    require(was.is_io ? is_io_memory(start, was.bytes) : area_at(start).is_memfd,
            "the memory was unmapped while it was registered");
}

void show_registers_to(Context& context) {
    for (const auto& [start, each] : registrations) {
        if (each.is_io) show_io_memory(context, start, each.bytes, each.device);
    }
}

Address registered_device_address(Address host) {
    auto after = registrations.upper_bound(host);
    if (after == registrations.begin()) return 0;
    const auto& [start, registration] = *std::prev(after);
    return host - start < registration.bytes ? registration.device + host - start : 0;
}

int forget_registrations(const Context& context) {
    int before = count_registrations();
    for (auto at = registrations.begin(); at != registrations.end();) {
        const auto& [start, registration] = *at++;
        if (registration.ordinal == context.ordinal) remove(start);
    }
    return before - count_registrations();
}

int count_registrations() { return registrations.size(); }

}  // namespace doubles
