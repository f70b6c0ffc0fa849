// A stand-in for cuBLASLt. Its heuristic picks the most demanding and least exact algorithm that
// the caller's preferences allow.
#include <algorithm>
#include <array>
#include <cstring>

#include "blas/gemm.h"

using namespace doubles;
using namespace doubles::blas;

namespace {

enum Status {
    success = 0,
    not_initialized = 1,
    alloc_failed = 3,
    invalid_value = 7,
    execution_failed = 13,
    internal_error = 14,
    not_supported = 15,
};

constexpr int compute_32f = 68;
constexpr std::uint32_t reduced_precision_schemes = 1 | 4;  // In place, and in the output's type.
constexpr std::uint64_t algorithm_workspace = 4096;

struct Handle {
    int ordinal;
};

struct Operation {
    std::int32_t transpose_a = 0, transpose_b = 0;
};

struct Preference {
    std::uint64_t workspace_bytes = 0;
    std::uint32_t reduction_schemes = 7;
    std::array<std::uint32_t, 4> alignments = {256, 256, 256, 256};
};

struct Algorithm {
    std::uint64_t problem;
    std::uint64_t workspace_bytes;
    std::uint64_t has_rounded_split;
    std::array<std::uint32_t, 4> alignments;
    std::uint64_t unused[3];
};

struct HeuristicResult {
    Algorithm algorithm;
    std::size_t workspace_bytes;
    int state;
    float waves;
    int reserved[4];
};
static_assert(sizeof(HeuristicResult) == 96);

Objects<Handle> handles("cuBLASLt handle");
Objects<Operation> operations("cuBLASLt matmul descriptor");
Objects<Matrix> layouts("cuBLASLt matrix layout");
Objects<Preference> preferences("cuBLASLt preference");

template <class Object>
int destroy(const char* function, Objects<Object>& objects, Object* object) {
    return objects.destroy(object) ? success : refuse(function, "no such object", invalid_value);
}

template <class Value>
int assign(const char* function, Value& attribute, const void* value, std::size_t bytes) {
    if (bytes != sizeof attribute) return refuse(function, "wrong attribute size", invalid_value);
    std::memcpy(&attribute, value, bytes);
    return success;
}

// Fills in the shapes and types of `gemm`.
int describe(const char* function, Handle* handle, Operation* operation,
             std::array<Matrix*, 4> matrices, Gemm& gemm) {
    if (!handles.has(handle)) return refuse(function, "no such handle", not_initialized);
    if (handle->ordinal != current_ordinal()) {
        return refuse(function, "the handle's device is not current", not_initialized);
    }
    const auto is_live = [](Matrix* layout) { return layouts.has(layout); };
    if (!operations.has(operation) || !std::all_of(matrices.begin(), matrices.end(), is_live)) {
        return refuse(function, "no such descriptor", invalid_value);
    }
    const auto [a, b, c, d] = matrices;
    if (c != d) return refuse(function, "only products in place are emulated", not_supported);
    gemm.a = *a;
    gemm.b = *b;
    gemm.d = *d;
    gemm.a.is_transposed = operation->transpose_a;
    gemm.b.is_transposed = operation->transpose_b;
    const auto why = refusal(gemm);
    return why ? refuse(function, *why, invalid_value) : success;
}

// An algorithm is good for the problem that it was chosen for, and no other.
std::uint64_t fingerprint(const Gemm& gemm) {
    std::uint64_t hash = 0;
    for (const Matrix& matrix : {gemm.a, gemm.b, gemm.d}) {
        const std::int64_t kind = 2 * static_cast<int>(matrix.type) + matrix.is_transposed;
        for (auto part : {matrix.rows, matrix.columns, matrix.leading, kind}) {
            hash = hash * 1000003 + part;
        }
    }
    return hash;
}

}  // namespace

BLAS_EXPORT int cublasLtCreate(Handle** handle) {
    if (call_should_fail(__func__)) return alloc_failed;
    if (current_ordinal() < 0) return refuse(__func__, "no current context", not_initialized);
    *handle = handles.create({current_ordinal()});
    return success;
}

BLAS_EXPORT int cublasLtDestroy(Handle* handle) { return destroy(__func__, handles, handle); }

BLAS_EXPORT int cublasLtMatmulDescCreate(Operation** operation, int compute, int scale) {
    if (call_should_fail(__func__)) return alloc_failed;
    if (compute != compute_32f || runtime_type(scale) != Type::f32) {
        return refuse(__func__, "only full f32 arithmetic is emulated", not_supported);
    }
    *operation = operations.create({});
    return success;
}

BLAS_EXPORT int cublasLtMatmulDescDestroy(Operation* operation) {
    return destroy(__func__, operations, operation);
}

BLAS_EXPORT int cublasLtMatmulDescSetAttribute(Operation* operation, int attribute,
                                               const void* value, std::size_t bytes) {
    if (call_should_fail(__func__)) return internal_error;
    if (!operations.has(operation)) return refuse(__func__, "no such descriptor", invalid_value);
    if (attribute != 3 && attribute != 4) return refuse(__func__, "not emulated", not_supported);
    auto& transpose = attribute == 3 ? operation->transpose_a : operation->transpose_b;
    if (int status = assign(__func__, transpose, value, bytes)) return status;
    if (transpose < 0 || transpose > 2) return refuse(__func__, "no such operation", invalid_value);
    return success;
}

BLAS_EXPORT int cublasLtMatrixLayoutCreate(Matrix** layout, int code, std::uint64_t rows,
                                           std::uint64_t columns, std::int64_t leading) {
    if (call_should_fail(__func__)) return alloc_failed;
    const auto type = runtime_type(code);
    if (!type) return refuse(__func__, "this type is not emulated", not_supported);
    *layout = layouts.create(operand(nullptr, *type, rows, columns, leading, false));
    return success;
}

BLAS_EXPORT int cublasLtMatrixLayoutDestroy(Matrix* layout) {
    return destroy(__func__, layouts, layout);
}

BLAS_EXPORT int cublasLtMatmulPreferenceCreate(Preference** preference) {
    if (call_should_fail(__func__)) return alloc_failed;
    *preference = preferences.create({});
    return success;
}

BLAS_EXPORT int cublasLtMatmulPreferenceDestroy(Preference* preference) {
    return destroy(__func__, preferences, preference);
}

BLAS_EXPORT int cublasLtMatmulPreferenceSetAttribute(Preference* preference, int attribute,
                                                     const void* value, std::size_t bytes) {
    if (call_should_fail(__func__)) return internal_error;
    if (!preferences.has(preference)) return refuse(__func__, "no such preference", invalid_value);
    if (attribute == 1) return assign(__func__, preference->workspace_bytes, value, bytes);
    if (attribute == 3) return assign(__func__, preference->reduction_schemes, value, bytes);
    if (attribute < 5 || attribute > 8) return refuse(__func__, "not emulated", not_supported);
    return assign(__func__, preference->alignments[attribute - 5], value, bytes);
}

BLAS_EXPORT int cublasLtMatmulAlgoGetHeuristic(Handle* handle, Operation* operation, Matrix* a,
                                               Matrix* b, Matrix* c, Matrix* d,
                                               Preference* preference, int wanted,
                                               HeuristicResult* results, int* found) {
    if (call_should_fail(__func__)) return not_supported;
    Gemm gemm{};
    if (int status = describe(__func__, handle, operation, {a, b, c, d}, gemm)) return status;
    const auto& alignments = preference->alignments;
    if (!preferences.has(preference) || wanted < 1 ||
        std::count(alignments.begin(), alignments.end(), 0u)) {
        return refuse(__func__, "no such preference, or it allows nothing", invalid_value);
    }
    // Real algorithms need a workspace for some problems only.
    const auto bytes = gemm.a.used_columns() < 32 ? 0 : algorithm_workspace;
    const Algorithm algorithm{fingerprint(gemm), std::min(bytes, preference->workspace_bytes),
                              preference->reduction_schemes & reduced_precision_schemes,
                              alignments, {}};
    results[0] = {algorithm, algorithm.workspace_bytes, success, 1.0f, {}};
    *found = 1;
    return success;
}

BLAS_EXPORT int cublasLtMatmul(Handle* handle, Operation* operation, const float* alpha,
                               const void* a, Matrix* a_layout, const void* b, Matrix* b_layout,
                               const float* beta, const void* c, Matrix* c_layout, void* d,
                               Matrix* d_layout, const Algorithm* algorithm, void* workspace,
                               std::size_t workspace_bytes, void* stream) {
    if (call_should_fail(__func__)) return execution_failed;
    Gemm gemm{};
    const std::array matrices = {a_layout, b_layout, c_layout, d_layout};
    if (int status = describe(__func__, handle, operation, matrices, gemm)) return status;
    if (c != d) return refuse(__func__, "only products in place are emulated", not_supported);
    if (!algorithm || algorithm->problem != fingerprint(gemm)) {
        return refuse(__func__, "the algorithm was not chosen for this problem", not_supported);
    }
    const void* addresses[] = {a, b, c, d};
    for (int i = 0; i < 4; i++) {
        if (reinterpret_cast<std::uintptr_t>(addresses[i]) % algorithm->alignments[i]) {
            return refuse(__func__, "a matrix is less aligned than promised", not_supported);
        }
    }
    if (workspace_bytes < algorithm->workspace_bytes ||
        reinterpret_cast<std::uintptr_t>(workspace) % 256) {
        return refuse(__func__, "the workspace is too small or not aligned", invalid_value);
    }
    gemm.a.address = a;
    gemm.b.address = b;
    gemm.d.address = d;
    gemm.alpha = *alpha;
    gemm.beta = *beta;
    gemm.workspace = workspace;
    gemm.workspace_bytes = workspace_bytes;
    gemm.has_rounded_split = algorithm->has_rounded_split;
    if (auto why = refusal(gemm)) return refuse(__func__, *why, invalid_value);
    return enqueue(__func__, stream, gemm) ? success : execution_failed;
}
