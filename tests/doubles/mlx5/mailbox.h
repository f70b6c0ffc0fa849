// The firmware's commands and answers, laid out by the vendor's mlx5_ifc.h.
#pragma once

#include <infiniband/mlx5dv.h>
#include <mlx5_ifc.h>
#include <mlx5_prm.h>

#include <functional>
#include <string>
#include <vector>

#define FIELD(record, name) __devx_bit_off(record, name), __devx_bit_sz(record, name)

namespace doubles::devx {

// A record in a command. Each field that is taken is cleared, so that those left over show.
class Fields {
  public:
    explicit Fields(uint32_t* words) : words_(words) {}

    uint64_t take(size_t offset, size_t bits);
    void take_bytes(size_t offset, size_t bits, uint8_t* to);
    void ignore(size_t offset, size_t bits) { take(offset, bits); }
    Fields part(size_t offset, size_t) { return Fields(words_ + offset / 32); }

  private:
    uint32_t* words_;
};

class Mailbox {
  public:
    Mailbox(const void* input, size_t input_bytes, void* output, size_t output_bytes);

    // What follows the opcode. The command and its answer have these sizes.
    Fields open(size_t input_bytes, size_t output_bytes);
    // To be called before the command takes effect.
    void close() const;

    const uint16_t opcode;
    void* const output;

  private:
    std::vector<uint32_t> words_;
    size_t input_bytes_, output_bytes_;
};

// Runs a command. The firmware's refusal is a status in the answer, and EREMOTEIO.
void carry_out(Mailbox mailbox, const std::function<void(Mailbox&)>& command);

// A refusal that only a faulty program can get, so it is reported.
[[noreturn]] void reject(uint8_t status, const std::string& why);
[[noreturn]] void run_out();

inline void demand(bool condition, const char* rule) {
    if (!condition) reject(MLX5_CMD_STAT_BAD_PARAM_ERR, rule);
}

}  // namespace doubles::devx
