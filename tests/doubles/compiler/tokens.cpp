#include "tokens.h"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "target.h"

namespace doubles::compiler {
namespace {

std::size_t end_of_space(const std::string& text, std::size_t at) {
    for (; at < text.size(); ++at) {
        if (text[at] == '#' && (at == 0 || text[at - 1] == '\n')) {
            at = std::min(text.find('\n', at), text.size() - 1);
        } else if (!std::isspace(static_cast<unsigned char>(text[at]))) {
            break;
        }
    }
    return at;
}

std::size_t end_of_token(const std::string& text, std::size_t at, const char* word_characters) {
    const char first = text[at];
    const auto is_word = [&](unsigned char c) {
        const bool separates_digits = c == '\'' && first >= '0' && first <= '9';
        return std::isalnum(c) || c == '_' || separates_digits || std::strchr(word_characters, c);
    };
    if (first == '"' || first == '\'') {
        for (++at; at < text.size() && text[at] != first;) at += text[at] == '\\' ? 2 : 1;
        return std::min(at + 1, text.size());
    }
    if (!is_word(first)) return at + 1;
    while (at < text.size() && is_word(text[at])) ++at;
    return at;
}

}  // namespace

Tokens tokenize(const std::string& text, const char* word_characters) {
    Tokens tokens;
    for (std::size_t at = 0;;) {
        const std::size_t begin = end_of_space(text, at);
        const std::size_t end =
            begin < text.size() ? end_of_token(text, begin, word_characters) : begin;
        tokens.push_back({text.substr(at, begin - at), text.substr(begin, end - begin)});
        if (end == begin) return tokens;
        at = end;
    }
}

std::size_t closing(const Tokens& tokens, std::size_t open) {
    int depth = 0;
    for (std::size_t at = open; at < tokens.size(); ++at) {
        const std::string& text = tokens[at].text;
        depth += text == "(" || text == "[" || text == "{";
        depth -= text == ")" || text == "]" || text == "}";
        if (depth == 0) return at;
    }
    throw CompileError("a bracket is never closed");
}

std::string join(const Tokens& tokens, std::size_t begin, std::size_t end) {
    std::string text;
    for (std::size_t at = begin; at < end; ++at) {
        if (at > begin && !tokens[at].before.empty()) text += ' ';
        text += tokens[at].text;
    }
    return text;
}

void replace(Tokens& tokens, std::size_t begin, std::size_t end, const std::string& text) {
    for (std::size_t at = begin; at < end; ++at) tokens[at].text = at == begin ? text : "";
}

}  // namespace doubles::compiler
