// The NICs' thread, of which a process has one. One lock guards all of the double's state.
#pragma once

#include <mutex>

#include "nic/ports.h"

namespace doubles::nic {

using Microseconds = std::int64_t;
constexpr Microseconds never = INT64_MAX;

std::mutex& engine_mutex();
// Where the processes of one run of tests/with-doubles meet.
std::string shared_folder();

// A queue pair's number starts with that of its process, under which the process listens.
constexpr int queue_pair_bits = 12;
// Starts the thread if need be. Returns the process's number, or 0 and sets errno.
uint32_t start_engine();
// A socket to the process that has a queue pair, or -1.
int dial(uint32_t queue_pair);
void close_sockets_in_child();
// For the one front whose requests come by no call. The thread wakes when `descriptor` is readable,
// and runs `advance` before it looks at the queue pairs.
void add_front(int descriptor, void (*advance)(bool is_readable));

Microseconds now();
// Has the thread look at everything again, at this time or before.
void wake_at(Microseconds time);
// The same at once, but from a call only.
void wake_if_asleep();
// Whether `time` has come. If not, the thread wakes then.
bool has_come(Microseconds time);
// How long the next step dawdles, which is mostly not at all.
Microseconds random_lag();

}  // namespace doubles::nic
