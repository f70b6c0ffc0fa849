// What the kernels of the host's one-sided operations share.
#ifndef SYMHEAP_TARGET_H
#define SYMHEAP_TARGET_H

#include "symheap.h"

namespace symheap {
namespace detail {

// After a failure the work is left undone. The kernel that gave up may not have said so yet, and
// the host must not take this one's end for success.
SYMHEAP_INLINE bool reports_failure(const TeamView &team) {
    bool has_failed = team.has_failed();
    if (has_failed) {
        store_release(&team.state->status->is_failing, u64(1));
    }
    return has_failed;
}

// An element of a window, and where the value that it held goes, unless that is null.
struct Target {
    TeamView team;
    // Null on a far member, where it has a packed key. For a NIC: its owner's address and its key.
    void *word;
    u64 key;
    void *result;
    u32 bytes;
    u32 member;

    SYMHEAP_INLINE void deliver(u64 value) const {
        if (result != nullptr && bytes == 4) {
            *(u32 *)result = u32(value);
        } else if (result != nullptr) {
            *(u64 *)result = value;
        }
    }
};

} // namespace detail
} // namespace symheap

#endif
