// The stand-in for libmtrtc, with the few options that SDK 5.1 takes.
#include "program.h"

namespace doubles::compiler {

const char* const error_prefix = "MTRTC";

Target parse_options(const std::vector<std::string>& options) {
    Target target{Vendor::musa, "mp_21", 0, 32, {"-std=c++17", "-D__MUSACC__", "-D__MUSA__"}};
    for (const std::string& option : options) {
        if (const auto architecture = value_after(option, {"--gpu-architecture="})) {
            target.architecture = *architecture;
        } else if (const auto path = value_after(option, {"--include-path="})) {
            target.flags.push_back("-I" + *path);
        } else if (is_one_of(option, "--use_fast_math --ftz=true")) {
            throw OptionError("the doubles do not emulate " + option);
        } else if (!is_one_of(option, "--ftz=false -w")) {
            report_broken_rule("mtrtc was given " + option + ", which can corrupt the heap");
            throw OptionError("unrecognized option " + option);
        }
    }
    if (!is_one_of(target.architecture, "mp_10 mp_21 mp_22 mp_31 mp_32")) {
        throw OptionError("invalid value for --gpu-architecture");
    }
    const int capability = std::stoi(target.architecture.substr(3));
    if (capability <= 22) target.warp_size = 128;
    target.flags.push_back("-D__MUSA_ARCH__=" + std::to_string(capability * 10));
    return target;
}

DOUBLES_COMPILER_CALLS(mtrtc)
DOUBLES_OUTPUT_CALLS(mtrtcGetFatBin, binary)

}  // namespace doubles::compiler
