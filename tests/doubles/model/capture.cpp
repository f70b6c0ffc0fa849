#include <unistd.h>

#include <set>

#include "model/kernels.h"
#include "model/streams.h"

namespace doubles {

// The first node of a graph is its root, and every other comes after earlier ones.
struct Node {
    std::vector<size_t> after;
    std::shared_ptr<const Work> work = nullptr;
    Handle recorded_event = 0, awaited_event = 0;
};

struct Graph {
    static constexpr const char* noun = "graph";
    Context* context = nullptr;
    std::vector<Node> nodes;
    TaskPointer last_launch;
};

struct Capture : Graph {
    std::uint64_t id = 0;
    int mode = 0, thread = 0;
    const Stream* origin = nullptr;
    bool is_invalid = false;
};

namespace {

enum Mode { global_mode, thread_local_mode, relaxed_mode };

auto& ongoing = lasting<std::set<Capture*>>();
auto& graphs = lasting<Handles<Graph>>();
auto& executables = lasting<Handles<Graph>>();
thread_local int thread_mode = global_mode;

Node& add_node(Stream& stream) {
    std::vector<Node>& nodes = stream.capture->nodes;
    if (stream.capture->is_invalid) refuse(capture_invalidated);
    nodes.push_back({{stream.node}});
    stream.node = nodes.size() - 1;
    return nodes.back();
}

bool is_all_before(const std::vector<Node>& nodes, size_t last) {
    std::vector<bool> is_before(nodes.size());
    is_before[last] = true;
    for (size_t at = nodes.size(); at-- > 0;) {
        const Node& node = nodes[at];
        if (!is_before[at] && (node.work || node.recorded_event || node.awaited_event))
            return false;
        for (size_t earlier : node.after) is_before[earlier] = is_before[earlier] || is_before[at];
    }
    return true;
}

}  // namespace

void invalidate(Capture& capture, Status status, const char* why) {
    capture.is_invalid = true;
    misuse(status, why);
}

void require_no_capture_forbids() {
    if (thread_mode == relaxed_mode) return;
    for (Capture* capture : ongoing) {
        bool is_forbidden = capture->thread == gettid()
                                ? capture->mode != relaxed_mode
                                : capture->mode == global_mode && thread_mode == global_mode;
        if (!is_forbidden) continue;
        invalidate(*capture, capture_unsupported,
                   "a capture is under way, and this thread's capture mode forbids the call");
    }
}

void exchange_capture_mode(int& mode) {
    require(mode >= global_mode && mode <= relaxed_mode, "unknown capture mode");
    std::swap(mode, thread_mode);
}

void begin_capture(Handle handle, int mode) {
    static std::uint64_t last_id = 0;
    auto stream = stream_named(handle);
    require(mode >= global_mode && mode <= relaxed_mode, "unknown capture mode");
    if (stream->is_legacy) refuse(capture_unsupported);
    if (stream->capture) misuse(illegal_state, "the stream is captured already");
    auto capture = std::make_shared<Capture>();
    capture->context = stream->context;
    capture->nodes.resize(1);
    capture->id = ++last_id;
    capture->mode = mode;
    capture->thread = gettid();
    capture->origin = stream.get();
    ongoing.insert(capture.get());
    stream->capture = capture;
    stream->node = 0;
}

Handle end_capture(Handle handle) {
    auto stream = stream_named(handle);
    std::shared_ptr<Capture> capture = stream->capture;
    if (!capture) misuse(illegal_state, "the stream is not captured");
    if (capture->origin != stream.get()) {
        invalidate(*capture, capture_unmatched, "the capture began on another stream");
    }
    if (capture->mode != relaxed_mode && capture->thread != gettid()) {
        invalidate(*capture, capture_wrong_thread, "the capture began on another thread");
    }
    ongoing.erase(capture.get());
    for (Stream* member : streams_of(*stream->context)) {
        if (member->capture == capture) member->capture = nullptr;
    }
    if (capture->is_invalid) refuse(capture_invalidated);
    if (!is_all_before(capture->nodes, stream->node)) {
        misuse(capture_unjoined, "work on another stream was not joined to the capture's own");
    }
    return graphs.add(std::make_shared<Graph>(*capture));
}

void describe_capture(Handle handle, int* status, std::uint64_t* id) {
    enum { none, active, invalidated };
    auto stream = stream_named(handle);
    if (stream->is_legacy) {
        for (const Stream* other : streams_of(*stream->context)) {
            if (other->is_blocking && other->capture) refuse(capture_implicit);
        }
    }
    const Capture* capture = stream->capture.get();
    out(status) = !capture ? none : capture->is_invalid ? invalidated : active;
    if (id && *status == active) *id = capture->id;
}

void capture_work(Stream& stream, std::shared_ptr<const Work> work) {
    add_node(stream).work = std::move(work);
}

void capture_record(Stream& stream, Handle handle, bool is_external) {
    auto event = event_named(handle);
    add_node(stream).recorded_event = is_external ? handle : 0;
    if (!is_external) static_cast<Position&>(*event) = {nullptr, stream.capture, stream.node};
}

void capture_wait(Stream& stream, Handle handle, bool is_external) {
    auto event = event_named(handle);
    if (is_external) {
        add_node(stream).awaited_event = handle;
        return;
    }
    if (!event->capture) {
        if (!event->task) return;
        invalidate(*stream.capture, capture_isolation,
                   "the event was recorded outside the capture");
    }
    require(ongoing.count(event->capture.get()), "the event was recorded in a capture that ended");
    require_current(*event->context, "captured event");
    if (stream.is_legacy) {
        invalidate(*event->capture, capture_implicit, "the default stream cannot join a capture");
    }
    if (!stream.capture) {
        stream.capture = event->capture;
        stream.node = event->node;
    }
    if (stream.capture != event->capture) {
        invalidate(*stream.capture, capture_merge, "the event belongs to another capture");
    }
    add_node(stream).after.push_back(event->node);
}

Handle instantiate_graph(Handle handle) {
    auto graph = graphs.get(handle);
    require_current(*graph->context, "graph");
    return executables.add(std::make_shared<Graph>(*graph));
}

void launch_graph(Handle executable, Handle handle) {
    auto graph = executables.get(executable);
    auto stream = stream_named(handle);
    require_current(*graph->context, "graph");
    if (stream->capture) {
        invalidate(*stream->capture, capture_unsupported, "a graph's launch cannot be captured");
    }
    for (const Node& node : graph->nodes) {
        if (node.work && node.work->module) require_loaded(node.work->module);
        if (node.recorded_event) event_named(node.recorded_event);
        if (node.awaited_event) event_named(node.awaited_event);
    }
    // Launches of one graph never overlap.
    enqueue(*stream, nullptr, graph->last_launch);
    std::vector<TaskPointer> tasks;
    for (const Node& node : graph->nodes) {
        std::vector<TaskPointer> after{stream->task};
        for (size_t earlier : node.after) after.push_back(tasks[earlier]);
        if (node.awaited_event) after.push_back(event_named(node.awaited_event)->task);
        tasks.push_back(submit(*graph->context, node.work, after));
        if (node.recorded_event) {
            static_cast<Position&>(*event_named(node.recorded_event)) = {tasks.back(), nullptr};
        }
    }
    graph->last_launch = stream->task = submit(*graph->context, nullptr, tasks);
}

void destroy_graph(Handle graph) { graphs.take(graph); }

void destroy_executable_graph(Handle executable) { executables.take(executable); }

void count_graph_leaks(Leaks& leaks) {
    leaks["graphs"] = graphs.size() + executables.size();
    leaks["unended captures"] = ongoing.size();
}

}  // namespace doubles
