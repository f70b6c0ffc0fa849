#include "nic/engine.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "machine.h"
#include "nic/posted_writes.h"
#include "nic/queue_pair.h"

namespace doubles::nic {
namespace {

constexpr uint32_t process_numbers = (1 << (24 - queue_pair_bits)) - 1;

uint32_t own_number = 0;
pid_t owner = 0;
int listener = -1, bell = -1, front = -1;
void (*advance_front)(bool) = nullptr;
bool is_asleep = false;
Microseconds alarm_time = never;

// In the file system, since ranks may be in different network namespaces.
sockaddr_un address_of(uint32_t process) {
    sockaddr_un address{AF_UNIX, {}};
    std::snprintf(address.sun_path, sizeof address.sun_path, "%s/%u", shared_folder().c_str(),
                  process);
    return address;
}

int new_socket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

uint32_t claim_number() {
    for (uint32_t tried = 0; tried < process_numbers; ++tried) {
        uint32_t number = 1 + (getpid() + tried) % process_numbers;
        sockaddr_un address = address_of(number);
        if (::bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) {
            return listen(listener, SOMAXCONN) == 0 ? number : 0;
        }
        if (errno != EADDRINUSE) break;
    }
    return 0;
}

void give_number_back() {
    if (getpid() == owner) unlink(address_of(own_number).sun_path);
}

void* run(void*) {
    std::vector<pollfd> polled;
    for (std::unique_lock lock(engine_mutex());;) {
        alarm_time = never;
        if (advance_front) advance_front(!polled.empty() && polled[2].revents);
        advance_requesters();
        advance_responders();
        land_due_writes();
        polled = {{bell, POLLIN, 0}, {listener, POLLIN, 0}, {front, POLLIN, 0}};
        Wire::list_all(polled);
        Microseconds left = std::max<Microseconds>(alarm_time - now(), 0);
        timespec patience{left / 1000000, left % 1000000 * 1000};
        is_asleep = true;
        lock.unlock();
        ppoll(polled.data(), polled.size(), &patience, nullptr);
        lock.lock();
        is_asleep = false;
        // Only this thread opens wires, so no descriptor has passed to another one meanwhile.
        for (const pollfd& each : polled) {
            if (each.revents) Wire::take_events(each);
        }
        eventfd_t rings;
        if (polled[0].revents) eventfd_read(bell, &rings);
        if (!polled[1].revents) continue;
        int socket = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket >= 0) add_responder(socket);
    }
}

}  // namespace

std::mutex& engine_mutex() {
    static std::mutex mutex;
    return mutex;
}

std::string shared_folder() {
    const char* folder = std::getenv("DOUBLES_WIRES");
    if (folder) return folder;
    std::fputs("doubles: the stand-in NIC runs only under tests/with-doubles\n", stderr);
    std::abort();
}

uint32_t start_engine() {
    if (own_number) return own_number;
    if (bell < 0 && (bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0) return 0;
    if (listener < 0 && (listener = new_socket()) < 0) return 0;
    if (!(own_number = claim_number())) return 0;
    owner = getpid();
    std::atexit(give_number_back);
    // A real NIC takes none of the process's signals.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, nullptr, run, nullptr) != 0) std::abort();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_setname_np(thread, "doubles-nic");
    return own_number;
}

int dial(uint32_t queue_pair) {
    sockaddr_un address = address_of(queue_pair >> queue_pair_bits);
    int socket = new_socket();
    if (connect(socket, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) return socket;
    close(socket);
    return -1;
}

void close_sockets_in_child() {
    close(listener);
    Wire::close_all_in_child();
}

void add_front(int descriptor, void (*advance)(bool)) {
    front = descriptor;
    advance_front = advance;
    wake_at(0);
}

Microseconds now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

void wake_at(Microseconds time) {
    if (time >= alarm_time) return;
    alarm_time = time;
    if (is_asleep) eventfd_write(bell, 1);
    is_asleep = false;
}

void wake_if_asleep() {
    if (is_asleep) wake_at(0);
}

bool has_come(Microseconds time) {
    if (time == 0 || time <= now()) return true;
    wake_at(time);
    return false;
}

Microseconds random_lag() {
    static const long long lag = number_setting("NIC_LAG").value_or(100);
    static const long long one_in = number_setting("NIC_LATE").value_or(16);
    static unsigned seed = number_setting("SEED").value_or(own_number);
    return one_in > 0 && rand_r(&seed) % one_in == 0 ? lag : 0;
}

}  // namespace doubles::nic
