// The stand-in for libnvrtc, of the same version as the driver.
#include <algorithm>
#include <cstdlib>

#include "program.h"

namespace doubles::compiler {
namespace {

// Those that change results, such as --use_fast_math and --ftz=true, are not emulated.
const char harmless_options[] =
    "--ftz=false -ftz=false --prec-div=true -prec-div=true --prec-sqrt=true -prec-sqrt=true "
    "--fmad=false -fmad=false --fmad=true -fmad=true --device-as-default-execution-space "
    "-default-device --generate-line-info -lineinfo --disable-warnings -w --restrict -restrict "
    "--extra-device-vectorization -extra-device-vectorization --minimal -minimal";

int version() { return machine(Vendor::nvidia).version; }

std::vector<int> capabilities() {
    if (version() >= 13000) return {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
    std::vector<int> known{50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90};
    if (version() >= 12080) known.insert(known.end(), {100, 101, 120});
    return known;
}

int capability_of(const std::string& architecture) {
    const std::string number = value_after(architecture, {"sm_", "compute_"}).value_or("");
    for (const int known : capabilities()) {
        const std::string plain = std::to_string(known);
        if (number == plain || (known >= 90 && number == plain + "a")) return known;
    }
    throw OptionError("invalid value for --gpu-architecture (-arch)");
}

}  // namespace

const char* const error_prefix = "NVRTC";

Target parse_options(const std::vector<std::string>& options) {
    Target target{Vendor::nvidia, version() >= 13000 ? "compute_75" : "compute_52", 0, 32, {}};
    target.flags = {"-std=c++17",
                    "-D__CUDACC__",
                    "-D__CUDACC_RTC__",
                    "-D__grid_constant__=",
                    "-D__CUDACC_VER_MAJOR__=" + std::to_string(version() / 1000),
                    "-D__CUDACC_VER_MINOR__=" + std::to_string(version() % 1000 / 10)};
    for (const std::string& option : options) {
        const auto standard = value_after(option, {"--std=", "-std="});
        if (const auto architecture = value_after(option, {"--gpu-architecture=", "-arch="})) {
            target.architecture = *architecture;
        } else if (const auto macro = value_after(option, {"--define-macro=", "-D"})) {
            target.flags.push_back("-D" + *macro);
        } else if (const auto path = value_after(option, {"--include-path=", "-I"})) {
            target.flags.push_back("-I" + *path);
        } else if (standard && is_one_of(*standard, "c++17 c++20")) {
            target.flags.push_back("-std=" + *standard);
        } else if (!is_one_of(option, harmless_options) &&
                   !value_after(option, {"--maxrregcount=", "-maxrregcount="})) {
            throw OptionError("unrecognized option " + option + " found");
        }
    }
    target.capability = capability_of(target.architecture);
    target.flags.push_back("-D__CUDA_ARCH__=" + std::to_string(target.capability * 10));
    return target;
}

DOUBLES_COMPILER_CALLS(nvrtc)
DOUBLES_OUTPUT_CALLS(nvrtcGetCUBIN, binary)
DOUBLES_OUTPUT_CALLS(nvrtcGetPTX, portable)

DOUBLES_EXPORT Result nvrtcVersion(int* major, int* minor) {
    if (call_should_fail(__func__)) return internal_error;
    if (!major || !minor) return invalid_input;
    *major = version() / 1000;
    *minor = version() % 1000 / 10;
    return success;
}

DOUBLES_EXPORT Result nvrtcGetNumSupportedArchs(int* count) {
    if (call_should_fail(__func__)) return internal_error;
    if (!count) return invalid_input;
    *count = capabilities().size();
    return success;
}

DOUBLES_EXPORT Result nvrtcGetSupportedArchs(int* list) {
    if (call_should_fail(__func__)) return internal_error;
    if (!list) return invalid_input;
    for (const int known : capabilities()) *list++ = known;
    return success;
}

}  // namespace doubles::compiler
