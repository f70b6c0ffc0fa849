// Work in flight: tasks that start when those before them have finished.
#pragma once

#include <chrono>
#include <functional>

#include "hooks.h"
#include "model/context.h"

namespace doubles {

using Clock = std::chrono::steady_clock;

// A kernel, work for the CPU (a copy, say), or with neither a mere point in a stream.
struct Work {
    std::string launch;  // A protocol::Launch with its arguments.
    Handle module = 0;
    std::vector<Operand> operands;  // Checked when enqueued, and again when run.
    HostWork run;
    const char* function = current_function();
};

struct Task {
    std::uint64_t number;
    Context* context;
    std::shared_ptr<const Work> work;  // Null for a mere point.
    int awaited = 0;
    std::vector<TaskPointer> followers;
    bool is_launched = false, is_finished = false;
    Clock::time_point time;  // Of its submission, then of its end.
};

inline bool is_finished(const TaskPointer& task) { return !task || task->is_finished; }

// `after` may hold nulls.
TaskPointer submit(Context& context, std::shared_ptr<const Work> work,
                   const std::vector<TaskPointer>& after);

void wait_for(TaskPointer task);
// For all that was submitted before the call.
void wait_for_device(Context& context);

void finish_kernel(Context& context, std::uint64_t task);
// Sets the sticky error and drops the context's work. A message is reported as a broken rule.
void fail_context(Context& context, Status status, const std::string& message);

}  // namespace doubles
