// Writes that a NIC has acknowledged, and that are still on their way to a GPU. There are none
// unless DOUBLES_NIC_POSTED says how long they take.
#pragma once

#include <cstddef>

namespace doubles::nic {

// A `transfer` that first pushes the posted writes that it may not pass. If it `may_linger`, it may
// become one itself.
void transfer_in_order(char* memory, char* packet, std::size_t bytes, bool is_to_memory,
                       bool may_linger = false);
void land_due_writes();
void land_all_writes();

}  // namespace doubles::nic
