#include "nic/posted_writes.h"

#include <algorithm>
#include <deque>

#include "machine.h"
#include "nic/engine.h"
#include "nic/pages.h"

namespace doubles::nic {
namespace {

struct Write {
    char* memory;
    std::string bytes;
    Microseconds due;
};

auto& writes = *new std::deque<Write>;

void land_first() {
    Write& write = writes.front();
    transfer(write.memory, write.bytes.data(), write.bytes.size(), true);
    writes.pop_front();
}

// On a GPU that promises no order, a flag overtakes the data before it.
bool passes(const char* memory, size_t bytes) {
    static const bool is_unordered = number_setting("WRITE_ORDER") == 0;
    auto overlaps = [&](const Write& write) {
        return memory < write.memory + write.bytes.size() && write.memory < memory + bytes;
    };
    return is_unordered && bytes <= sizeof(uint64_t) &&
           std::none_of(writes.begin(), writes.end(), overlaps);
}

}  // namespace

void transfer_in_order(char* memory, char* packet, size_t bytes, bool is_to_memory,
                       bool may_linger) {
    static const Microseconds delay = number_setting("NIC_POSTED").value_or(0);
    if (delay > 0 && !(is_to_memory && passes(memory, bytes))) {
        if (is_to_memory && may_linger) {
            wake_at(writes.emplace_back(Write{memory, {packet, bytes}, now() + delay}).due);
            return;
        }
        land_all_writes();
    }
    transfer(memory, packet, bytes, is_to_memory);
}

void land_due_writes() {
    while (!writes.empty() && has_come(writes.front().due)) land_first();
}

void land_all_writes() {
    while (!writes.empty()) land_first();
}

}  // namespace doubles::nic
