#include "model/tasks.h"

#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <thread>

#include "model/memory.h"

namespace doubles {
namespace {

auto& has_progressed = lasting<std::condition_variable_any>();
auto& has_host_work = lasting<std::condition_variable_any>();
auto& ready_host_work = lasting<std::deque<TaskPointer>>();
std::uint64_t last_number = 0;

void run_host_work_late();

// Returns false if there is nothing to run.
bool start(const TaskPointer& task) {
    if (!task->work || task->context->sticky != success) return false;
    if (task->work->run) {
        static std::once_flag once;
        std::call_once(once, [] { std::thread(run_host_work_late).detach(); });
        ready_host_work.push_back(task);
        has_host_work.notify_one();
        return true;
    }
    std::string packet = task->work->launch;
    std::memcpy(&packet[offsetof(protocol::Launch, task)], &task->number, sizeof task->number);
    task->is_launched = true;
    task->context->device->launch(packet);
    return true;
}

void finish(TaskPointer first) {
    for (std::vector<TaskPointer> finished{first}; !finished.empty();) {
        TaskPointer task = std::move(finished.back());
        finished.pop_back();
        task->is_finished = true;
        task->time = Clock::now();
        task->work = nullptr;
        task->context->unfinished.erase(task->number);
        for (const TaskPointer& follower : task->followers) {
            if (--follower->awaited == 0 && !start(follower)) finished.push_back(follower);
        }
        task->followers.clear();
    }
    has_progressed.notify_all();
}

void run_next_host_work() {
    TaskPointer task = std::move(ready_host_work.front());
    ready_host_work.pop_front();
    Context& context = *task->context;
    const Work& work = *task->work;
    std::vector<void*> pointers;
    std::vector<std::vector<char>> lost;
    for (const Operand& operand : work.operands) {
        std::string problem = why_unreachable(context, operand);
        if (!problem.empty()) {
            fail_context(context, illegal_address,
                         std::string(work.function) + ", by the time it ran: " + problem);
            break;
        }
        bool is_lost = operand.is_written && loses_writes(context, operand.address);
        pointers.push_back(is_lost ? lost.emplace_back(operand.bytes).data()
                                   : cpu_view(operand.address));
    }
    if (context.sticky == success) {
        model_mutex().unlock();
        work.run(pointers);
        model_mutex().lock();
    }
    finish(task);
}

// Copies lag, so that a program that does not wait for one reads stale data. A thread that does
// wait runs them itself, at once.
void run_host_work_late() {
    const std::chrono::microseconds lag(number_setting("LAG").value_or(500));
    std::unique_lock lock(model_mutex());
    for (;;) {
        has_host_work.wait(lock, [] { return !ready_host_work.empty(); });
        Clock::time_point due = ready_host_work.front()->time + lag;
        if (Clock::now() >= due) {
            run_next_host_work();
            continue;
        }
        lock.unlock();
        std::this_thread::sleep_until(due);
        lock.lock();
    }
}

// Returns false at the deadline.
bool wait_until(const std::function<bool()>& is_over, Clock::time_point deadline) {
    while (!is_over()) {
        if (!ready_host_work.empty()) {
            run_next_host_work();
        } else if (has_progressed.wait_until(model_mutex(), deadline) == std::cv_status::timeout) {
            return false;
        }
    }
    return true;
}

}  // namespace

TaskPointer submit(Context& context, std::shared_ptr<const Work> work,
                   const std::vector<TaskPointer>& after) {
    auto task = std::make_shared<Task>();
    task->number = ++last_number;
    task->context = &context;
    task->work = std::move(work);
    task->time = Clock::now();
    for (const TaskPointer& earlier : after) {
        if (is_finished(earlier)) continue;
        earlier->followers.push_back(task);
        ++task->awaited;
    }
    task->is_finished = task->awaited == 0 && !start(task);
    if (!task->is_finished) context.unfinished.emplace(task->number, task);
    return task;
}

void wait_for(TaskPointer task) {
    wait_until([&] { return is_finished(task); }, Clock::time_point::max());
}

void wait_for_device(Context& context) {
    auto is_over = [&context, last = last_number] {
        return context.unfinished.empty() || context.unfinished.begin()->first > last;
    };
    if (wait_until(is_over, Clock::now() + std::chrono::seconds(10))) return;
    std::fprintf(stderr, "doubles: %s waits for all work on GPU %d, and has done so for 10 s\n",
                 current_function(), context.ordinal);
    wait_until(is_over, Clock::time_point::max());
}

void finish_kernel(Context& context, std::uint64_t task) {
    auto found = context.unfinished.find(task);
    if (found != context.unfinished.end()) finish(found->second);
}

void fail_context(Context& context, Status status, const std::string& message) {
    if (context.sticky != success) return;
    context.sticky = status;
    if (!message.empty()) report_broken_rule(message);
    for (const auto& [number, task] : std::map(context.unfinished)) {
        if (task->is_launched && !task->is_finished) finish(task);
    }
}

}  // namespace doubles
