#include "model/device_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "descriptors.h"
#include "model/tasks.h"

namespace doubles {
namespace {

std::string program_path() {
    Dl_info library;
    dladdr(reinterpret_cast<void*>(&program_path), &library);
    std::string path = library.dli_fname;
    return path.substr(0, path.rfind('/')) + "/../doubles-device";
}

// Returns the far end, moved above the descriptors that it is to become.
int connect(int& near) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return -1;
    near = ends[0];
    int far = fcntl(ends[1], F_DUPFD_CLOEXEC, protocol::work_socket + 1);
    close(ends[1]);
    return far;
}

Status status_of(KernelFault fault) {
    if (fault == KernelFault::illegal_address) return illegal_address;
    bool is_misaligned = fault == KernelFault::misaligned_address && vendor != Vendor::amd;
    return is_misaligned ? misaligned_address : launch_failed;
}

}  // namespace

std::shared_ptr<DeviceProcess> DeviceProcess::start(Context& context) {
    auto device = std::make_shared<DeviceProcess>();
    int control = connect(device->control_), work = connect(device->work_);
    std::string path = program_path();
    char* arguments[] = {path.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, control, protocol::control_socket);
    if (!error) error = posix_spawn_file_actions_adddup2(&actions, work, protocol::work_socket);
    if (!error) {
        error = posix_spawn(&device->process_, path.c_str(), &actions, nullptr, arguments, environ);
    }
    posix_spawn_file_actions_destroy(&actions);
    close(control);
    close(work);
    if (error) misuse(unknown, "cannot start " + path + ": " + std::strerror(error));
    std::thread([device, &context] { device->listen(context); }).detach();
    return device;
}

DeviceProcess::~DeviceProcess() { close_sockets(); }

std::string DeviceProcess::ask(const protocol::Request& request, int descriptor) {
    if (!send_with_descriptor(control_, &request, sizeof request, descriptor)) return "";
    static char reply[protocol::packet_bytes];
    ssize_t bytes = TEMP_FAILURE_RETRY(recv(control_, reply, sizeof reply, 0));
    return std::string(reply, std::max<ssize_t>(bytes, 0));
}

// If the process has ended, `listen` is about to fail the context.
void DeviceProcess::launch(const std::string& packet) {
    TEMP_FAILURE_RETRY(send(work_, packet.data(), packet.size(), MSG_NOSIGNAL));
}

void DeviceProcess::stop() {
    is_stopped_ = true;
    shutdown(control_, SHUT_RDWR);
    waitpid(process_, nullptr, 0);
}

void DeviceProcess::close_sockets() {
    close(control_);
    close(work_);
}

void DeviceProcess::listen(Context& context) {
    for (;;) {
        protocol::Outcome outcome;
        ssize_t bytes = TEMP_FAILURE_RETRY(recv(work_, &outcome, sizeof outcome, 0));
        // Launches that a faulted process left unread come as a reset, before its last words.
        if (bytes < 0 && errno == ECONNRESET) continue;
        std::lock_guard lock(model_mutex());
        if (is_stopped_) return;
        if (bytes <= 0) return fail_context(context, launch_failed, "");
        if (outcome.fault != KernelFault{}) {
            return fail_context(context, status_of(outcome.fault), outcome.message);
        }
        finish_kernel(context, outcome.task);
    }
}

}  // namespace doubles
