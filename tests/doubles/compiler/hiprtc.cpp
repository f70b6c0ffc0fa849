// The stand-in for libhiprtc. Options go to clang, so a bad one is a failed compilation.
#include "program.h"

namespace doubles::compiler {
namespace {

const std::string with_mfma = "gfx908 gfx90a gfx940 gfx941 gfx942 gfx950";
const std::string other_wave64 = "gfx900 gfx906";
const std::string wave32 = "gfx1030 gfx1100 gfx1101 gfx1102 gfx1151 gfx1200 gfx1201";

// Those that change results, such as -ffast-math, are not emulated.
const char harmless_options[] =
    "-O0 -O1 -O2 -O3 -w -Wall -Werror -ffp-contract=off -ffp-contract=on -ffp-contract=fast "
    "-fno-fast-math -fno-gpu-flush-denormals-to-zero -fhip-fp32-correctly-rounded-divide-sqrt "
    "-munsafe-fp-atomics -mno-unsafe-fp-atomics -fno-strict-aliasing";

}  // namespace

const char* const error_prefix = "HIPRTC";

Target parse_options(const std::vector<std::string>& options) {
    Target target{Vendor::amd, machine(Vendor::amd).architecture, 0, 64, {}};
    target.flags = {"-std=c++17",
                    "-D__HIP__",
                    "-D__HIPCC__",
                    "-D__HIPCC_RTC__",
                    "-D__HIP_DEVICE_COMPILE__",
                    "-D__HIP_PLATFORM_AMD__",
                    "-D__AMDGCN__"};
    for (const std::string& option : options) {
        if (const auto name = value_after(option, {"--offload-arch=", "--gpu-architecture="})) {
            target.architecture = *name;
        } else if (value_after(option, {"-D", "-I"}) ||
                   is_one_of(option, "-std=c++17 -std=c++20")) {
            target.flags.push_back(option);
        } else if (!is_one_of(option, harmless_options)) {
            throw CompileError("unknown argument: '" + option + "'");
        }
    }
    // Features may follow, as in gfx942:sramecc+:xnack-.
    const std::string name = target.architecture.substr(0, target.architecture.find(':'));
    if (!is_one_of(name, with_mfma + " " + other_wave64 + " " + wave32)) {
        throw CompileError("invalid target ID '" + target.architecture + "'");
    }
    target.architecture = name;
    if (is_one_of(name, wave32)) target.warp_size = 32;
    target.flags.push_back("-D__" + name + "__");
    target.flags.push_back("-D__GFX" + name.substr(3, name.size() - 5) + "__");
    // ROCm 7 drops the macro.
    if (machine(Vendor::amd).version < 70000000) {
        target.flags.push_back("-D__AMDGCN_WAVEFRONT_SIZE__=" + std::to_string(target.warp_size));
    }
    if (is_one_of(name, with_mfma)) target.flags.push_back("-DFIBERS_HAS_MFMA");
    return target;
}

DOUBLES_COMPILER_CALLS(hiprtc)
DOUBLES_OUTPUT_CALLS(hiprtcGetCode, binary)

DOUBLES_EXPORT Result hiprtcVersion(int* major, int* minor) {
    if (call_should_fail(__func__)) return internal_error;
    if (!major || !minor) return invalid_input;
    *major = 9;
    *minor = 0;
    return success;
}

}  // namespace doubles::compiler
