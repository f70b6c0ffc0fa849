// A GPU and a NIC's register.
#include "self_test/devx/sender.h"

namespace {

Word io_flags() { return vendor == "amd" ? 3 : 7; }

int try_to_map(const Sender& sender, Word flags = io_flags()) {
    use_gpu();
    return call("MemHostRegister_v2", sender.uar->reg_addr, 8, flags);
}

Word mapped_register(const Sender& sender) {
    Word address;
    OK(try_to_map(sender));
    OK(call("MemHostGetDevicePointer_v2", &address, sender.uar->reg_addr, 0));
    return address;
}

int run_kernel(const char* name, Word address, Word word = 0) {
    OK(launch(kernel(name), 0, address, word));
    return call("StreamSynchronize", 0);
}

int ring_from_gpu(Loop& loop, Word address) {
    loop.begin(MLX5_OPCODE_NOP, 1);
    loop.record();
    return run_kernel("store", address, loop.doorbell());
}

CASE(a_kernel_rings_only_while_the_register_is_mapped, all, "IO_MEMORY=works", "illegal") {
    Loop loop;
    Word address = mapped_register(loop);
    OK(ring_from_gpu(loop, address));
    OK(loop.wait());
    OK(call("MemHostUnregister", loop.uar->reg_addr));
    EXPECT(ring_from_gpu(loop, address), 700);
}

CASE(a_kernel_cannot_use_the_cpus_address, all, "IO_MEMORY=works", "illegal") {
    Loop loop;
    mapped_register(loop);
    EXPECT(ring_from_gpu(loop, Word(loop.uar->reg_addr)), 700);
}

CASE(a_kernel_cannot_read_a_register, all, "IO_MEMORY=works", "only stores of 64 bits") {
    EXPECT(run_kernel("increment", mapped_register(Sender())), 719);
}

CASE(a_kernels_doorbells_may_be_lost, all, "IO_MEMORY=lost", nullptr) {
    Loop loop;
    OK(ring_from_gpu(loop, mapped_register(loop)));
    // The NIC takes doorbells in order.
    OK(loop.run());
    EXPECT(count_of("doorbells"), 1);
}

CASE(a_register_needs_its_vendors_flags, all, "IO_MEMORY=works", "flags") {
    EXPECT(try_to_map(Sender(), io_flags() ^ 4), 1);
}

CASE(a_register_is_not_freed_while_mapped, all, "IO_MEMORY=works", "unmapped while") {
    Sender sender;
    void* address = sender.uar->reg_addr;
    OK(try_to_map(sender));
    mlx5dv_devx_free_uar(sender.uar);
    EXPECT(call("MemHostUnregister", address), 1);
}

CASE(a_driver_may_refuse_a_register, all, "IO_MEMORY=refused", nullptr) {
    EXPECT(try_to_map(Sender()), vendor == "nvidia" ? 800 : 801);
    OK(run_kernel("increment", device_memory()));
}

CASE(musa_is_broken_once_it_has_refused, "musa", "", nullptr) {
    Word address;
    EXPECT(try_to_map(Sender()), 801);
    EXPECT(call("MemAlloc_v2", &address, 256), 700);
}

}  // namespace
