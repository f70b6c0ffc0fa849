// Contexts, posed machines, failures on request, and leaks.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "self_test/harness.h"

namespace {

CASE(a_call_before_init_is_refused, with_contexts, "", "not initialised") {
    int count;
    EXPECT(call("DeviceGetCount", &count), 3);
}

CASE(a_call_with_no_context_is_refused, with_contexts, "", "no current context") {
    Word address;
    OK(call("Init", 0));
    EXPECT(call("MemAlloc_v2", &address, 8), 201);
}

CASE(another_gpus_stream_is_refused, all, "", "belongs to GPU 0") {
    use_gpu(0);
    Word first = stream();
    use_gpu(1);
    EXPECT(call("MemsetD8Async", device_memory(), 0, 8, first), 400);
}

CASE(a_destroyed_stream_is_refused, all, "", "not a live stream") {
    use_gpu();
    Word gone = stream();
    OK(call("StreamDestroy_v2", gone));
    EXPECT(call("StreamQuery", gone), 400);
}

CASE(a_forked_child_is_refused, all, "", "forked child") {
    use_gpu();
    if (fork() == 0) _exit(call("StreamQuery", 0));
    int status;
    wait(&status);
    EXPECT(WEXITSTATUS(status), 3);
}

CASE(renamed_calls_have_no_bare_symbol, with_contexts, "", nullptr) {
    EXPECT(symbol("MemAlloc") == nullptr && symbol("MemAlloc_v2") != nullptr, true);
}

CASE(a_mask_reorders_gpus_and_ends_at_a_bad_entry, all, "VISIBLE=5,2,9,1", nullptr) {
    int count;
    char pci[16];
    OK(call("Init", 0));
    OK(call("DeviceGetCount", &count));
    EXPECT(count, 2);
    OK(call("DeviceGetPCIBusId", pci, sizeof pci, 1));
    EXPECT(std::strtol(pci + 5, nullptr, 16), 0x5b);
}

CASE(a_machine_may_have_no_gpu, all, "GPUS=0", nullptr) { EXPECT(call("Init", 0), 100); }

CASE(the_nth_call_fails_on_its_rank, all, "FAIL=2@1 FAIL_WITH=2", nullptr) {
    setenv("RANK", "1", 1);
    OK(call("Init", 0));
    EXPECT(call("Init", 0), 2);
    OK(call("Init", 0));
}

CASE(another_ranks_failure_is_not_ours, all, "FAIL=/1", nullptr) { OK(call("Init", 0)); }

CASE(a_failed_release_still_releases, "nvidia", "FAIL=cuMemRelease", nullptr) {
    use_gpu();
    EXPECT(call("MemRelease", create()), 999);
    OK(call("DevicePrimaryCtxRelease_v2", 0));
    check_for_leaks_at_exit();
}

CASE(leaks_are_counted, all, "",
     "allocation handles: 1, allocations: 1, context retains: 1, events: 1, graphs: 1, "
     "mappings: 1, reservations: 1, streams: 1") {
    Word handle;
    use_gpu();
    if (vendor == "amd") OK(call("DevicePrimaryCtxRetain", &handle, 0));
    mapped(create());
    device_memory();
    event();
    Word captured = stream();
    OK(call("StreamBeginCapture_v2", captured, 0));
    OK(call("StreamEndCapture", captured, &handle));
    check_for_leaks_at_exit();
}

CASE(a_stream_must_go_before_its_context, with_contexts, "", "with a context: streams: 1") {
    use_gpu();
    stream();
    OK(call("DevicePrimaryCtxRelease_v2", 0));
}

CASE(pinned_memory_and_modules_go_with_their_context, all, "", nullptr) {
    use_gpu();
    pinned_memory();
    kernel("increment");
    if (vendor != "amd") OK(call("DevicePrimaryCtxRelease_v2", 0));
    check_for_leaks_at_exit();
}

}  // namespace
