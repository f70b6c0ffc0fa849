// A NIC's registers, made visible to kernels. Nothing is mapped: the device process is told where
// to catch their stores (see doorbells.h).
#include <dlfcn.h>

#include "doorbells.h"
#include "model/memory.h"
#include "model/tasks.h"

namespace doubles {
namespace {

int pipe_for(Address start, size_t bytes) {
    void* library = dlopen("libmlx5.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void* hook = library ? dlsym(library, "doubles_doorbell_pipe") : nullptr;
    return hook ? reinterpret_cast<decltype(&doubles_doorbell_pipe)>(hook)(start, bytes) : -1;
}

std::string behaviour() {
    return setting("IO_MEMORY").value_or(vendor == Vendor::musa ? "breaks" : "works");
}

}  // namespace

bool is_io_memory(Address start, size_t bytes) { return pipe_for(start, bytes) >= 0; }

void admit_io_memory(unsigned flags) {
    constexpr unsigned portable = 1, mapped = 2, io_memory = 4;
    require((flags & ~portable) == (vendor == Vendor::amd ? mapped : mapped | io_memory),
            "a register needs the flags for mapped I/O memory; HIP refuses the second");
    std::string posed = behaviour();
    if (posed == "works" || posed == "lost") return;
    if (posed == "refused") refuse(vendor == Vendor::nvidia ? not_permitted : not_supported);
    require(posed == "breaks", "DOUBLES_IO_MEMORY is none of works, refused, lost and breaks");
    for (Context* context : active_contexts()) fail_context(*context, illegal_address, "");
    refuse(not_supported);
}

void show_io_memory(Context& context, Address start, size_t bytes, Address device) {
    protocol::Request request{
        protocol::Request::map, protocol::Reach::registers, true, device, bytes, start};
    context.device->ask(request, behaviour() == "lost" ? -1 : pipe_for(start, bytes));
}

void hide_io_memory(Context& context, Address device) {
    context.device->ask({protocol::Request::unmap, protocol::Reach::registers, false, device, 0});
}

}  // namespace doubles
