// Reads PTX and writes C++ for fibers/prelude/ptx.h.
#pragma once

#include <utility>

#include "target.h"

namespace doubles::compiler::ptx {

// A register, or a constant if it has no bits.
struct Value {
    std::string code;
    int bits = 0;
    bool is_float = false;
    bool is_writable = false;
};

struct Operand {
    std::vector<Value> values;  // Several for {a, b}; the terms of an address.
    bool is_address = false;
};

struct Context {
    int capability;
    bool is_volatile, clobbers_memory;
    std::vector<std::pair<std::string, Value>> registers;
};

int bits_of(const std::string& type);

// Each accessor checks what it returns, and throws CompileError.
class Instruction {
public:
    Instruction(const std::string& opcode, std::vector<Operand> operands, const Context& context);

    // Takes the first modifier that is among `words`, if any. All must be taken in the end.
    std::string take(const std::string& words);
    std::string need(const std::string& words);
    std::string need_next(const std::string& words);
    void finish() const;

    void need_capability(int capability) const;
    // Without these, the compiler may merge, drop or move the statement or the accesses around it.
    void need_volatile() const;
    void need_memory_clobber() const;
    void need_operands(std::size_t count) const;
    std::size_t operand_count() const { return operands_.size(); }
    std::size_t length(std::size_t index) const { return operand(index).values.size(); }

    // With `may_be_wider`, an integer register may have more bits than `type`.
    std::vector<std::string> sources(std::size_t index, std::size_t count, const std::string& type,
                                     bool may_be_wider = false) const;
    std::vector<std::string> results(std::size_t index, std::size_t count, const std::string& type,
                                     bool may_be_wider = false) const;
    std::string source(std::size_t index, const std::string& type) const;
    std::string result(std::size_t index, const std::string& type) const;
    std::string constant(std::size_t index) const;
    std::string address(std::size_t index, bool is_shared) const;

private:
    const Operand& operand(std::size_t index) const;

    std::string opcode_;
    std::vector<std::string> modifiers_;
    std::vector<Operand> operands_;
    const Context& context_;
};

std::string translate(const std::string& text, Context& context);

// The code for one instruction.
std::string emit(Instruction& instruction);

}  // namespace doubles::compiler::ptx
