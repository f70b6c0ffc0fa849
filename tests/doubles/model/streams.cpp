#include "model/streams.h"

#include <unistd.h>

namespace doubles {
namespace {

constexpr Handle legacy_stream = 1, per_thread_stream = 2;
constexpr unsigned non_blocking = 1, disable_timing = 2, external = 1;

auto& streams = lasting<Handles<Stream>>();
auto& events = lasting<Handles<Event>>();
// By context and thread; thread 0 stands for the legacy stream.
auto& default_streams =
    lasting<std::map<std::pair<const Context*, int>, std::shared_ptr<Stream>>>();

std::shared_ptr<Stream> default_stream(Context& context, int thread) {
    std::shared_ptr<Stream>& stream = default_streams[{&context, thread}];
    if (!stream) {
        stream = std::make_shared<Stream>();
        stream->context = &context;
        stream->is_legacy = thread == 0;
    }
    return stream;
}

// The legacy stream and the blocking streams wait for each other.
std::vector<TaskPointer> predecessors(Stream& stream) {
    std::vector<TaskPointer> tasks{stream.task};
    if (stream.is_legacy) {
        for (Stream* other : streams_of(*stream.context)) {
            if (!other->is_blocking) continue;
            if (other->capture) {
                invalidate(*other->capture, capture_implicit,
                           "the default stream is used while a blocking stream is captured");
            }
            tasks.push_back(other->task);
        }
    } else if (stream.is_blocking) {
        tasks.push_back(default_stream(*stream.context, 0)->task);
    }
    return tasks;
}

TaskPointer end_of(Handle handle) {
    auto stream = stream_named(handle);
    if (stream->capture)
        invalidate(*stream->capture, capture_unsupported, "the stream is captured");
    require_no_capture_forbids();
    return stream->is_legacy ? submit(*stream->context, nullptr, predecessors(*stream))
                             : stream->task;
}

std::shared_ptr<Event> uncaptured_event(Handle handle) {
    auto event = events.get(handle);
    if (event->capture) {
        invalidate(*event->capture, captured_event, "the event was last recorded in a capture");
    }
    require_no_capture_forbids();
    refuse_if_failed(*event->context);
    return event;
}

bool is_external(unsigned flags, const Stream& stream) {
    require(flags <= external, "unknown flags");
    if (flags != external) return false;
    require(vendor != Vendor::amd, "the double of HIP has no external events");
    if (!stream.capture) misuse(illegal_state, "an event can be external only in a capture");
    return true;
}

template <typename Map>
void erase_owned(Map& objects, const Context& context) {
    for (auto at = objects.begin(); at != objects.end();) {
        at = at->second->context == &context ? objects.erase(at) : std::next(at);
    }
}

}  // namespace

std::shared_ptr<Stream> stream_named(Handle handle) {
    Context& context = current_context();
    if (handle <= legacy_stream) return default_stream(context, 0);
    if (handle == per_thread_stream) return default_stream(context, gettid());
    auto stream = streams.get(handle);
    require_current(*stream->context, "stream");
    return stream;
}

std::shared_ptr<Event> event_named(Handle event) { return events.get(event); }

std::vector<Stream*> streams_of(const Context& context) {
    std::vector<Stream*> owned;
    for (const auto& [handle, stream] : streams) {
        if (stream->context == &context) owned.push_back(stream.get());
    }
    for (const auto& [key, stream] : default_streams) {
        if (stream->context == &context) owned.push_back(stream.get());
    }
    return owned;
}

void enqueue(Stream& stream, std::shared_ptr<const Work> work, TaskPointer also_after) {
    static const bool shares_queues = setting("QUEUES").has_value();
    if (stream.capture) return capture_work(stream, std::move(work));
    std::vector<TaskPointer> after = predecessors(stream);
    after.push_back(std::move(also_after));
    if (shares_queues) {
        for (const Stream* other : streams_of(*stream.context)) {
            if (other->queue == stream.queue) after.push_back(other->task);
        }
    }
    stream.task = submit(*stream.context, std::move(work), after);
}

Handle create_stream(unsigned flags) {
    static const long long queues = std::max(number_setting("QUEUES").value_or(1), 1ll);
    static long long created = 0;
    require(flags <= non_blocking, "unknown flags");
    auto stream = std::make_shared<Stream>();
    stream->context = &current_context();
    stream->is_blocking = flags != non_blocking;
    stream->queue = ++created % queues;
    return streams.add(stream);
}

void destroy_stream(Handle handle) {
    if (auto capture = streams.get(handle)->capture) {
        invalidate(*capture, capture_unsupported, "the stream is captured");
    }
    streams.take(handle);
}

void query_stream(Handle stream) {
    if (!is_finished(end_of(stream))) refuse(not_ready);
}

void synchronize_stream(Handle stream) {
    wait_for(end_of(stream));
    current_context();
}

void synchronize_device() {
    Context& context = current_context();
    for (const Stream* stream : streams_of(context)) {
        if (!stream->capture) continue;
        invalidate(*stream->capture, capture_unsupported, "a stream of the context is captured");
    }
    wait_for_device(context);
    refuse_if_failed(context);
}

Handle create_event(unsigned flags) {
    constexpr unsigned hip_fence_flags = 0xe0000000;
    require((vendor == Vendor::amd ? flags & ~hip_fence_flags : flags) < 8, "unknown flags");
    auto event = std::make_shared<Event>();
    event->context = &current_context();
    event->has_timing = !(flags & disable_timing);
    return events.add(event);
}

void destroy_event(Handle event) { events.take(event); }

void record_event(Handle handle, Handle stream_handle, unsigned flags) {
    auto stream = stream_named(stream_handle);
    auto event = events.get(handle);
    require_current(*event->context, "event");
    bool is_node = is_external(flags, *stream);
    if (stream->capture) return capture_record(*stream, handle, is_node);
    enqueue(*stream, nullptr);
    static_cast<Position&>(*event) = *stream;
}

void wait_for_event(Handle stream_handle, Handle handle, unsigned flags) {
    auto stream = stream_named(stream_handle);
    auto event = events.get(handle);
    bool is_node = is_external(flags, *stream);
    if (stream->capture || event->capture) return capture_wait(*stream, handle, is_node);
    enqueue(*stream, nullptr, event->task);
}

void query_event(Handle event) {
    if (!is_finished(uncaptured_event(event)->task)) refuse(not_ready);
}

void synchronize_event(Handle handle) {
    auto event = uncaptured_event(handle);
    wait_for(event->task);
    refuse_if_failed(*event->context);
}

float elapsed_milliseconds(Handle start, Handle end) {
    auto time_of = [](Handle handle) {
        auto event = uncaptured_event(handle);
        if (!event->has_timing || !event->task) misuse(invalid_handle, "the event has no time");
        if (!event->task->is_finished) refuse(not_ready);
        return event->task->time;
    };
    return std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
}

void forget_streams(const Context& context) {
    erase_owned(streams, context);
    erase_owned(default_streams, context);
    erase_owned(events, context);
}

void count_stream_leaks(const Context* context, Leaks& leaks) {
    for (const auto& [handle, stream] : streams) {
        leaks["streams"] += !context || stream->context == context;
    }
    for (const auto& [handle, event] : events) {
        leaks["events"] += !context || event->context == context;
    }
}

}  // namespace doubles
