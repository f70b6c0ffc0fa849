// A GPU and a send queue: the NIC's register, and writes that are on their way.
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

// Another process writes 16 bytes and then a flag to this one's GPU, and sees them completed. Then
// it reads.
template <bool flag_passes>
void data_lands_only_with_a_read() {
    auto target = [](int socket) {
        use_gpu();
        Word address = device_memory();
        Sender own;
        Card card = own.card();
        card.memory = far_of(own.region(reinterpret_cast<void*>(address), 256));
        own.peer = swap_cards(socket, card);
        OK(own.connect());
        auto meet_twice = [&] { swap_cards(socket, {}), swap_cards(socket, {}); };
        meet_twice();
        EXPECT(read_int(address) == 0, false);
        EXPECT(read_int(address + 16) == 0, flag_passes);
        meet_twice();
        OK(read_int(address) | read_int(address + 16));
    };
    auto source = [](int socket) {
        Sender own;
        own.peer = swap_cards(socket, own.card());
        OK(own.connect());
        swap_cards(socket, {});
        own.write_inline(std::string(16, 0), own.peer.memory);
        own.write_inline(std::string(8, 0), own.peer.memory + 16);
        OK(own.run() || own.wait());
        swap_cards(socket, {}), swap_cards(socket, {});
        own.transfer(MLX5_OPCODE_RDMA_READ, own.part(0, 1), own.peer.memory + 100);
        OK(own.run());
        swap_cards(socket, {});
    };
    with_other_process("", target, source);
}

CASE(a_write_may_be_acknowledged_before_it_lands, all, "NIC_POSTED=60M NIC_LATE=0", nullptr) {
    data_lands_only_with_a_read<false>();
}

CASE(a_flag_may_pass_its_data, all, "NIC_POSTED=60M NIC_LATE=0 WRITE_ORDER=0", nullptr) {
    data_lands_only_with_a_read<true>();
}

}  // namespace
