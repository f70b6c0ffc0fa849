#include "self_test/harness.h"

int try_create(Word* handle, Word bytes, Word types, int ordinal) {
    int properties[8] = {1, int(types), 1, ordinal};
    return call("MemCreate", handle, bytes, properties, 0);
}

Word create(Word types, int ordinal) {
    Word handle;
    OK(try_create(&handle, granule, types, ordinal));
    return handle;
}

Word reserve(Word bytes) {
    Word address;
    OK(call("MemAddressReserve", &address, bytes, 0, 0, 0));
    return address;
}

int grant(Word address, Word bytes, int ordinal, int access) {
    int description[3] = {1, ordinal, access};
    return call("MemSetAccess", address, bytes, description, 1);
}

Word mapped(Word handle) {
    Word address = reserve();
    OK(call("MemMap", address, granule, 0, handle, 0));
    OK(grant(address));
    return address;
}

Word device_memory(Word bytes) {
    Word address;
    OK(call("MemAlloc_v2", &address, bytes));
    return address;
}

volatile int* pinned_memory() {
    volatile int* memory;
    OK(call("MemHostAlloc", &memory, 4096, 3));
    for (int at = 0; at < 1024; ++at) memory[at] = 0;
    return memory;
}

Word stream(Word flags) {
    Word made;
    OK(call("StreamCreate", &made, flags));
    return made;
}

Word event() {
    Word made;
    OK(call("EventCreate", &made, 2));
    return made;
}

int copy_async(Word to, Word from, Word bytes, Word stream) {
    if (vendor == "amd") return call("MemcpyAsync", to, from, bytes, 4, stream);
    return call("MemcpyAsync", to, from, bytes, stream);
}

int read_int(Word address) {
    int value;
    OK(copy_async(Word(&value), address, sizeof value, 0));
    return value;
}

int launch(Word kernel, Word stream, Word first, Word second, Word blocks, Word threads,
           Word shared_bytes) {
    void* arguments[] = {&first, &second};
    return call("LaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, shared_bytes, stream,
                arguments, 0);
}
