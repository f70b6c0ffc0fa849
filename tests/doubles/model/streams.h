// Streams and events (streams.cpp), their capture (capture.cpp), and copies (copies.cpp).
#pragma once

#include "model/tasks.h"

namespace doubles {

struct Capture;

// Where a stream or an event stands: after a task, or after a node of a capture.
struct Position {
    TaskPointer task;
    std::shared_ptr<Capture> capture;
    size_t node = 0;
};

struct Stream : Position {
    static constexpr const char* noun = "stream";
    Context* context = nullptr;
    bool is_blocking = true, is_legacy = false;
    int queue = 0;
};

struct Event : Position {
    static constexpr const char* noun = "event";
    Context* context = nullptr;
    bool has_timing = false;
};

Handle create_stream(unsigned flags);
void destroy_stream(Handle stream);
void query_stream(Handle stream);
void synchronize_stream(Handle stream);
void synchronize_device();

Handle create_event(unsigned flags);
void destroy_event(Handle event);
void record_event(Handle event, Handle stream, unsigned flags);
void wait_for_event(Handle stream, Handle event, unsigned flags);
void query_event(Handle event);
void synchronize_event(Handle event);
float elapsed_milliseconds(Handle start, Handle end);

// A stream of the current context.
std::shared_ptr<Stream> stream_named(Handle stream);
std::shared_ptr<Event> event_named(Handle event);
std::vector<Stream*> streams_of(const Context& context);
// Adds work, or with null a mere point, to the stream or to its capture.
void enqueue(Stream& stream, std::shared_ptr<const Work> work, TaskPointer also_after = nullptr);

void forget_streams(const Context& context);
void count_stream_leaks(const Context* context, Leaks& leaks);

void begin_capture(Handle stream, int mode);
Handle end_capture(Handle stream);
// `id` may be null.
void describe_capture(Handle stream, int* status, std::uint64_t* id);
void exchange_capture_mode(int& mode);
Handle instantiate_graph(Handle graph);
void launch_graph(Handle executable, Handle stream);
void destroy_graph(Handle graph);
void destroy_executable_graph(Handle executable);
void count_graph_leaks(Leaks& leaks);

void capture_work(Stream& stream, std::shared_ptr<const Work> work);
void capture_record(Stream& stream, Handle event, bool is_external);
void capture_wait(Stream& stream, Handle event, bool is_external);
[[noreturn]] void invalidate(Capture& capture, Status status, const char* why);
// For the calls that a capture's mode forbids.
void require_no_capture_forbids();

enum class Side { any, host, device };

struct Rows {
    Address address;
    Side side = Side::any;
    size_t pitch = 0;
};

void copy_async(Rows to, Rows from, size_t row_bytes, size_t rows, Handle stream);
void copy(Rows to, Rows from, size_t bytes);
void fill_async(Address to, std::uint32_t value, size_t value_bytes, size_t count, Handle stream);

}  // namespace doubles
