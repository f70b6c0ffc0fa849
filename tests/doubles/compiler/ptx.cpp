// PTX's syntax, and the checks that ptxas makes on operands.
#include "ptx.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "tokens.h"

namespace doubles::compiler::ptx {
namespace {

Value special_register(const std::string& name, const Context& context) {
    if (name == "%laneid") return {"::fibers::position->lane", 32};
    if (name == "%tid.x") return {"::fibers::position->thread.x", 32};
    if (name == "%ctaid.x") return {"::fibers::position->block.x", 32};
    if (name == "%smid") return {"::fibers::multiprocessor()", 32};
    if (name != "%globaltimer" && name != "%clock64") {
        throw CompileError("unknown register '" + name + "'");
    }
    if (!context.is_volatile) throw CompileError("a statement that reads a clock must be volatile");
    return {name == "%clock64" ? "::fibers::cycles()" : "::fibers::nanoseconds()", 64};
}

class Parser {
public:
    Parser(const std::string& text, Context& context)
        : tokens_(tokenize(text, ".%:")), context_(context) {}

    std::string run() {
        std::string code;
        while (!tokens_[at_].text.empty()) {
            const std::string word = next();
            if (word == "{" || word == "}") {
                code += word;
            } else if (word == ".reg") {
                code += declaration();
            } else if (word == "@") {
                const bool is_negated = accept("!");
                const Value predicate = value();
                if (predicate.bits != 1) throw CompileError("a guard must be a predicate");
                code += std::string("if (") + (is_negated ? "!" : "") + predicate.code + ") ";
            } else {
                code += "{ " + instruction(word) + " } ";
            }
        }
        return code;
    }

private:
    std::string next() {
        if (tokens_[at_].text.empty()) throw CompileError("an instruction is cut short");
        return tokens_[at_++].text;
    }

    bool accept(const char* text) { return tokens_[at_].text == text && ++at_; }

    void expect(const char* text) {
        if (!accept(text)) throw CompileError(std::string("expected '") + text + "'");
    }

    std::string declaration() {
        const std::string type = next().substr(1);
        std::string code;
        do {
            const std::string variable = "fibers_" + std::to_string(context_.registers.size());
            context_.registers.push_back(
                {next(), {variable, bits_of(type), is_one_of(type, "f32 f64"), true}});
            code += "::fibers::u64 " + variable + " = ~0ull; ";
        } while (accept(","));
        expect(";");
        return code;
    }

    Value value() {
        if (accept("-")) return {"-" + value().code};
        std::string word = next();
        if (starts_with(word, "0f")) word[1] = 'x';  // A float's bits.
        if (std::isdigit(static_cast<unsigned char>(word[0])))
            return {"::fibers::u64(" + word + ")"};
        if (starts_with(word, "%%")) word.erase(0, 1);
        for (auto known = context_.registers.rbegin(); known != context_.registers.rend();
             ++known) {
            if (known->first == word) return known->second;
        }
        return special_register(word, context_);
    }

    Operand operand() {
        Operand parsed;
        parsed.is_address = accept("[");
        if (!parsed.is_address && !accept("{")) return {{value()}};
        do {
            parsed.values.push_back(value());
        } while (accept(parsed.is_address ? "+" : ","));
        expect(parsed.is_address ? "]" : "}");
        return parsed;
    }

    std::string instruction(const std::string& opcode) {
        std::vector<Operand> operands;
        if (!accept(";")) {
            do {
                operands.push_back(operand());
            } while (accept(","));
            expect(";");
        }
        Instruction parsed(opcode, std::move(operands), context_);
        const std::string code = emit(parsed);
        parsed.finish();
        return code;
    }

    Tokens tokens_;
    std::size_t at_ = 0;
    Context& context_;
};

}  // namespace

std::string translate(const std::string& text, Context& context) {
    return Parser(text, context).run();
}

int bits_of(const std::string& type) {
    if (type == "pred") return 1;
    if (is_one_of(type, "f16x2 bf16x2")) return 32;
    if (!is_one_of(type, "b8 u8 s8 b16 u16 s16 f16 bf16 b32 u32 s32 f32 b64 u64 s64 f64")) {
        throw CompileError("unknown type '." + type + "'");
    }
    return std::atoi(type.c_str() + type.find_first_of("1368"));
}

Instruction::Instruction(const std::string& opcode, std::vector<Operand> operands,
                         const Context& context)
    : opcode_(opcode), operands_(std::move(operands)), context_(context) {
    for (std::size_t at = 0, end; at <= opcode.size(); at = end + 1) {
        end = std::min(opcode.find('.', at), opcode.size());
        modifiers_.push_back(opcode.substr(at, end - at));
    }
}

std::string Instruction::take(const std::string& words) {
    for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
        if (!is_one_of(*modifier, words)) continue;
        const std::string taken = *modifier;
        modifiers_.erase(modifier);
        return taken;
    }
    return "";
}

std::string Instruction::need(const std::string& words) {
    const std::string taken = take(words);
    if (taken.empty()) {
        throw CompileError("unknown instruction '" + opcode_ + "': expected one of: " + words);
    }
    return taken;
}

std::string Instruction::need_next(const std::string& words) {
    if (!modifiers_.empty() && !is_one_of(modifiers_[0], words)) finish();
    return need(words);
}

void Instruction::finish() const {
    if (!modifiers_.empty()) {
        throw CompileError("unknown instruction '" + opcode_ + "': unexpected ." + modifiers_[0]);
    }
}

void Instruction::need_capability(int capability) const {
    if (context_.capability < capability) {
        throw CompileError(opcode_ + " requires sm_" + std::to_string(capability) + " or higher");
    }
}

void Instruction::need_volatile() const {
    if (!context_.is_volatile) throw CompileError(opcode_ + " must be in a volatile statement");
}

void Instruction::need_memory_clobber() const {
    if (!context_.clobbers_memory) throw CompileError(opcode_ + " needs a \"memory\" clobber");
}

void Instruction::need_operands(std::size_t count) const {
    if (operands_.size() != count) {
        throw CompileError(opcode_ + " takes " + std::to_string(count) + " operands");
    }
}

const Operand& Instruction::operand(std::size_t index) const {
    if (index >= operands_.size()) throw CompileError(opcode_ + " has too few operands");
    return operands_[index];
}

std::vector<std::string> Instruction::sources(std::size_t index, std::size_t count,
                                              const std::string& type, bool may_be_wider) const {
    const int bits = bits_of(type);
    const bool is_integer = type[0] == 'u' || type[0] == 's';
    std::vector<std::string> codes;
    for (const Value& value : operand(index).values) {
        const bool fits = value.bits == bits || (may_be_wider && value.bits > bits);
        if (value.bits != 0 && (!fits || (value.is_float && is_integer))) break;
        codes.push_back(value.code);
    }
    if (operand(index).is_address || length(index) != count || codes.size() != count) {
        throw CompileError("operand " + std::to_string(index) + " of " + opcode_ + " must be " +
                           std::to_string(count) + " of ." + type);
    }
    return codes;
}

std::vector<std::string> Instruction::results(std::size_t index, std::size_t count,
                                              const std::string& type, bool may_be_wider) const {
    for (const Value& value : operand(index).values) {
        if (!value.is_writable) throw CompileError(opcode_ + " writes what is not an output");
    }
    return sources(index, count, type, may_be_wider);
}

std::string Instruction::source(std::size_t index, const std::string& type) const {
    return sources(index, 1, type)[0];
}

std::string Instruction::result(std::size_t index, const std::string& type) const {
    return results(index, 1, type)[0];
}

std::string Instruction::constant(std::size_t index) const {
    if (operand(index).values[0].bits != 0) {
        throw CompileError("operand " + std::to_string(index) + " of " + opcode_ +
                           " must be a constant");
    }
    return source(index, "u32");
}

std::string Instruction::address(std::size_t index, bool is_shared) const {
    const std::vector<Value>& terms = operand(index).values;
    const bool fits = terms[0].bits == 64 || (is_shared && terms[0].bits == 32);
    const bool has_offset = terms.size() == 2 && terms[1].bits == 0;
    if (!operand(index).is_address || !fits || (terms.size() > 1 && !has_offset)) {
        throw CompileError("operand " + std::to_string(index) + " of " + opcode_ +
                           " must be an address of the state space's size");
    }
    return terms[0].code + (has_offset ? " + " + terms[1].code : "");
}

}  // namespace doubles::compiler::ptx
