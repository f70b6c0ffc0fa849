// A stand-in for rocBLAS as of ROCm 6, whose handles allow atomics until told otherwise.
#include "blas/gemm.h"

using namespace doubles;
using namespace doubles::blas;

namespace {

enum Status {
    success = 0,
    invalid_handle = 1,
    not_implemented = 2,
    invalid_size = 4,
    memory_error = 5,
    internal_error = 6,
    invalid_value = 11,
};

constexpr int operation_none = 111, operation_transpose = 112;

struct Handle {
    int ordinal;
    void* stream = nullptr;
    bool allows_atomics = true;
    void* workspace = nullptr;
    std::size_t workspace_bytes = 0;
};

Objects<Handle> handles("rocBLAS handle");

std::optional<Type> type_of(int code) {
    if (code == 150) return Type::f16;
    if (code == 151) return Type::f32;
    if (code == 168) return Type::bf16;
    return std::nullopt;
}

int admit(const char* function, Handle* handle) {
    if (call_should_fail(function)) return internal_error;
    if (!handles.has(handle)) return refuse(function, "no such handle", invalid_handle);
    if (handle->ordinal != current_ordinal()) {
        return refuse(function, "the handle's device is not current", invalid_handle);
    }
    return success;
}

}  // namespace

BLAS_EXPORT int rocblas_create_handle(Handle** handle) {
    if (call_should_fail(__func__)) return memory_error;
    if (current_ordinal() < 0) return refuse(__func__, "no current device", internal_error);
    *handle = handles.create({current_ordinal()});
    return success;
}

BLAS_EXPORT int rocblas_destroy_handle(Handle* handle) {
    return handles.destroy(handle) ? success : refuse(__func__, "no such handle", invalid_handle);
}

BLAS_EXPORT int rocblas_set_stream(Handle* handle, void* stream) {
    if (int status = admit(__func__, handle)) return status;
    handle->stream = stream;
    return success;
}

BLAS_EXPORT int rocblas_set_atomics_mode(Handle* handle, int mode) {
    if (int status = admit(__func__, handle)) return status;
    if (mode != 0 && mode != 1) return refuse(__func__, "no such mode", invalid_value);
    handle->allows_atomics = mode;
    return success;
}

BLAS_EXPORT int rocblas_set_workspace(Handle* handle, void* address, std::size_t bytes) {
    if (int status = admit(__func__, handle)) return status;
    handle->workspace = address;
    handle->workspace_bytes = address ? bytes : 0;
    return success;
}

BLAS_EXPORT int rocblas_gemm_ex(Handle* handle, int a_operation, int b_operation, int m, int n,
                                int k, const float* alpha, const void* a, int a_code, int lda,
                                const void* b, int b_code, int ldb, const float* beta,
                                const void* c, int c_code, int ldc, void* d, int d_code, int ldd,
                                int compute_code, int algorithm, std::int32_t solution,
                                std::uint32_t flags) {
    if (int status = admit(__func__, handle)) return status;
    for (int operation : {a_operation, b_operation}) {
        if (operation != operation_none && operation != operation_transpose) {
            return refuse(__func__, "no such operation", invalid_value);
        }
    }
    const auto a_type = type_of(a_code), b_type = type_of(b_code), d_type = type_of(d_code);
    if (!a_type || !b_type || !d_type || type_of(compute_code) != Type::f32 || algorithm ||
        solution || flags || c != d || c_code != d_code || ldc != ldd) {
        return refuse(__func__, "only plain f32 arithmetic in place is emulated", not_implemented);
    }
    if (handle->allows_atomics) {
        return refuse(__func__, "with atomics, results differ from run to run", invalid_value);
    }
    if (!handle->workspace_bytes) {
        return refuse(__func__, "growing its own workspace waits for the device", memory_error);
    }
    const Gemm gemm{operand(a, *a_type, m, k, lda, a_operation == operation_transpose),
                    operand(b, *b_type, k, n, ldb, b_operation == operation_transpose),
                    operand(d, *d_type, m, n, ldd, false),
                    *alpha,
                    *beta,
                    handle->workspace,
                    handle->workspace_bytes};
    if (auto why = refusal(gemm)) return refuse(__func__, *why, invalid_size);
    return enqueue(__func__, handle->stream, gemm) ? success : internal_error;
}
