// Answers the driver's requests, and ends when the driver's process does.
#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <string>
#include <thread>

#include "descriptors.h"
#include "device/device.h"

namespace doubles::device {
namespace {

// The descriptor stays open, so that no later image gets the same path.
std::string load(int descriptor) {
    std::string path = "/proc/self/fd/" + std::to_string(descriptor);
    void* library = dlopen(path.c_str(), RTLD_NOW);
    void* entry = library ? dlsym(library, "doubles_image") : nullptr;
    if (!entry) return dlerror();
    const Image* image = reinterpret_cast<decltype(&doubles_image)>(entry)();
    std::string reply = "ok\n" + std::to_string(add_image(image)) + " " + image->architecture;
    for (std::uint32_t index = 0; index < image->kernel_count; ++index) {
        const KernelInfo& kernel = image->kernels[index];
        reply += std::string("\n") + kernel.name + " " + std::to_string(kernel.max_threads) + " " +
                 std::to_string(kernel.static_shared_bytes);
        for (std::uint32_t at = 0; at < kernel.parameter_count; ++at) {
            reply += " " + std::to_string(kernel.parameter_bytes[at]);
        }
    }
    return reply;
}

std::string answer(const protocol::Request& request, int descriptor) {
    if (request.kind == protocol::Request::load) return load(descriptor);
    unmap(request);
    if (request.kind == protocol::Request::unmap) return "ok";
    std::string reply = map(request, descriptor) ? "ok" : std::strerror(errno);
    close(descriptor);
    return reply;
}

[[noreturn]] void serve_requests() {
    for (;;) {
        protocol::Request request;
        int descriptor, socket = protocol::control_socket;
        if (!receive_with_descriptor(socket, &request, sizeof request, descriptor)) _exit(0);
        std::string reply = answer(request, descriptor);
        send(socket, reply.data(), reply.size(), MSG_NOSIGNAL);
    }
}

}  // namespace
}  // namespace doubles::device

int main() {
    // Signals sent to the rank's process group are not meant for its GPU.
    for (int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) std::signal(number, SIG_IGN);
    // A kernel may ring a NIC whose process has just ended.
    std::signal(SIGPIPE, SIG_IGN);
    closefrom(doubles::protocol::work_socket + 1);
    std::thread(doubles::device::serve_launches).detach();
    doubles::device::serve_requests();
}
