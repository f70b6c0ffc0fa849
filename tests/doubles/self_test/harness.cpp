#include "self_test/harness.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "machine.h"
#include "self_test/kernels.h"

std::string vendor;

namespace {

struct Listed {
    const char *name, *vendors, *settings, *report;
    void (*body)();
};

std::vector<Listed>& cases() {
    static std::vector<Listed> listed;
    return listed;
}

std::string image;
bool checks_for_leaks = true;

const char* by_vendor(const char* nvidia, const char* amd, const char* musa) {
    return vendor == "nvidia" ? nvidia : vendor == "amd" ? amd : musa;
}

void* find(const char* library, const std::string& name) {
    void* loaded = dlopen(library, RTLD_NOW);
    EXPECT(loaded != nullptr, true);
    return dlsym(loaded, name.c_str());
}

void compile_kernels() {
    auto compiler = [](const char* name, auto... arguments) {
        void* function = find(by_vendor("libnvrtc.so.12", "libhiprtc.so.6", "libmtrtc.so"),
                              by_vendor("nvrtc", "hiprtc", "mtrtc") + std::string(name));
        return reinterpret_cast<int (*)(decltype(arguments)...)>(function)(arguments...);
    };
    const char* option =
        by_vendor("--gpu-architecture=sm_90", "--offload-arch=gfx942", "--gpu-architecture=mp_31");
    void* program;
    std::size_t bytes;
    OK(compiler("CreateProgram", &program, kernel_source, "self_test", 0, nullptr, nullptr));
    if (compiler("CompileProgram", program, 1, &option) != 0) {
        OK(compiler("GetProgramLogSize", program, &bytes));
        std::string log(bytes, 0);
        OK(compiler("GetProgramLog", program, log.data()));
        std::fputs(log.c_str(), stderr);
        std::exit(1);
    }
    OK(compiler(by_vendor("GetCUBINSize", "GetCodeSize", "GetFatBinSize"), program, &bytes));
    image.resize(bytes);
    OK(compiler(by_vendor("GetCUBIN", "GetCode", "GetFatBin"), program, image.data()));
    OK(compiler("DestroyProgram", &program));
}

void apply(const char* settings) {
    for (const std::string& assignment : doubles::split(settings, ' ')) {
        if (!assignment.empty()) putenv(strdup(("DOUBLES_" + assignment).c_str()));
    }
}

std::string contents(int file) {
    std::string text(lseek(file, 0, SEEK_END), 0);
    text.resize(pread(file, text.data(), text.size(), 0));
    close(file);
    return text;
}

bool passes(const Listed& test) {
    int report = memfd_create("report", 0), errors = memfd_create("errors", 0);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        dup2(errors, STDERR_FILENO);
        setenv("DOUBLES_REPORT", ("/proc/self/fd/" + std::to_string(report)).c_str(), 1);
        apply(test.settings);
        test.body();
        checks_for_leaks ? std::exit(0) : _exit(0);
    }
    int status;
    waitpid(child, &status, 0);
    std::string reported = contents(report), printed = contents(errors);
    bool is_as_wanted =
        test.report ? reported.find(test.report) != reported.npos : reported.empty();
    if (status == 0 && is_as_wanted) return true;
    std::fprintf(stderr, "FAILED on %s: %s (status %#x, wanted the report: %s)\n%s", vendor.c_str(),
                 test.name, status, test.report ? test.report : "none", printed.c_str());
    return false;
}

}  // namespace

Case::Case(const char* name, const char* vendors, const char* settings, const char* report,
           void (*body)()) {
    cases().push_back({name, vendors, settings, report, body});
}

void expect_equal(long long found, long long wanted, const char* text, int line) {
    if (found == wanted) return;
    std::fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, text, found, wanted);
    _exit(1);
}

void* symbol(const std::string& name) {
    static const std::map<std::string, std::string> hip_names{
        {"MemAlloc_v2", "Malloc"},
        {"MemFree_v2", "Free"},
        {"MemHostAlloc", "HostMalloc"},
        {"MemFreeHost", "HostFree"},
        {"MemHostRegister_v2", "HostRegister"},
        {"MemHostUnregister", "HostUnregister"},
        {"MemHostGetDevicePointer_v2", "HostGetDevicePointer"},
        {"CtxSynchronize", "DeviceSynchronize"},
        {"DeviceGetCount", "GetDeviceCount"},
        {"StreamCreate", "StreamCreateWithFlags"},
        {"EventCreate", "EventCreateWithFlags"},
        {"LaunchKernel", "ModuleLaunchKernel"},
        {"OccupancyMaxActiveBlocksPerMultiprocessor",
         "ModuleOccupancyMaxActiveBlocksPerMultiprocessor"},
    };
    std::string own = name;
    if (vendor == "amd")
        own = hip_names.count(name) ? hip_names.at(name) : own.substr(0, own.find('_'));
    return find(by_vendor("libcuda.so.1", "libamdhip64.so", "libmusa.so.1"),
                by_vendor("cu", "hip", "mu") + own);
}

void use_gpu(int ordinal) {
    checks_for_leaks = false;
    if (vendor == "amd") return OK(call("SetDevice", ordinal));
    Word context;
    OK(call("Init", 0));
    OK(call("DevicePrimaryCtxRetain", &context, ordinal));
    OK(call("CtxSetCurrent", context));
}

void ignore_leaks_at_exit() { checks_for_leaks = false; }
void check_for_leaks_at_exit() { checks_for_leaks = true; }

Word kernel(const char* name) {
    Word module, found;
    OK(call("ModuleLoadData", &module, image.data()));
    OK(call("ModuleGetFunction", &found, module, name));
    return found;
}

void with_other_process(const char* settings, void (*own)(int), void (*other)(int)) {
    int sockets[2], status;
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets));
    pid_t child = fork();
    close(sockets[child == 0]);
    if (child == 0) {
        apply(settings);
        other(sockets[0]);
        _exit(0);
    }
    own(sockets[1]);
    waitpid(child, &status, 0);
    OK(status);
}

int main(int count, char** arguments) {
    vendor = arguments[1];
    if (count < 3 || std::strcmp(arguments[2], "--no-kernels") != 0) compile_kernels();
    int passed = 0, failed = 0;
    for (const Listed& test : cases()) {
        if (std::strstr(test.vendors, vendor.c_str())) ++(passes(test) ? passed : failed);
    }
    std::printf("%s: %d passed, %d failed\n", vendor.c_str(), passed, failed);
    return failed > 0 || passed == 0;
}
