// Turns preprocessed kernel source into C++ that g++ compiles against fibers/prelude.
#pragma once

#include "target.h"

namespace doubles::compiler {

std::string translate(const std::string& source, const Target& target);

}  // namespace doubles::compiler
