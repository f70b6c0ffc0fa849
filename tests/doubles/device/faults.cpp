// Tells the driver why a kernel stopped the device.
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <initializer_list>

#include "device/device.h"

namespace doubles::device {
namespace {

thread_local const char* running_kernel = "";
thread_local std::uint32_t running_block;

void on_signal(int number, siginfo_t* info, void* context) {
    if (number == SIGSEGV && store_to_register(info->si_addr, context)) return;
    if (number != SIGSEGV && number != SIGBUS) fault(KernelFault::trap, sigdescr_np(number));
    // A general protection fault comes with no address.
    if (info->si_code == SI_KERNEL) {
        fault(KernelFault::illegal_address, "a wild or misaligned address");
    }
    char message[128];
    std::snprintf(message, sizeof message, "illegal address %p, which is %s", info->si_addr,
                  info->si_code == SEGV_ACCERR ? "protected" : "not mapped for this GPU");
    fault(KernelFault::illegal_address, message);
}

}  // namespace

void catch_faults_on_this_thread() {
    constexpr std::size_t stack_bytes = 64 * 1024;
    stack_t stack{new char[stack_bytes], 0, stack_bytes};
    sigaltstack(&stack, nullptr);
    struct sigaction action{};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP}) {
        sigaction(number, &action, nullptr);
    }
}

void set_running_block(const char* kernel, std::uint32_t block) {
    running_kernel = kernel;
    running_block = block;
}

void fault(KernelFault fault, const char* message) {
    protocol::Outcome outcome{0, fault, {}};
    std::snprintf(outcome.message, sizeof outcome.message, "kernel %s, block %u: %s",
                  running_kernel, running_block, message);
    send(protocol::work_socket, &outcome, sizeof outcome, MSG_NOSIGNAL);
    _exit(1);
}

}  // namespace doubles::device
