// Switching between stacks with no system call.
#pragma once

namespace fibers {

// A suspended stack's pointer.
using Context = void*;

// `entry` must not return.
Context make_context(char* stack_top, void (*entry)());

extern "C" __attribute__((visibility("hidden"))) void fibers_switch(Context* from, Context to);

}  // namespace fibers
