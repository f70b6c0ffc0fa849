// This process's mappings, from /proc/self/maps.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace doubles {

struct Area {
    std::uintptr_t start = 0, end = 0;
    std::size_t offset = 0;
    ino_t inode = 0;
    bool is_shared = false, is_memfd = false;
};

// All zeros if nothing is mapped there.
inline Area area_at(std::uintptr_t address) {
    Area found;
    std::FILE* maps = std::fopen("/proc/self/maps", "re");
    char* line = nullptr;
    for (std::size_t room = 0; maps && !found.end && getline(&line, &room, maps) > 0;) {
        Area area;
        char rights[5] = {};
        std::sscanf(line, "%zx-%zx %4s %zx %*s %lu", &area.start, &area.end, rights, &area.offset,
                    &area.inode);
        area.is_shared = rights[3] == 's';
        area.is_memfd = std::strstr(line, "/memfd:");
        if (address >= area.start && address < area.end) found = area;
    }
    std::free(line);
    if (maps) std::fclose(maps);
    return found;
}

}  // namespace doubles
