// What the kernels of dispatch and combine are given, and what they keep between calls.
// ops/src/device/experts/parameters.rs has the same structs.
#ifndef SYMHEAP_EXPERTS_JOB_H
#define SYMHEAP_EXPERTS_JOB_H

#include "lane.h"
#include "symheap/copy.h"

namespace symheap::experts {

using namespace detail;

constexpr u32 THREADS = SYMHEAP_THREADS;
constexpr u32 MOST_EXPERTS = SYMHEAP_MOST_EXPERTS;
constexpr u32 MOST_TOP_K = SYMHEAP_MOST_TOP_K;
constexpr u32 SCALE_BLOCK = SYMHEAP_SCALE_BLOCK;

// In place of an expert, a member or a row.
constexpr u32 NOWHERE = ~0u;

enum class Type : u32 { F32, F16, BF16, E4M3, E5M2 };

// How a member's mailroom is reached.
struct Route {
    // Null for a far member.
    char *address;
    // Of its mailroom in far memory, and the `Request::keys` for it.
    u64 key;
    u64 nic_keys;
};

// Starts a dispatch's message from one member to another. A count for each of the receiver's experts
// follows it, and then a *record* for each token: its row, its scales and an `Entry` for each slot.
struct alignas(16) Summary {
    u32 records;
    // The rows that they become, and so the results that come back.
    u32 results;
    // Where those start among all that the sender gets.
    u32 first_result;
};

struct alignas(16) Entry {
    // NOWHERE for a slot that is empty, or repeats an earlier one.
    u32 expert;
    // Among the sender's tokens for that expert.
    u32 position;
    // Among the results that the expert's owner returns to the sender.
    u32 result;
    // The slot's index in the sender's ids.
    u32 source;
};

// Where a slot's result will come from.
struct alignas(8) Origin {
    u32 member;
    u32 result;
};

// Only this rank's kernels use it.
struct Board {
    Route routes[MOST_MEMBERS];
    // Those of the last dispatch.
    Summary sent[MOST_MEMBERS];
    Summary received[MOST_MEMBERS];
    u32 tokens;
    u32 rows_needed;
    // The exchanges that have ended. If one is open: its `Job::kind`, and what its flags hold.
    u32 exchanges;
    u32 open_kind;
    u64 stamp;
    // Zero between kernels.
    u32 arrivals;
    u32 departures;
    u32 has_all;
};

struct Job {
    Board *board;
    // By slot of our tokens.
    Origin *origins;
    // By member, `most_results` apart: the row of each result that it is owed.
    u32 *owed;
    // By our expert and then by member: the first row of that member's tokens.
    u32 *starts;
    // Our mailroom in far memory, if any member is far.
    char *far;
    // A mailroom has two sets of flags, and two inboxes. In far memory outboxes follow.
    u64 inboxes_at;
    u64 inbox_bytes;
    u64 outboxes_at;
    u64 outbox_bytes;
    // From a member's outbox to its other one. Zero if one is enough.
    u64 outbox_sides;
    u64 message_bytes;
    // Within a message.
    u32 records_at;
    u32 record_bytes;
    // Within a record.
    u32 scales_at;
    u32 entries_at;
    // Of a row, as it is dispatched and as it is combined, and the latter's pitch in a mailroom.
    u32 row_bytes;
    u32 result_bytes;
    u32 result_pitch;
    u32 most_results;
    u32 experts;
    // Each member has so many experts, and the first `spare` members one more.
    u32 each;
    u32 spare;
    u32 top_k;
    u32 hidden;
    u32 scales;
    u32 max_tokens;
    u32 align;
    // The room of each expert, if that is fixed.
    u32 padded_rows;
    Type dtype;
    Type row_dtype;
    // Dispatch or combine. Never zero.
    u32 kind;

    SYMHEAP_INLINE u32 first_expert(u32 member) const {
        return member * each + (member < spare ? member : spare);
    }

    SYMHEAP_INLINE u32 experts_of(u32 member) const { return each + (member < spare); }

    SYMHEAP_INLINE u32 owner(u32 expert) const {
        return expert < spare * (each + 1) ? expert / (each + 1) : (expert - spare) / each;
    }

    SYMHEAP_INLINE u32 room(u32 count) const {
        return padded_rows != 0 ? padded_rows : (count + align - 1) / align * align;
    }

    SYMHEAP_INLINE u64 record_at(u32 index) const { return records_at + u64(index) * record_bytes; }
};

struct Tokens {
    const char *values;
    // Null unless the values are FP8.
    const char *scales;
    const void *ids;
    u32 count;
    u32 has_long_ids;

    SYMHEAP_INLINE long long id(u32 index) const {
        return has_long_ids ? ((const long long *)ids)[index] : ((const int *)ids)[index];
    }
};

struct Batches {
    char *rows;
    char *scales;
    u32 *counts;
    // May be null.
    u32 *sources;
    u64 capacity;
};

struct Results {
    const char *rows;
    u64 capacity;
};

struct Sums {
    const float *weights;
    char *output;
    u64 count;
};

static_assert(sizeof(Board) == SYMHEAP_BOARD_BYTES && sizeof(Job) == SYMHEAP_JOB_BYTES &&
                  THREADS >= MOST_MEMBERS,
              "the host lays them out differently");

} // namespace symheap::experts

#endif
