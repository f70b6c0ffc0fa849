#include "model/kernels.h"

#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "model/streams.h"

namespace doubles {
namespace {

constexpr size_t most_threads = 1024;

enum Attribute {
    max_threads_attribute,
    static_shared_attribute,
    constant_bytes_attribute,
    local_bytes_attribute,
    registers_attribute,
    dynamic_shared_attribute = 8,
    carveout_attribute,
};

struct Kernel {
    static constexpr const char* noun = "kernel";
    Context* context;
    Handle module;
    std::uint32_t image, index;
    std::string name;
    size_t max_threads, static_shared_bytes, dynamic_shared_limit;
    std::vector<size_t> parameter_bytes;
    bool is_loaded = false;
};

struct Module {
    static constexpr const char* noun = "module";
    Context* context;
    std::map<std::string, Handle> kernels;
};

auto& modules = lasting<Handles<Module>>();
auto& kernels = lasting<Handles<Kernel>>();

size_t reserved_shared_bytes() { return vendor == Vendor::nvidia ? 1024 : 0; }

bool runs_here(const std::string& compiled_for) {
    const std::string& own = posed().architecture;
    if (vendor != Vendor::nvidia) return split(compiled_for, ':')[0] == own;
    auto level = [](const std::string& name) { return std::atoi(split(name, '_').back().c_str()); };
    int wanted = level(compiled_for), had = level(own);
    if (compiled_for.back() == 'a') return wanted == had;
    return wanted <= had && (compiled_for[0] == 'c' || wanted / 10 == had / 10);
}

std::string send_image(Context& context, const void* image) {
    require(image, "the image is null");
    if (std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) != 0) refuse(invalid_image);
    Elf64_Ehdr header;
    std::memcpy(&header, image, sizeof header);
    ssize_t bytes = header.e_shoff + header.e_shnum * header.e_shentsize;
    int file = memfd_create("doubles image", MFD_CLOEXEC);
    bool is_written = write(file, image, bytes) == bytes;
    protocol::Request request{protocol::Request::load, {}, false, 0, 0};
    std::string reply = is_written ? context.device->ask(request, file) : "";
    close(file);
    if (reply.compare(0, 3, "ok\n") == 0) return reply;
    if (!reply.empty()) std::fprintf(stderr, "doubles: cannot load an image: %s\n", reply.c_str());
    refuse(invalid_image);
}

// CUDA documents that loading code may wait for the whole context.
void wait_to_load(Context& context) {
    if (vendor == Vendor::nvidia) wait_for_device(context);
}

int occupancy(const Kernel& kernel, size_t threads, size_t shared_bytes) {
    if (threads > kernel.max_threads || shared_bytes > kernel.dynamic_shared_limit) return 0;
    size_t warp = posed().warp;
    size_t by_threads = posed().threads_per_multiprocessor / ((threads + warp - 1) / warp * warp);
    size_t footprint = shared_bytes + kernel.static_shared_bytes + reserved_shared_bytes();
    size_t by_memory = shared_bytes_per_multiprocessor() / std::max<size_t>(footprint, 1);
    return std::min(std::min(by_threads, by_memory), size_t(posed().resident_blocks));
}

std::shared_ptr<Kernel> kernel_named(Handle handle) {
    auto kernel = kernels.get(handle);
    require_current(*kernel->context, "kernel");
    return kernel;
}

void forget_module(Handle handle) {
    auto module = modules.take(handle);
    for (const auto& [name, kernel] : module->kernels) kernels.erase(kernel);
}

}  // namespace

Handle load_module(const void* image) {
    Context& context = current_context();
    wait_to_load(context);
    std::vector<std::string> lines = split(send_image(context, image), '\n');
    std::vector<std::string> heading = split(lines[1], ' ');
    if (!runs_here(heading[1])) refuse(no_binary_for_gpu);
    auto module = std::make_shared<Module>(Module{&context, {}});
    Handle handle = modules.add(module);
    for (std::uint32_t index = 0; index + 2 < lines.size(); ++index) {
        std::vector<std::string> words = split(lines[index + 2], ' ');
        auto kernel = std::make_shared<Kernel>();
        kernel->context = &context;
        kernel->module = handle;
        kernel->image = std::stoul(heading[0]);
        kernel->index = index;
        kernel->name = words[0];
        kernel->max_threads = words[1] == "0" ? most_threads : std::stoul(words[1]);
        kernel->static_shared_bytes = std::stoul(words[2]);
        kernel->dynamic_shared_limit =
            posed().shared_bytes - std::min(kernel->static_shared_bytes, posed().shared_bytes);
        for (size_t at = 3; at < words.size(); ++at) {
            kernel->parameter_bytes.push_back(std::stoul(words[at]));
        }
        module->kernels[kernel->name] = kernels.add(kernel);
    }
    return handle;
}

void unload_module(Handle module) {
    wait_for_device(*modules.get(module)->context);
    forget_module(module);
}

void require_loaded(Handle module) { modules.get(module); }

void forget_modules(const Context& context) {
    for (auto at = modules.begin(); at != modules.end();) {
        auto [handle, module] = *at++;
        if (module->context == &context) forget_module(handle);
    }
}

Handle find_kernel(Handle handle, const char* name) {
    auto module = modules.get(handle);
    require_current(*module->context, "module");
    require(name, "the name is null");
    auto found = module->kernels.find(name);
    if (found == module->kernels.end()) refuse(not_found);
    load_kernel(found->second);
    return found->second;
}

std::vector<Handle> list_kernels(Handle handle) {
    auto module = modules.get(handle);
    require_current(*module->context, "module");
    std::vector<Handle> listed;
    for (const auto& [name, kernel] : module->kernels) listed.push_back(kernel);
    return listed;
}

void load_kernel(Handle handle) {
    auto kernel = kernel_named(handle);
    if (!kernel->is_loaded) wait_to_load(*kernel->context);
    kernel->is_loaded = true;
}

int kernel_attribute(int attribute, Handle handle) {
    auto kernel = kernel_named(handle);
    switch (attribute) {
        case max_threads_attribute: return kernel->max_threads;
        case static_shared_attribute: return kernel->static_shared_bytes;
        case constant_bytes_attribute: return 0;
        case local_bytes_attribute: return 0;
        case registers_attribute: return 32;
        case dynamic_shared_attribute: return kernel->dynamic_shared_limit;
    }
    misuse(invalid_value, "the double knows no attribute " + std::to_string(attribute));
}

void set_kernel_attribute(Handle handle, int attribute, int value) {
    auto kernel = kernel_named(handle);
    if (attribute == carveout_attribute) return;
    require(attribute == dynamic_shared_attribute, "the attribute cannot be set");
    if (value < 0 || value + kernel->static_shared_bytes > posed().shared_bytes_opt_in) {
        refuse(invalid_value);
    }
    kernel->dynamic_shared_limit = value;
}

size_t shared_bytes_per_multiprocessor() {
    return posed().shared_bytes_opt_in + reserved_shared_bytes();
}

int resident_blocks(Handle kernel, int threads, size_t shared_bytes) {
    require(threads > 0, "the block is empty");
    return occupancy(*kernel_named(kernel), threads, shared_bytes);
}

void launch(Handle handle, Shape grid, Shape block, unsigned shared_bytes, Handle stream_handle,
            void** arguments, void** extra) {
    static const bool is_reversed = setting("BLOCK_ORDER") == "reversed";
    load_kernel(handle);
    auto kernel = kernel_named(handle);
    auto stream = stream_named(stream_handle);
    require(grid.y == 1 && grid.z == 1 && block.y == 1 && block.z == 1 && !extra,
            "the double runs one-dimensional grids, with a pointer for each argument");
    require(grid.x > 0 && grid.x <= INT32_MAX && block.x > 0, "the grid is empty or too large");
    require(vendor != Vendor::amd || size_t(grid.x) * block.x <= UINT32_MAX,
            "the grid is too large");
    int resident = occupancy(*kernel, block.x, shared_bytes);
    if (resident == 0) {
        misuse(invalid_value, kernel->name + " gets " + std::to_string(block.x) + " threads and " +
                                  std::to_string(shared_bytes) +
                                  " bytes of shared memory, but its limits are " +
                                  std::to_string(kernel->max_threads) + " and " +
                                  std::to_string(kernel->dynamic_shared_limit));
    }
    protocol::Launch header{};
    header.clock_hertz = posed().clock_kilohertz * 1000ull;
    header.image = kernel->image;
    header.kernel = kernel->index;
    header.blocks = grid.x;
    header.threads = block.x;
    header.shared_bytes = shared_bytes;
    header.multiprocessors = posed().multiprocessors;
    header.share = protocol::whole_multiprocessor / resident;
    header.is_reversed = is_reversed;
    auto work = std::make_shared<Work>();
    work->module = kernel->module;
    work->launch.assign(reinterpret_cast<char*>(&header), sizeof header);
    size_t total_bytes = 0;
    for (size_t bytes : kernel->parameter_bytes) {
        require(arguments && *arguments, "an argument is missing");
        require((total_bytes += bytes) <= 4096, "the arguments take more than 4096 bytes");
        work->launch.append(static_cast<char*>(*arguments++), bytes);
        work->launch.resize(protocol::padded(work->launch.size()));
    }
    enqueue(*stream, work);
}

}  // namespace doubles
