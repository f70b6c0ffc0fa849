// Streams, kernels and graphs.
#include <unistd.h>

#include <thread>

#include "self_test/harness.h"

namespace {

constexpr int not_ready = 600;
enum { global_mode, thread_local_mode, relaxed_mode };

// Holds up `stream` until the returned word is set.
volatile int* closed_gate(Word stream) {
    volatile int* gate = pinned_memory();
    OK(launch(kernel("wait_for_gate"), stream, Word(gate)));
    return gate;
}

CASE(a_copy_is_late, all, "LAG=60000000", nullptr) {
    use_gpu();
    volatile int* host = pinned_memory();
    Word own = stream();
    OK(copy_async(Word(host), device_memory(), 4, own));
    EXPECT(call("StreamQuery", own), not_ready);
    EXPECT(*host, 0);
    OK(call("StreamSynchronize", own));
    EXPECT(*host, 0x7ffd7ffd);
}

CASE(pageable_memory_is_read_before_the_call_returns, all, "LAG=60000000", nullptr) {
    use_gpu();
    volatile int value = 5;
    Word device = device_memory();
    OK(copy_async(device, Word(&value), 4, 0));
    value = 6;
    EXPECT(read_int(device), 5);
}

CASE(the_default_stream_holds_up_blocking_streams_only, all, "", nullptr) {
    use_gpu();
    Word blocking = stream(0), non_blocking = stream(), memory = device_memory();
    volatile int* gate = closed_gate(0);
    for (Word each : {blocking, non_blocking}) OK(call("MemsetD8Async", memory, 0, 4, each));
    OK(call("StreamSynchronize", non_blocking));
    EXPECT(call("StreamQuery", blocking), not_ready);
    *gate = 1;
    OK(call("StreamSynchronize", blocking));
}

CASE(an_event_orders_two_streams, all, "", nullptr) {
    use_gpu();
    Word first = stream(), second = stream(), done = event();
    OK(call("EventQuery", done));
    volatile int* gate = closed_gate(first);
    OK(call("EventRecord", done, first));
    OK(call("StreamWaitEvent", second, done, 0));
    EXPECT(call("StreamQuery", second), not_ready);
    *gate = 1;
    OK(call("StreamSynchronize", second));
    OK(call("EventQuery", done));
}

CASE(streams_may_share_a_queue, all, "QUEUES=1", nullptr) {
    use_gpu();
    Word first = stream(), second = stream(), done = event();
    closed_gate(first);
    OK(call("EventRecord", done, second));
    EXPECT(call("EventQuery", done), not_ready);
}

CASE(freeing_waits_for_the_whole_device, all, "", nullptr) {
    use_gpu();
    Word own = stream();
    for (bool is_pinned : {false, true}) {
        Word memory = is_pinned ? Word(pinned_memory()) : device_memory();
        volatile int* gate = closed_gate(own);
        std::thread opener([&] { usleep(20000), *gate = 1; });
        OK(call(is_pinned ? "MemFreeHost" : "MemFree_v2", memory));
        EXPECT(*gate, 1);
        opener.join();
    }
}

CASE(only_resident_blocks_start, all, "MULTIPROCESSORS=3 RESIDENT=2", nullptr) {
    use_gpu();
    Word waiter = kernel("wait_for_gate");
    volatile int *gate = pinned_memory(), *arrivals = pinned_memory();
    int resident;
    OK(call("OccupancyMaxActiveBlocksPerMultiprocessor", &resident, waiter, 1, 0));
    EXPECT(resident, 2);
    OK(launch(waiter, 0, Word(gate), Word(arrivals), 7));
    for (int block = 0; block < 6; ++block) {
        while (!arrivals[block]) usleep(100);
    }
    usleep(20000);
    EXPECT(arrivals[6], 0);
    *gate = 1;
    OK(call("StreamSynchronize", 0));
    EXPECT(arrivals[6], 1);
}

CASE(a_kernel_on_a_cpu_pointer_leaves_a_sticky_error, all, "", "kernel increment, block 0") {
    use_gpu();
    int local = 0;
    Word address;
    OK(launch(kernel("increment"), 0, Word(&local)));
    EXPECT(call("StreamSynchronize", 0), 700);
    EXPECT(call("MemAlloc_v2", &address, 8), 700);
}

CASE(a_kernel_cannot_write_what_it_may_only_read, all, "", "protected") {
    use_gpu();
    Word address = mapped(create());
    OK(grant(address, granule, 0, 1));
    OK(launch(kernel("increment"), 0, address));
    EXPECT(call("StreamSynchronize", 0), 700);
}

CASE(a_kernel_faults_past_an_allocation, all, "", "not mapped for this GPU") {
    use_gpu();
    OK(launch(kernel("increment"), 0, device_memory(256) + 256));
    EXPECT(call("StreamSynchronize", 0), 700);
}

CASE(threads_beyond_the_launch_bounds_are_refused, all, "", "gets 65 threads") {
    use_gpu();
    EXPECT(launch(kernel("increment"), 0, device_memory(), 0, 1, 65), 1);
}

CASE(large_shared_memory_needs_an_opt_in, all, "", "66000 bytes of shared memory") {
    use_gpu();
    Word increment = kernel("increment"), memory = device_memory();
    EXPECT(launch(increment, 0, memory, 0, 1, 1, 66000), 1);
    if (vendor == "amd") return;
    OK(call("FuncSetAttribute", increment, 8, 66000));
    OK(launch(increment, 0, memory, 0, 1, 1, 66000));
    EXPECT(call("FuncSetAttribute", increment, 8, 300000), 1);
}

Word instantiated(Word captured) {
    Word graph, executable;
    OK(call("StreamEndCapture", captured, &graph));
    OK(call("GraphInstantiateWithFlags", &executable, graph, 0));
    return executable;
}

CASE(a_graph_replays_work_of_two_streams, all, "", nullptr) {
    use_gpu();
    Word increment = kernel("increment"), origin = stream(), side = stream(), link = event();
    volatile int* counter = pinned_memory();
    OK(call("StreamBeginCapture_v2", origin, global_mode));
    for (auto [from, to] : {std::pair(origin, side), std::pair(side, origin)}) {
        OK(launch(increment, from, Word(counter)));
        OK(call("EventRecord", link, from));
        OK(call("StreamWaitEvent", to, link, 0));
    }
    Word graph = instantiated(origin);
    for (int replay = 0; replay < 1000; ++replay) OK(call("GraphLaunch", graph, side));
    OK(call("StreamSynchronize", side));
    EXPECT(*counter, 2000);
}

CASE(external_events_reach_out_of_a_graph, "nvidia", "", nullptr) {
    use_gpu();
    Word captured = stream(), other = stream(), before = event(), after = event();
    OK(call("StreamBeginCapture_v2", captured, global_mode));
    OK(call("StreamWaitEvent", captured, before, 1));
    OK(call("EventRecordWithFlags", after, captured, 1));
    Word graph = instantiated(captured);
    volatile int* gate = closed_gate(other);
    OK(call("EventRecord", before, other));
    OK(call("GraphLaunch", graph, captured));
    EXPECT(call("EventQuery", after), not_ready);
    *gate = 1;
    OK(call("EventSynchronize", after));
}

CASE(a_forbidden_call_invalidates_a_capture, all, "", "capture mode forbids") {
    use_gpu();
    Word captured = stream(), result;
    OK(call("StreamBeginCapture_v2", captured, thread_local_mode));
    EXPECT(call("MemAlloc_v2", &result, 8), 900);
    EXPECT(call("StreamEndCapture", captured, &result), 901);
}

CASE(a_global_capture_binds_other_threads, all, "", "capture mode forbids") {
    use_gpu();
    Word other = stream();
    OK(call("StreamBeginCapture_v2", stream(), global_mode));
    std::thread([&] { use_gpu(), EXPECT(call("StreamQuery", other), 900); }).join();
}

CASE(a_relaxed_thread_may_allocate_in_a_capture, all, "", nullptr) {
    use_gpu();
    Word captured = stream();
    int mode = relaxed_mode;
    OK(call("StreamBeginCapture_v2", captured, global_mode));
    OK(call("ThreadExchangeStreamCaptureMode", &mode));
    EXPECT(mode, global_mode);
    device_memory();
    instantiated(captured);
}

CASE(a_capture_cannot_wait_for_an_outside_event, all, "", "recorded outside") {
    use_gpu();
    Word captured = stream(), outside = event();
    OK(call("EventRecord", outside, captured));
    OK(call("StreamBeginCapture_v2", captured, relaxed_mode));
    EXPECT(call("StreamWaitEvent", captured, outside, 0), 905);
}

CASE(an_unjoined_stream_spoils_a_capture, all, "", "not joined") {
    use_gpu();
    Word origin = stream(), side = stream(), fork = event(), memory = device_memory(), graph;
    OK(call("StreamBeginCapture_v2", origin, global_mode));
    OK(call("EventRecord", fork, origin));
    OK(call("StreamWaitEvent", side, fork, 0));
    OK(call("MemsetD8Async", memory, 0, 4, side));
    EXPECT(call("StreamEndCapture", origin, &graph), 904);
}

CASE(the_default_stream_spoils_a_blocking_capture, all, "", "blocking stream is captured") {
    use_gpu();
    Word memory = device_memory();
    OK(call("StreamBeginCapture_v2", stream(0), relaxed_mode));
    EXPECT(call("MemsetD8Async", memory, 0, 4, 0), 906);
}

}  // namespace
