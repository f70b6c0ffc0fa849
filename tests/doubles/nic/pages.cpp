#include "nic/pages.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "areas.h"
#include "descriptors.h"
#include "machine.h"
#include "peer_memory.h"

namespace doubles::nic {
namespace {

constexpr size_t page = 4096;
size_t locked_bytes = 0;

size_t whole_pages(size_t bytes) { return (bytes + page - 1) / page * page; }

size_t lock_limit() {
    if (setting("MEMLOCK") != "rlimit") return number_setting("MEMLOCK").value_or(INT64_MAX);
    rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur;
}

std::unique_ptr<Pages> failed(int error) {
    errno = error;
    return nullptr;
}

// Takes over `file`.
std::unique_ptr<Pages> map_file(int file, size_t offset, size_t bytes) {
    size_t inner = offset % page, length = whole_pages(inner + bytes);
    void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset - inner);
    close(file);
    if (mapping == MAP_FAILED) return failed(ENOMEM);
    return std::unique_ptr<Pages>(
        new Pages{static_cast<char*>(mapping) + inner, mapping, length, {}, true});
}

std::unique_ptr<Pages> pin_peer_memory(std::uintptr_t address, size_t bytes) {
    if (setting("PEER_MEMORY") == "none") return failed(EFAULT);
    for (const char* name : {"libcuda.so.1", "libamdhip64.so.7", "libmusa.so.1"}) {
        void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
        void* hook = library ? dlsym(library, "doubles_peer_memory") : nullptr;
        if (!hook) continue;
        FileRange range;
        int file = reinterpret_cast<decltype(&doubles_peer_memory)>(hook)(address, bytes, &range);
        if (file >= 0) return map_file(file, range.offset, bytes);
    }
    return failed(EFAULT);
}

// A second mapping, which keeps the pages whatever becomes of the first. Null for private memory.
char* alias_of(char* start, size_t bytes) {
    void* mapped = mremap(start, 0, bytes, MREMAP_MAYMOVE);
    if (mapped == MAP_FAILED) return nullptr;
    // That followed the first mapping's file, whereas the range may go on in other mappings.
    auto* alias = static_cast<char*>(mapped);
    auto first = reinterpret_cast<std::uintptr_t>(start);
    for (size_t done = 0; (done = area_at(first + done).end - first) < bytes;) {
        int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
        if (mremap(start + done, 0, bytes - done, flags, alias + done) != MAP_FAILED) continue;
        munmap(alias, bytes);
        return nullptr;
    }
    return alias;
}

bool is_hips_memory(int descriptor) {
    char name[128] = {};
    std::string link = "/proc/self/fd/" + std::to_string(descriptor);
    return readlink(link.c_str(), name, sizeof name - 1) > 0 &&
           std::strstr(name, hip_memory_suffix);
}

template <typename Unit>
void move_one(char* memory, char* packet, bool is_to_memory) {
    Unit value;
    if (is_to_memory) {
        std::memcpy(&value, packet, sizeof value);
        __atomic_store_n(reinterpret_cast<Unit*>(memory), value, __ATOMIC_RELEASE);
    } else {
        value = __atomic_load_n(reinterpret_cast<Unit*>(memory), __ATOMIC_ACQUIRE);
        std::memcpy(packet, &value, sizeof value);
    }
}

}  // namespace

Locked::~Locked() { locked_bytes -= bytes_; }

bool Locked::add(size_t bytes) {
    bytes = whole_pages(bytes);
    if (locked_bytes + bytes > lock_limit()) return false;
    locked_bytes += bytes;
    bytes_ += bytes;
    return true;
}

Pages::~Pages() {
    if (mapping) munmap(mapping, mapping_bytes);
}

std::unique_ptr<Pages> pin(std::uintptr_t address, size_t bytes, bool is_written) {
    size_t inner = address % page, length = whole_pages(inner + bytes);
    auto* first = reinterpret_cast<char*>(address - inner);
    unsigned char is_resident;
    if (mincore(first, 1, &is_resident) != 0) return pin_peer_memory(address, bytes);
    auto pages = std::make_unique<Pages>();
    if (!pages->locked.add(length)) return failed(ENOMEM);
    int advice = is_written ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    if (TEMP_FAILURE_RETRY(madvise(first, length, advice)) != 0) return failed(EFAULT);
    if (char* alias = alias_of(first, length)) {
        pages->mapping = first = alias;
        pages->mapping_bytes = length;
    }
    pages->start = first + inner;
    return pages;
}

std::unique_ptr<Pages> pin_dma_buf(int descriptor, size_t offset, size_t bytes) {
    if (setting("DMA_BUF").value_or("nic") != "nic") return failed(EOPNOTSUPP);
    if (fcntl(descriptor, F_GETFD) < 0) return failed(EBADF);
    FileRange range{};
    int file = -1;
    if (is_hips_memory(descriptor)) {
        file = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
        range.bytes = lseek(file, 0, SEEK_END);
    } else {
        receive_with_descriptor(descriptor, &range, sizeof range, file, MSG_PEEK | MSG_DONTWAIT);
    }
    if (file < 0) return failed(EINVAL);
    if (offset <= range.bytes && bytes <= range.bytes - offset) {
        return map_file(file, range.offset + offset, bytes);
    }
    close(file);
    return failed(EINVAL);
}

void transfer(char* memory, char* packet, size_t bytes, bool is_to_memory) {
    while (bytes > 0) {
        auto end = reinterpret_cast<std::uintptr_t>(memory + bytes);
        if (end % 8 == 0 && bytes >= 8) {
            for (; bytes >= 8; bytes -= 8) {
                move_one<std::uint64_t>(memory + bytes - 8, packet + bytes - 8, is_to_memory);
            }
        } else if (end % 4 == 0 && bytes >= 4) {
            bytes -= 4;
            move_one<std::uint32_t>(memory + bytes, packet + bytes, is_to_memory);
        } else {
            bytes -= 1;
            move_one<char>(memory + bytes, packet + bytes, is_to_memory);
        }
    }
}

}  // namespace doubles::nic
