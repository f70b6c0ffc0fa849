#include "inline_asm.h"

#include "ptx.h"

namespace doubles::compiler {
namespace {

const std::string compiler_barrier = "::fibers::compiler_barrier()";

struct Binding {
    std::string constraint, expression;
};

struct Statement {
    std::string text;
    std::vector<Binding> outputs, inputs;
    bool is_volatile = false;
    bool clobbers_memory = false;
    std::size_t end;  // The index after its closing parenthesis.
};

std::string unquote(const std::string& literal) {
    std::string text;
    for (std::size_t at = 1; at + 1 < literal.size(); ++at) {
        // The escapes in use are all white space.
        text += literal[at] == '\\' ? (++at, ' ') : literal[at];
    }
    return text;
}

Statement parse(const Tokens& tokens, std::size_t at) {
    Statement statement;
    for (++at; is_one_of(tokens[at].text, "volatile __volatile__"); ++at) {
        statement.is_volatile = true;
    }
    if (tokens[at].text != "(") throw CompileError("expected '(' after asm");
    const std::size_t close = closing(tokens, at);
    statement.end = close + 1;
    int section = 0;
    for (++at; at < close; ++at) {
        const std::string& token = tokens[at].text;
        if (token == ":") ++section;
        if (token == ":" || token == ",") continue;
        if (token[0] != '"') throw CompileError("unexpected '" + token + "' in an asm statement");
        std::string literal = unquote(token);
        while (tokens[at + 1].text[0] == '"') literal += unquote(tokens[++at].text);
        if (section == 0) {
            statement.text = literal;
        } else if (section <= 2 && tokens[at + 1].text == "(") {
            const std::size_t end = closing(tokens, at + 1) + 1;
            (section == 1 ? statement.outputs : statement.inputs)
                .push_back({literal, join(tokens, at + 1, end)});
            at = end - 1;
        } else if (section == 3 && literal == "memory") {
            statement.clobbers_memory = true;
        } else {
            throw CompileError("unexpected " + token + " in an asm statement");
        }
    }
    statement.is_volatile |= statement.outputs.empty();
    return statement;
}

int bits_of(const std::string& letter) {
    if (letter == "h") return 16;
    if (letter == "r" || letter == "f") return 32;
    if (letter == "l" || letter == "d") return 64;
    throw CompileError("unknown asm constraint '" + letter + "'");
}

std::string translate_ptx(const Statement& statement, const Target& target) {
    ptx::Context context{target.capability, statement.is_volatile, statement.clobbers_memory, {}};
    std::string before = statement.clobbers_memory ? compiler_barrier + "; " : "", after = before;
    const auto bind = [&](const Binding& binding, bool is_output) {
        const std::string index = std::to_string(context.registers.size());
        const std::string name = "fibers_" + index;
        const char mode = is_output ? binding.constraint[0] : 0;
        if (is_output && mode != '=' && mode != '+') {
            throw CompileError("an asm output's constraint must start with '=' or '+'");
        }
        const std::string letter = binding.constraint.substr(is_output);
        if (letter == "n" && !is_output) {
            before += "constexpr ::fibers::u64 " + name + " = " + binding.expression + "; ";
            context.registers.push_back({"%" + index, {name}});
            return;
        }
        context.registers.push_back(
            {"%" + index, {name, bits_of(letter), letter == "f" || letter == "d", is_output}});
        const std::string value =
            mode == '=' ? "~0ull" : "::fibers::ptx::input<'" + letter + "'>" + binding.expression;
        before += "::fibers::u64 " + name + " = " + value + "; ";
        if (is_output) {
            after +=
                binding.expression + " = ::fibers::ptx::Output<'" + letter + "'>{" + name + "}; ";
        }
    };
    for (const Binding& binding : statement.outputs) bind(binding, true);
    for (const Binding& binding : statement.inputs) bind(binding, false);
    return "do { " + before + "{ " + ptx::translate(statement.text, context) + "} " + after +
           "} while (false)";
}

}  // namespace

void translate_asm(Tokens& tokens, std::size_t at, const Target& target) {
    const Statement statement = parse(tokens, at);
    std::string code = compiler_barrier;
    if (target.vendor == Vendor::nvidia) {
        try {
            code = translate_ptx(statement, target);
        } catch (const CompileError& error) {
            throw CompileError(std::string(error.what()) + ", in asm \"" + statement.text + "\"");
        }
    } else if (statement.text.find_first_not_of(' ') == std::string::npos) {
        if (target.vendor == Vendor::musa) code = "::fibers::relax_if_repeated()";
    } else if (target.vendor != Vendor::amd || !starts_with(statement.text, "s_waitcnt ")) {
        throw CompileError("unknown instruction in asm \"" + statement.text + "\"");
    }
    replace(tokens, at, statement.end, code);
}

}  // namespace doubles::compiler
