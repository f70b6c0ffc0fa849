#include "mlx5/mailbox.h"

#include <cstdio>
#include <cstring>

#include "verbs/call.h"

namespace doubles::devx {
namespace {

struct Rejection {
    uint8_t status;
    std::string broken_rule;
};

uint16_t opcode_of(const void* input, size_t input_bytes, void* output, size_t output_bytes) {
    verbs::require(input && input_bytes >= DEVX_ST_SZ_BYTES(mbox_in) && output &&
                       output_bytes >= DEVX_ST_SZ_BYTES(mbox_out),
                   "a mailbox is shorter than a command's header");
    return DEVX_GET(mbox_in, input, opcode);
}

}  // namespace

uint64_t Fields::take(size_t offset, size_t bits) {
    if (bits == 64) return take(offset, 32) << 32 | take(offset + 32, 32);
    uint32_t value = _devx_get(words_, offset, bits);
    _devx_set(words_, 0, offset, bits);
    return value;
}

void Fields::take_bytes(size_t offset, size_t bits, uint8_t* to) {
    for (size_t at = 0; at < bits; at += 8) *to++ = take(offset + at, 8);
}

Mailbox::Mailbox(const void* input, size_t input_bytes, void* output, size_t output_bytes)
    : opcode(opcode_of(input, input_bytes, output, output_bytes)),
      output(output),
      words_((input_bytes + 3) / 4),
      input_bytes_(input_bytes),
      output_bytes_(output_bytes) {
    std::memcpy(words_.data(), input, input_bytes);
    std::memset(output, 0, output_bytes);
}

Fields Mailbox::open(size_t input_bytes, size_t output_bytes) {
    if (input_bytes_ < input_bytes)
        reject(MLX5_CMD_STAT_BAD_INP_LEN_ERR, "the command is cut short");
    if (output_bytes_ < output_bytes) {
        reject(MLX5_CMD_STAT_BAD_OUTP_LEN_ERR, "the answer has too little room");
    }
    Fields all(words_.data());
    all.ignore(FIELD(mbox_in, opcode));
    return all;
}

void Mailbox::close() const {
    for (size_t at = 0; at < words_.size(); ++at) {
        if (!words_[at]) continue;
        char why[96];
        std::snprintf(why, sizeof why, "bit %#zx is set, which the double takes in no such command",
                      32 * at + __builtin_clz(be32toh(words_[at])));
        reject(MLX5_CMD_STAT_BAD_PARAM_ERR, why);
    }
}

void carry_out(Mailbox mailbox, const std::function<void(Mailbox&)>& command) {
    try {
        command(mailbox);
    } catch (const Rejection& rejection) {
        DEVX_SET(mbox_out, mailbox.output, status, rejection.status);
        DEVX_SET(mbox_out, mailbox.output, syndrome, 0xd00000 | mailbox.opcode);
        if (rejection.broken_rule.empty()) verbs::refuse(EREMOTEIO);
        char name[24];
        std::snprintf(name, sizeof name, "command %#x: ", mailbox.opcode);
        verbs::misuse(EREMOTEIO, name + rejection.broken_rule);
    }
}

void reject(uint8_t status, const std::string& why) { throw Rejection{status, why}; }

void run_out() { throw Rejection{MLX5_CMD_STAT_LIM_ERR, ""}; }

}  // namespace doubles::devx
