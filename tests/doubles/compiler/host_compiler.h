// Makes an image from kernel source with g++.
#pragma once

#include "target.h"

namespace doubles::compiler {

struct Source {
    std::string name, text;
};

std::string compile(const Source& source, const std::vector<Source>& headers, const Target& target);

}  // namespace doubles::compiler
