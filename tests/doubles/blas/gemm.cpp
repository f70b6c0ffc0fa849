#include "blas/gemm.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

namespace doubles::blas {
namespace {

std::size_t size_of(Type type) { return type == Type::f32 ? 4 : 2; }

std::size_t extent(const Matrix& matrix) {
    return ((matrix.columns - 1) * matrix.leading + matrix.rows) * size_of(matrix.type);
}

float load(Type type, const void* elements, std::size_t index) {
    if (type == Type::f32) return static_cast<const float*>(elements)[index];
    if (type == Type::f16) return static_cast<const _Float16*>(elements)[index];
    std::uint32_t bits = std::uint32_t{static_cast<const std::uint16_t*>(elements)[index]} << 16;
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

void store(Type type, void* elements, std::size_t index, float value) {
    if (type == Type::f32) {
        static_cast<float*>(elements)[index] = value;
    } else if (type == Type::f16) {
        static_cast<_Float16*>(elements)[index] = static_cast<_Float16>(value);
    } else {
        std::uint32_t bits;
        std::memcpy(&bits, &value, sizeof bits);
        std::uint32_t nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        static_cast<std::uint16_t*>(elements)[index] = value == value ? nearest_even : 0x7fff;
    }
}

float rounded(Type type, float value) {
    if (type == Type::f32) return value;
    if (type == Type::f16) return static_cast<_Float16>(value);
    std::uint16_t narrow;
    store(Type::bf16, &narrow, 0, value);
    return load(Type::bf16, &narrow, 0);
}

// The matrix as it is used, dense and column-major.
std::vector<float> widened(const Matrix& matrix, const void* elements) {
    std::vector<float> dense(matrix.rows * matrix.columns);
    for (std::int64_t column = 0; column < matrix.columns; column++) {
        for (std::int64_t row = 0; row < matrix.rows; row++) {
            auto to = matrix.is_transposed ? row * matrix.columns + column
                                           : column * matrix.rows + row;
            dense[to] = load(matrix.type, elements, column * matrix.leading + row);
        }
    }
    return dense;
}

void add_scaled(float* __restrict sums, const float* __restrict terms, float factor, int count) {
    for (int i = 0; i < count; i++) sums[i] += terms[i] * factor;
}

void multiply(const Gemm& gemm, const void* a_elements, const void* b_elements, void* d) {
    const auto a = widened(gemm.a, a_elements), b = widened(gemm.b, b_elements);
    const std::int64_t m = gemm.d.rows, k = gemm.a.used_columns();
    std::vector<float> sums(m);
    for (std::int64_t column = 0; column < gemm.d.columns; column++) {
        std::fill(sums.begin(), sums.end(), 0.0f);
        for (std::int64_t l = 0; l < k; l++) {
            if (gemm.has_rounded_split && l == k / 2) {
                for (float& sum : sums) sum = rounded(gemm.d.type, sum);
            }
            add_scaled(sums.data(), &a[l * m], b[column * k + l], m);
        }
        for (std::int64_t row = 0; row < m; row++) {
            const std::size_t index = column * gemm.d.leading + row;
            const float old = gemm.beta == 0 ? 0 : gemm.beta * load(gemm.d.type, d, index);
            store(gemm.d.type, d, index, gemm.alpha * sums[row] + old);
        }
    }
}

using HasRun = std::shared_ptr<std::atomic<bool>>;

// False if a product on another stream has yet to use this workspace.
bool claim(void* workspace, void* stream, const HasRun& has_run) {
    static std::mutex mutex;
    static std::map<void*, std::pair<void*, HasRun::weak_type>> last_uses;
    std::lock_guard lock(mutex);
    auto& [last_stream, last] = last_uses[workspace];
    if (auto earlier = last.lock(); earlier && !*earlier && last_stream != stream) return false;
    last_stream = stream;
    last = has_run;
    return true;
}

}  // namespace

Matrix operand(const void* address, Type type, std::int64_t rows, std::int64_t columns,
               std::int64_t leading, bool is_transposed) {
    if (is_transposed) std::swap(rows, columns);
    return {address, type, rows, columns, leading, is_transposed};
}

std::optional<Type> runtime_type(int code) {
    if (code == 0) return Type::f32;
    if (code == 2) return Type::f16;
    if (code == 14) return Type::bf16;
    return std::nullopt;
}

std::optional<std::string> refusal(const Gemm& gemm) {
    const auto &a = gemm.a, &b = gemm.b, &d = gemm.d;
    for (const Matrix& matrix : {a, b, d}) {
        if (matrix.rows < 1 || matrix.columns < 1) return "a matrix is empty";
        if (matrix.leading < matrix.rows) return "a leading dimension is less than the rows";
        if (reinterpret_cast<std::uintptr_t>(matrix.address) % size_of(matrix.type)) {
            return "a matrix is not aligned to its elements";
        }
    }
    if (a.used_rows() != d.rows || b.used_columns() != d.columns ||
        a.used_columns() != b.used_rows()) {
        return "the shapes do not fit";
    }
    if (a.type != b.type || (d.type != a.type && d.type != Type::f32)) {
        return "no product has this combination of types";
    }
    return std::nullopt;
}

bool enqueue(const char* function, void* stream, const Gemm& gemm) {
    std::vector<Operand> operands = {{gemm.a.address, extent(gemm.a), false},
                                     {gemm.b.address, extent(gemm.b), false},
                                     {gemm.d.address, extent(gemm.d), true}};
    const auto has_run = std::make_shared<std::atomic<bool>>(false);
    if (gemm.workspace_bytes) {
        if (!claim(gemm.workspace, stream, has_run)) {
            return refuse(function, "another stream is still to use this workspace", false);
        }
        operands.push_back({gemm.workspace, gemm.workspace_bytes, true});
    }
    return enqueue_host_work(function, stream, operands, [gemm, has_run](const auto& memory) {
        multiply(gemm, memory[0], memory[1], memory[2]);
        *has_run = true;
    });
}

int refuse(const char* function, const std::string& why, int status) {
    report_broken_rule(std::string(function) + ": " + why);
    return status;
}

}  // namespace doubles::blas
