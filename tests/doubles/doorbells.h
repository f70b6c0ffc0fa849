// How a store to a stand-in NIC's register reaches it. The register is not mapped, so the store
// faults, and the handler carries it out by writing to a pipe. None is lost, and nobody polls.
#pragma once

#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace doubles {

struct Doorbell {
    std::uintptr_t address;  // As the NIC's own process has it.
    std::uint64_t word;
};

// The pipe, which stays the NIC's, or -1 unless the range is within a register that is allocated.
// It takes no lock.
extern "C" __attribute__((visibility("default"))) int doubles_doorbell_pipe(std::uintptr_t start,
                                                                            std::size_t bytes);

inline void ring(int pipe, Doorbell doorbell) {
    int before = errno;
    (void)TEMP_FAILURE_RETRY(write(pipe, &doorbell, sizeof doorbell));
    errno = before;
}

// If the instruction that faulted stores 64 bits from a general register, steps over it and
// returns them. `context` is a signal handler's.
inline std::optional<std::uint64_t> skip_store(void* context) {
    mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
    constexpr int names[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                             REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                             REG_R12, REG_R13, REG_R14, REG_R15};
    const auto* code = reinterpret_cast<const std::uint8_t*>(machine.gregs[REG_RIP]);
    const int prefix = *code++;
    if ((prefix & 0xf8) != 0x48) return std::nullopt;
    const bool is_movbe = code[0] == 0x0f && code[1] == 0x38 && code[2] == 0xf1;
    if (!is_movbe && code[0] != 0x89) return std::nullopt;
    code += is_movbe ? 3 : 1;
    const int operands = *code++, mode = operands >> 6;
    const int base = (operands & 7) == 4 ? *code++ & 7 : operands & 7;
    code += mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0;
    machine.gregs[REG_RIP] = reinterpret_cast<greg_t>(code);
    const std::uint64_t word = machine.gregs[names[(prefix & 4) << 1 | (operands >> 3 & 7)]];
    return is_movbe ? __builtin_bswap64(word) : word;
#elif defined(__aarch64__)
    const auto code = *reinterpret_cast<const std::uint32_t*>(machine.pc);
    const bool is_str = (code & 0xffc00000) == 0xf9000000 || (code & 0xffe00c00) == 0xf8200800;
    const bool is_stur = (code & 0xffe00c00) == 0xf8000000;
    const bool is_stlr = (code & 0xfffffc00) == 0xc89ffc00;
    if (!is_str && !is_stur && !is_stlr) return std::nullopt;
    machine.pc += sizeof code;
    return code % 32 == 31 ? 0 : machine.regs[code % 32];
#endif
}

}  // namespace doubles
