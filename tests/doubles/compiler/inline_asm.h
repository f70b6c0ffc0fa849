// Replaces an asm statement by C++ that does what its instructions say.
#pragma once

#include "target.h"
#include "tokens.h"

namespace doubles::compiler {

// `at` is the index of the keyword.
void translate_asm(Tokens& tokens, std::size_t at, const Target& target);

}  // namespace doubles::compiler
