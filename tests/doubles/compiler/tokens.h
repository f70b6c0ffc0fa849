// Splits C++ or PTX into tokens that can be put back together with nothing lost.
#pragma once

#include <string>
#include <vector>

namespace doubles::compiler {

struct Token {
    std::string before;  // White space, line markers and pragmas.
    std::string text;
};

// The last token has no text.
using Tokens = std::vector<Token>;

// `word_characters` may be part of a word, besides letters, digits and '_'.
Tokens tokenize(const std::string& text, const char* word_characters = "");

// The index of the bracket that closes the one at `open`.
std::size_t closing(const Tokens& tokens, std::size_t open);

// The tokens from `begin` up to `end`, on one line.
std::string join(const Tokens& tokens, std::size_t begin, std::size_t end);

// Puts `text` in place of the tokens from `begin` up to `end`. Indices and lines stay as they are.
void replace(Tokens& tokens, std::size_t begin, std::size_t end, const std::string& text);

}  // namespace doubles::compiler
