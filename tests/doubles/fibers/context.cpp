#include "context.h"

#include <algorithm>

// Only the registers that a callee must keep are saved. No fiber changes the floating-point modes.
#if defined(__x86_64__)
asm(R"(
    .pushsection .text
    .globl fibers_switch
    .hidden fibers_switch
    .type fibers_switch, @function
    .p2align 4
fibers_switch:
    .irp r, rbp, rbx, r12, r13, r14, r15
    push %\r
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp r, r15, r14, r13, r12, rbx, rbp
    pop %\r
    .endr
    ret
    .popsection
)");
// The last word stands for the entry's return address, which the ABI's alignment counts on.
constexpr int frame_words = 8;
constexpr int entry_word = 6;
#elif defined(__aarch64__)
asm(R"(
    .pushsection .text
    .globl fibers_switch
    .hidden fibers_switch
    .type fibers_switch, %function
    .p2align 4
    .macro each_pair op
    \op x29, x30, [sp, 0]
    \op x19, x20, [sp, 16]
    \op x21, x22, [sp, 32]
    \op x23, x24, [sp, 48]
    \op x25, x26, [sp, 64]
    \op x27, x28, [sp, 80]
    \op d8, d9, [sp, 96]
    \op d10, d11, [sp, 112]
    \op d12, d13, [sp, 128]
    \op d14, d15, [sp, 144]
    .endm
fibers_switch:
    sub sp, sp, 160
    each_pair stp
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    each_pair ldp
    add sp, sp, 160
    ret
    .popsection
)");
constexpr int frame_words = 20;
constexpr int entry_word = 1;
#else
#error "fibers run on x86-64 and AArch64 only"
#endif

namespace fibers {

Context make_context(char* stack_top, void (*entry)()) {
    void** frame = reinterpret_cast<void**>(stack_top) - frame_words;
    std::fill_n(frame, frame_words, nullptr);
    frame[entry_word] = reinterpret_cast<void*>(entry);
    return frame;
}

}  // namespace fibers
