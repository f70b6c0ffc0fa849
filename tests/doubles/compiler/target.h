// What a vendor's options come to.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "machine.h"

namespace doubles::compiler {

struct Target {
    Vendor vendor;
    std::string architecture;
    int capability = 0;  // NVIDIA's: 90 for sm_90a.
    int warp_size = 32;
    std::vector<std::string> flags;  // For g++: macros, include paths and the standard.
};

// Its text goes to the program's log.
struct CompileError : std::runtime_error {
    using runtime_error::runtime_error;
};

struct OptionError : CompileError {
    using CompileError::CompileError;
};

inline bool starts_with(const std::string& text, const std::string& prefix) {
    return text.rfind(prefix, 0) == 0;
}

// Whether `word` is among `words`, which spaces separate.
inline bool is_one_of(const std::string& word, const std::string& words) {
    return (" " + words + " ").find(" " + word + " ") != std::string::npos;
}

}  // namespace doubles::compiler
