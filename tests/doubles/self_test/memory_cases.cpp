#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "self_test/harness.h"

namespace {

CASE(the_cpu_crashes_on_device_memory, all, "", nullptr) {
    use_gpu();
    auto* memory = reinterpret_cast<volatile int*>(mapped(create()));
    std::signal(SIGSEGV, [](int) { _exit(0); });
    *memory = 1;
    _exit(1);
}

CASE(new_memory_holds_garbage, all, "", nullptr) {
    use_gpu();
    EXPECT(read_int(mapped(create()) + granule - 4), 0x7ffd7ffd);
}

CASE(a_cpu_pointer_is_refused, all, "", "CPU pointer") {
    int local;
    use_gpu();
    EXPECT(call("MemsetD8Async", &local, 0, 4, 0), 1);
}

CASE(a_copy_past_the_end_is_refused, all, "", "is not mapped") {
    use_gpu();
    EXPECT(copy_async(device_memory(100), device_memory(200), 101, 0), 1);
}

CASE(a_size_off_the_granularity_is_refused, all, "", "granularity") {
    Word handle;
    use_gpu();
    EXPECT(try_create(&handle, granule + 512), 1);
}

CASE(an_address_off_the_granularity_is_refused, all, "", "granularity") {
    use_gpu();
    EXPECT(call("MemMap", reserve(2 * granule) + 512, granule, 0, create(), 0), 1);
}

CASE(a_mapping_over_a_mapping_is_refused, all, "", "overlaps") {
    use_gpu();
    EXPECT(call("MemMap", mapped(create()), granule, 0, create(), 0), 1);
}

CASE(a_mapping_outside_a_reservation_is_refused, all, "", "within one reservation") {
    use_gpu();
    EXPECT(call("MemMap", reserve() + granule, granule, 0, create(), 0), 1);
}

CASE(a_partial_unmap_is_refused, all, "", "part of a mapping") {
    use_gpu();
    EXPECT(call("MemUnmap", mapped(create()), granule / 2), 1);
}

CASE(freeing_mapped_addresses_is_refused, all, "", "still holds a mapping") {
    use_gpu();
    EXPECT(call("MemAddressFree", mapped(create()), granule), 1);
}

CASE(a_copy_without_access_is_refused, all, "", "has no access") {
    use_gpu();
    Word address = reserve();
    OK(call("MemMap", address, granule, 0, create(), 0));
    EXPECT(call("MemsetD8Async", address, 0, 4, 0), 1);
}

CASE(unmapping_under_a_copy_is_a_fault, all, "LAG=60000000", "by the time it ran") {
    use_gpu();
    Word address = mapped(create()), own = stream();
    OK(call("MemsetD8Async", address, 0, 4, own));
    OK(call("MemUnmap", address, granule));
    EXPECT(call("StreamSynchronize", own), 700);
}

CASE(a_full_gpu_has_room_after_a_release, all, "MEMORY=3M", nullptr) {
    use_gpu();
    Word first = create(), second;
    EXPECT(try_create(&second, granule), 2);
    OK(call("MemRelease", first));
    create();
}

CASE(only_the_requested_handle_type_exports, all, "", nullptr) {
    int descriptor;
    use_gpu();
    EXPECT(call("MemExportToShareableHandle", &descriptor, create(0), descriptor_type, 0), 1);
}

CASE(only_mapped_handles_are_retained, with_contexts, "", nullptr) {
    use_gpu();
    Word handle = create(), retained;
    EXPECT(call("MemRetainAllocationHandle", &retained, device_memory()), 1);
    OK(call("MemRetainAllocationHandle", &retained, mapped(handle) + 8));
    EXPECT(retained, handle);
}

CASE(fabric_handles_need_a_fabric, all, "", nullptr) {
    Word handle;
    use_gpu();
    EXPECT(try_create(&handle, granule, fabric_type), 801);
}

CASE(hip_7_wants_access_set_from_the_first_mapping, "amd", "", nullptr) {
    use_gpu();
    Word base = reserve(2 * granule), small;
    OK(try_create(&small, 4096));
    OK(call("MemMap", base, granule, 0, create(), 0));
    OK(call("MemMap", base + granule, 4096, 0, small, 0));
    EXPECT(grant(base + granule, 4096), 1);
    OK(grant(base, granule + 4096));
}

int exported(Word handle) {
    int descriptor;
    OK(call("MemExportToShareableHandle", &descriptor, handle, descriptor_type, 0));
    return descriptor;
}

CASE(hip_6_imports_by_pointer, "amd", "VERSION=60443482", "takes a pointer") {
    use_gpu();
    int descriptor = exported(create());
    Word handle;
    OK(call("MemImportFromShareableHandle", &handle, &descriptor, descriptor_type));
    EXPECT(call("MemImportFromShareableHandle", &handle, descriptor, descriptor_type), 1);
}

CASE(others_import_by_value, all, "", "by value") {
    use_gpu();
    int descriptor = exported(create());
    Word handle;
    EXPECT(call("MemImportFromShareableHandle", &handle, &descriptor, descriptor_type), 1);
}

struct Offer {
    char fabric_handle[64];
    int descriptor;
};

// Offers memory full of ones both ways, and keeps it until the case ends.
void offer_memory(int socket) {
    use_gpu();
    Word handle = create(descriptor_type), fabric_handle = create(fabric_type);
    for (Word each : {handle, fabric_handle}) OK(call("MemsetD32Async", mapped(each), 1, 16, 0));
    OK(call("StreamSynchronize", 0));
    Offer offer;
    offer.descriptor = exported(handle);
    OK(call("MemExportToShareableHandle", offer.fabric_handle, fabric_handle, fabric_type, 0));
    EXPECT(write(socket, &offer, sizeof offer), sizeof offer);
}

template <bool takes_descriptor, bool takes_fabric_handle>
void take_memory(int socket) {
    Offer offer;
    EXPECT(read(socket, &offer, sizeof offer), sizeof offer);
    use_gpu();
    std::string path = "/proc/" + std::to_string(getppid()) + "/fd/";
    int descriptor = open((path + std::to_string(offer.descriptor)).c_str(), O_RDWR);
    Word handle;
    EXPECT(!call("MemImportFromShareableHandle", &handle, descriptor, descriptor_type),
           takes_descriptor);
    if (takes_descriptor) EXPECT(read_int(mapped(handle)), 1);
    EXPECT(!call("MemImportFromShareableHandle", &handle, offer.fabric_handle, fabric_type),
           takes_fabric_handle);
    if (takes_fabric_handle) EXPECT(read_int(mapped(handle)), 1);
}

CASE(one_host_shares_both_ways, all, "FABRIC=1 VERSION=71460850", nullptr) {
    with_other_process("", offer_memory, take_memory<true, true>);
}

CASE(one_fabric_shares_across_hosts, all, "FABRIC=1 VERSION=71460850", nullptr) {
    with_other_process("HOST=1", offer_memory, take_memory<false, true>);
}

CASE(two_fabrics_share_nothing, all, "FABRIC=1 VERSION=71460850", nullptr) {
    with_other_process("HOST=1 FABRIC=2", offer_memory, take_memory<false, false>);
}

CASE(peers_may_have_no_access, all, "PEERS=none", nullptr) {
    use_gpu();
    int has_access;
    OK(call("DeviceCanAccessPeer", &has_access, 1, 0));
    EXPECT(has_access, 0);
    EXPECT(grant(mapped(create()), granule, 1) != 0, true);
}

CASE(peers_writes_may_be_lost, all, "PEERS=lost-writes", nullptr) {
    use_gpu(0);
    Word address = mapped(create());
    OK(call("MemsetD32Async", address, 7, 1, 0));
    OK(call("StreamSynchronize", 0));
    OK(grant(address, granule, 1));
    use_gpu(1);
    OK(launch(kernel("increment"), 0, address));
    OK(call("MemsetD32Async", address, 9, 1, 0));
    EXPECT(read_int(address), 7);
}

CASE(peers_may_have_no_atomics, all, "PEERS=no-atomics", "over a link that has none") {
    use_gpu();
    OK(launch(kernel("add_atomically"), 0, mapped(create())));
    OK(call("StreamSynchronize", 0));
    OK(launch(kernel("add_atomically"), 0, mapped(create(descriptor_type, 1))));
    EXPECT(call("StreamSynchronize", 0), 719);
}

}  // namespace
