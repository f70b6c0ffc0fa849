// Runs each kernel of the .cu files in a child process, and checks what the compilers refuse.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>

#include "kernel_abi.h"

namespace {

using doubles::KernelFault;
using std::string;

struct Compiler {
    string library, prefix, output;
};

const Compiler nvrtc{"libnvrtc.so.12", "nvrtc", "GetCUBIN"};
const Compiler hiprtc{"libhiprtc.so.6", "hiprtc", "GetCode"};
const Compiler mtrtc{"libmtrtc.so", "mtrtc", "GetFatBin"};

struct Fault {
    KernelFault kind;
    string words;
};

// Every other kernel must run to its end.
const std::map<string, Fault> faults = {
    {"missing_barrier", {KernelFault::trap, "trapped"}},
    {"exit_before_barrier", {KernelFault::broken_rule, "5-5 exited"}},
    {"two_barriers", {KernelFault::broken_rule, "at __syncthreads"}},
    {"lane_skips_warp_barrier", {KernelFault::broken_rule, "0-4 at a warp barrier"}},
    {"lane_skips_mma", {KernelFault::broken_rule, "0-4 at mma"}},
    {"misaligned_vector", {KernelFault::misaligned_address, "misaligned"}},
    {"misaligned_ptx_vector", {KernelFault::misaligned_address, "16 bytes"}},
    {"misaligned_atomic", {KernelFault::misaligned_address, "8 bytes"}},
    {"atomic_on_peer", {KernelFault::broken_rule, "system scope"}},
    {"device_scope_flag_on_peer", {KernelFault::broken_rule, "system scope"}},
    {"past_dynamic_shared", {KernelFault::illegal_address, "wrote past"}},
    {"past_static_shared", {KernelFault::illegal_address, "index 255"}},
    {"copy_past_shared", {KernelFault::illegal_address, "outside the block's shared"}},
    {"wide_shift", {KernelFault::broken_rule, "shift by 32"}},
    {"too_many_threads", {KernelFault::broken_rule, "launch bounds"}},
};

int checks, failures;

void check(bool is_right, const string& what, const string& found) {
    ++checks;
    failures += !is_right;
    if (!is_right) std::printf("FAILED %s: %s\n", what.c_str(), found.c_str());
}

template <class... Arguments>
int call(const Compiler& compiler, const string& name, Arguments... arguments) {
    void* library = dlopen(compiler.library.c_str(), RTLD_NOW);
    void* function = library ? dlsym(library, (compiler.prefix + name).c_str()) : nullptr;
    if (!function) {
        std::printf("%s: run this under tests/with-doubles nvidia,amd,musa\n", dlerror());
        std::exit(1);
    }
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

// The image, or else the log.
std::pair<bool, string> compile(const Compiler& compiler, const char* option, const string& text) {
    void* program;
    call(compiler, "CreateProgram", &program, text.c_str(), "test.cu", 0, nullptr, nullptr);
    const bool compiled = call(compiler, "CompileProgram", program, 1, &option) == 0;
    const string getter = compiled ? compiler.output : "GetProgramLog";
    std::size_t size = 0;
    call(compiler, getter + "Size", program, &size);
    string bytes(size, '\0');
    call(compiler, getter, program, bytes.data());
    call(compiler, "DestroyProgram", &program);
    return {compiled, bytes};
}

string read_file(const char* name) {
    string text;
    std::getline(std::ifstream(name), text, '\0');
    return text;
}

constexpr int message_bytes = 1024;
char* const message = static_cast<char*>(
    mmap(nullptr, message_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
alignas(16) unsigned own[1024], peer[1024];

const doubles::DeviceServices services{
    [](KernelFault kind, const char* text) {
        std::snprintf(message, message_bytes, "%s", text);
        _exit(static_cast<int>(kind));
    },
    [](const void*) {},
    [](const void* address) { return address >= own && address < std::end(own); },
};

// The fault's number, 0 for none, or -1 for a crash.
int run(const doubles::Image& image, unsigned kernel) {
    message[0] = '\0';
    const pid_t child = fork();
    if (child == 0) {
        unsigned *first = own, *second = peer;
        void* const arguments[] = {&first, &second};
        for (unsigned index = 0; index < 4; ++index) {
            const doubles::Block block{index, 4, 256, 1024, 0, 1'000'000'000, arguments, &services};
            image.run_block(kernel, &block);
        }
        _exit(0);
    }
    int status;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

void run_kernels(const Compiler& compiler, const char* option, int warp, const string& more) {
    const auto [compiled, bytes] = compile(
        compiler, option,
        "#define EXPECTED_WARP " + std::to_string(warp) + "\n" + read_file("common.cu") + more);
    check(compiled, option, bytes);
    if (!compiled) return;
    // Stays open, since the loader tells objects apart by path.
    const int file = memfd_create("image", 0);
    const bool written = write(file, bytes.data(), bytes.size()) == ssize_t(bytes.size());
    void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    check(written && library, option, library ? "" : dlerror());
    if (!library) return;

    const auto& image =
        *reinterpret_cast<decltype(&doubles_image)>(dlsym(library, "doubles_image"))();
    check(image.kernel_count > 0, option, "no kernels");
    for (unsigned kernel = 0; kernel < image.kernel_count; ++kernel) {
        const string name = image.kernels[kernel].name;
        const bool is_allowed = name == "atomic_on_peer" && &compiler == &mtrtc;
        const Fault expected = faults.count(name) && !is_allowed ? faults.at(name) : Fault{};
        const int outcome = run(image, kernel);
        check(outcome == static_cast<int>(expected.kind) &&
                  string(message).find(expected.words) != string::npos,
              name + " with " + option, "outcome " + std::to_string(outcome) + " " + message);
    }
}

void refuses(const Compiler& compiler, const char* option, const string& body, const char* words) {
    const auto [compiled, log] = compile(
        compiler, option, "extern \"C\" __global__ void k(int* p, long n) {\n" + body + "\n}");
    check(!compiled && log.find(words) != string::npos, body + " with " + option,
          compiled ? "compiled" : log);
}

}  // namespace

int main() {
    const char* sm_90a = "--gpu-architecture=sm_90a";
    const char* gfx942 = "--offload-arch=gfx942";
    const char* mp_31 = "--gpu-architecture=mp_31";
    run_kernels(nvrtc, sm_90a, 32, read_file("nvidia.cu"));
    run_kernels(hiprtc, gfx942, 64, read_file("amd.cu"));
    run_kernels(hiprtc, "--offload-arch=gfx1100", 32, "");
    run_kernels(mtrtc, mp_31, 32, "");
    run_kernels(mtrtc, "--gpu-architecture=mp_22", 128, "");

    refuses(nvrtc, gfx942, "", "unrecognized option");
    refuses(nvrtc, "--gpu-architecture=sm_80a", "", "invalid value");
    refuses(hiprtc, "--ftz=false", "", "unknown argument");
    refuses(hiprtc, "--offload-arch=gfx999", "", "invalid target");
    refuses(mtrtc, sm_90a, "", "invalid value");
    refuses(mtrtc, mp_31, "#include <stdint.h>", "stdint.h");
    refuses(mtrtc, mp_31, "atomicAdd_system(p, 1);", "not declared");
    refuses(hiprtc, gfx942, "__nanosleep(1);", "not declared");
    refuses(hiprtc, gfx942, R"(asm("trap;");)", "unknown instruction");
    refuses(hiprtc, gfx942, R"(__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "system");)", "scope");
    refuses(nvrtc, sm_90a, "__builtin_amdgcn_s_sleep(1);", "not declared");
    refuses(nvrtc, sm_90a, R"(asm("wait.please;");)", "unknown instruction");
    refuses(nvrtc, sm_90a, R"(asm("st.relaxed.u32 [%0], 1;" :: "l"(p));)", "cta gpu sys");
    refuses(nvrtc, sm_90a, R"(asm("st.u32 [%0], %1;" :: "l"(p), "r"(n));)", "its constraint");
    refuses(nvrtc, sm_90a, R"(asm("st.u64 [%0], %1;" :: "l"(p), "r"(1));)", "must be 1 of .u64");
    refuses(nvrtc, sm_90a, R"(asm("ld.u64 %1, [%0];" :: "l"(p), "l"(n));)", "not an output");
    refuses(nvrtc, sm_90a, R"(asm("mov.u64 %0, %%globaltimer;" : "=l"(n));)", "volatile");
    refuses(nvrtc, sm_90a, R"(asm("fence.acq_rel.sys;");)", "clobber");
    refuses(nvrtc, "--gpu-architecture=sm_75", R"(asm("cp.async.wait_all;");)", "sm_80");

    std::printf("%d of %d checks passed\n", checks - failures, checks);
    return failures != 0;
}
