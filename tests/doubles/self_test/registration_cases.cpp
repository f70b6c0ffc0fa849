#include <sys/mman.h>
#include <unistd.h>

#include "self_test/harness.h"

namespace {

constexpr Word page = 4096, portable_and_mapped = 3;

Word registered_pages() {
    int file = memfd_create("pages", 0);
    OK(ftruncate(file, 3 * page));
    auto start = Word(mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED, file, page));
    use_gpu();
    OK(call("MemHostRegister_v2", start, 2 * page, portable_and_mapped));
    return start;
}

CASE(a_kernel_finds_registered_memory_only_at_its_device_address, all, "", "illegal") {
    Word host = registered_pages() + page, device;
    OK(call("MemHostGetDevicePointer_v2", &device, host, 0));
    OK(launch(kernel("increment"), 0, device));
    OK(call("StreamSynchronize", 0));
    EXPECT(*reinterpret_cast<int*>(host), 1);
    OK(launch(kernel("increment"), 0, host));
    EXPECT(call("StreamSynchronize", 0), 700);
}

CASE(overlapping_registrations_are_refused, all, "", "overlaps") {
    EXPECT(call("MemHostRegister_v2", registered_pages() + page, page, portable_and_mapped), 712);
}

CASE(registered_memory_must_stay_mapped, all, "", "unmapped while") {
    Word start = registered_pages();
    munmap(reinterpret_cast<void*>(start), 2 * page);
    EXPECT(call("MemHostUnregister", start), 1);
}

CASE(a_registration_can_leak, all, "", "host registrations") {
    registered_pages();
    check_for_leaks_at_exit();
}

CASE(virtual_memory_has_no_dma_buf_unless_it_is_rdma_capable, with_contexts, "", nullptr) {
    int descriptor;
    use_gpu();
    EXPECT(call("MemGetHandleForAddressRange", &descriptor, mapped(create()), granule, 1, 0), 1);
    OK(call("MemGetHandleForAddressRange", &descriptor, device_memory(granule), granule, 1, 0));
}

}  // namespace
