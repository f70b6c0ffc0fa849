// Modules, their kernels, and launches.
#pragma once

#include "model/context.h"

namespace doubles {

struct Shape {
    unsigned x, y, z;
};

Handle load_module(const void* image);
void unload_module(Handle module);
void require_loaded(Handle module);
void forget_modules(const Context& context);

Handle find_kernel(Handle module, const char* name);
std::vector<Handle> list_kernels(Handle module);
void load_kernel(Handle kernel);
int kernel_attribute(int attribute, Handle kernel);
void set_kernel_attribute(Handle kernel, int attribute, int value);

size_t shared_bytes_per_multiprocessor();
// On one multiprocessor.
int resident_blocks(Handle kernel, int threads, size_t shared_bytes);
void launch(Handle kernel, Shape grid, Shape block, unsigned shared_bytes, Handle stream,
            void** arguments, void** extra);

}  // namespace doubles
