// Starts blocks in the order of their launches, as multiprocessors have room, each on a thread.
// A block keeps its room until it ends, so grids that wait for blocks with no room hang.
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "device/device.h"

namespace doubles::device {
namespace {

struct Grid {
    protocol::Launch launch;
    const Image* image;
    std::vector<char> argument_bytes;
    std::vector<void*> arguments;
    std::uint32_t started = 0, ended = 0;
};

const DeviceServices services{fault, check_atomic, is_own_memory};

std::mutex mutex;
std::condition_variable has_work;
std::vector<const Image*> images;
std::deque<std::shared_ptr<Grid>> waiting;
std::vector<std::uint32_t> loads;  // By multiprocessor.
int idle_threads = 0;

// The multiprocessor for the next block, or -1.
int find_room() {
    if (waiting.empty()) return -1;
    auto least = std::min_element(loads.begin(), loads.end());
    bool fits = *least + waiting.front()->launch.share <= protocol::whole_multiprocessor;
    return fits ? least - loads.begin() : -1;
}

void work();

// Each thread that takes a block calls this for the next, so short blocks wake few threads.
void call_thread() {
    if (find_room() < 0) return;
    if (idle_threads > 0) return has_work.notify_one();
    ++idle_threads;
    std::thread(work).detach();
}

void run(const Grid& grid, std::uint32_t turn, std::uint32_t multiprocessor) {
    const protocol::Launch& launch = grid.launch;
    std::uint32_t index = launch.is_reversed ? launch.blocks - 1 - turn : turn;
    Block block{index,          launch.blocks,      launch.threads,        launch.shared_bytes,
                multiprocessor, launch.clock_hertz, grid.arguments.data(), &services};
    set_running_block(grid.image->kernels[launch.kernel].name, index);
    grid.image->run_block(launch.kernel, &block);
}

void finish(const Grid& grid) {
    forget_lost_writes();
    std::fflush(stdout);
    protocol::Outcome outcome{grid.launch.task, {}, {}};
    send(protocol::work_socket, &outcome, offsetof(protocol::Outcome, message), MSG_NOSIGNAL);
}

void work() {
    catch_faults_on_this_thread();
    std::unique_lock lock(mutex);
    for (;;) {
        int room;
        has_work.wait(lock, [&] { return (room = find_room()) >= 0; });
        std::shared_ptr<Grid> grid = waiting.front();
        std::uint32_t turn = grid->started++;
        if (grid->started == grid->launch.blocks) waiting.pop_front();
        loads[room] += grid->launch.share;
        --idle_threads;
        call_thread();
        lock.unlock();
        run(*grid, turn, room);
        lock.lock();
        loads[room] -= grid->launch.share;
        ++idle_threads;
        if (++grid->ended < grid->launch.blocks) continue;
        lock.unlock();
        finish(*grid);
        lock.lock();
    }
}

void accept(const char* packet, std::size_t bytes) {
    auto grid = std::make_shared<Grid>();
    std::memcpy(&grid->launch, packet, sizeof grid->launch);
    grid->argument_bytes.assign(packet + sizeof grid->launch, packet + bytes);
    std::lock_guard lock(mutex);
    grid->image = images[grid->launch.image];
    const KernelInfo& kernel = grid->image->kernels[grid->launch.kernel];
    char* argument = grid->argument_bytes.data();
    for (std::uint32_t at = 0; at < kernel.parameter_count; ++at) {
        grid->arguments.push_back(argument);
        argument += protocol::padded(kernel.parameter_bytes[at]);
    }
    loads.resize(grid->launch.multiprocessors);
    waiting.push_back(grid);
    call_thread();
}

}  // namespace

std::uint32_t add_image(const Image* image) {
    std::lock_guard lock(mutex);
    images.push_back(image);
    return images.size() - 1;
}

void serve_launches() {
    static char packet[protocol::packet_bytes];
    for (;;) {
        ssize_t bytes = TEMP_FAILURE_RETRY(recv(protocol::work_socket, packet, sizeof packet, 0));
        if (bytes <= 0) _exit(0);
        accept(packet, bytes);
    }
}

}  // namespace doubles::device
