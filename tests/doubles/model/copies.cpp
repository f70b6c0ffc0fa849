// Copies, fills and other libraries' work, with the synchronisation that CUDA documents for them.
#include <cstring>

#include "model/memory.h"
#include "model/streams.h"

namespace doubles {
namespace {

// A larger copy from pageable memory waits for its stream.
constexpr size_t staging_bytes = 64 * 1024;

size_t extent(const Rows& side, size_t row_bytes, size_t rows) {
    return side.pitch * (rows - 1) + row_bytes;
}

void copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t row_bytes,
               size_t rows) {
    for (size_t row = 0; row < rows; ++row) {
        std::memmove(static_cast<char*>(to) + row * to_pitch,
                     static_cast<const char*>(from) + row * from_pitch, row_bytes);
    }
}

void add_operand(Work& work, const Context& context, Operand operand) {
    std::string problem = why_unreachable(context, operand);
    if (!problem.empty()) misuse(invalid_value, problem);
    work.operands.push_back(operand);
}

bool is_host(Address address) {
    const Mapping* mapping = mapping_at(address);
    return is_pageable(address) || (mapping && mapping->memory->kind == MemoryKind::pinned);
}

void check_side(const Rows& side, size_t row_bytes, size_t rows) {
    require(side.address, "an address is null");
    require(rows == 1 || side.pitch >= row_bytes, "a pitch is shorter than a row");
    require(side.pitch <= INT32_MAX, "a pitch is beyond the device's limit");
    if (side.side == Side::device && is_pageable(side.address)) {
        misuse(invalid_value, hex(side.address) + " is a CPU pointer where a device's is due");
    }
    const Mapping* mapping = mapping_at(side.address);
    if (side.side == Side::host && mapping && !is_for_cpu(mapping->memory->kind)) {
        misuse(invalid_value, hex(side.address) + " is a device pointer where the CPU's is due");
    }
}

}  // namespace

void copy_async(Rows to, Rows from, size_t row_bytes, size_t rows, Handle handle) {
    auto stream = stream_named(handle);
    if (row_bytes == 0 || rows == 0) return;
    check_side(to, row_bytes, rows);
    check_side(from, row_bytes, rows);
    size_t to_bytes = extent(to, row_bytes, rows), from_bytes = extent(from, row_bytes, rows);
    require(rows > 1 || to.address == from.address || to.address + to_bytes <= from.address ||
                from.address + from_bytes <= to.address,
            "the source and the destination overlap");
    auto* target = reinterpret_cast<char*>(to.address);
    auto* source = reinterpret_cast<const char*>(from.address);
    bool is_to_pageable = is_pageable(to.address), is_from_pageable = is_pageable(from.address);
    auto work = std::make_shared<Work>();
    if (!is_to_pageable) add_operand(*work, *stream->context, {target, to_bytes, true});
    if (!is_from_pageable) add_operand(*work, *stream->context, {source, from_bytes, false});
    if (stream->capture && (is_to_pageable || is_from_pageable)) {
        invalidate(*stream->capture, capture_unsupported, "a graph would keep a pageable pointer");
    }

    bool waits = is_to_pageable || (is_host(to.address) && is_host(from.address)) ||
                 (is_from_pageable && (from_bytes > staging_bytes || vendor == Vendor::amd));
    std::string staged;
    if (is_from_pageable && !waits) staged.assign(source, from_bytes);
    work->run = [=, staged = std::move(staged)](const std::vector<void*>& operands) {
        const void* pageable = staged.empty() ? source : staged.data();
        copy_rows(is_to_pageable ? target : operands.front(), to.pitch,
                  is_from_pageable ? pageable : operands.back(), from.pitch, row_bytes, rows);
    };
    enqueue(*stream, work);
    if (!waits || stream->capture) return;
    wait_for(stream->task);
    refuse_if_failed(*stream->context);
}

// A copy within the device, or of staged pageable memory, may still be running on return.
void copy(Rows to, Rows from, size_t bytes) {
    current_context();
    require_no_capture_forbids();
    if (is_pageable(from.address)) synchronize_stream(0);
    copy_async(to, from, bytes, 1, 0);
    bool is_from_pinned = is_host(from.address) && !is_pageable(from.address);
    if (is_host(to.address) || is_from_pinned) synchronize_stream(0);
}

void fill_async(Address to, std::uint32_t value, size_t value_bytes, size_t count, Handle handle) {
    auto stream = stream_named(handle);
    if (count == 0) return;
    require(to % value_bytes == 0, "the address is not aligned to the value");
    auto work = std::make_shared<Work>();
    add_operand(*work, *stream->context, {reinterpret_cast<void*>(to), count * value_bytes, true});
    work->run = [=](const std::vector<void*>& operands) {
        if (value_bytes == 1) {
            std::memset(operands[0], value, count);
        } else {
            std::fill_n(static_cast<std::uint32_t*>(operands[0]), count, value);
        }
    };
    enqueue(*stream, work);
}

int current_ordinal() {
    std::lock_guard lock(model_mutex());
    if (posed().visible.empty()) return -1;
    const Context* context = bound_context();
    return context ? context->ordinal : -1;
}

bool enqueue_host_work(const char* function, void* handle, std::vector<Operand> operands,
                       HostWork run) {
    return success == enter(function, Entry::hook, [&] {
               auto stream = stream_named(reinterpret_cast<Handle>(handle));
               auto work = std::make_shared<Work>();
               for (const Operand& operand : operands)
                   add_operand(*work, *stream->context, operand);
               work->run = std::move(run);
               enqueue(*stream, work);
           });
}

}  // namespace doubles
