// The matrix product behind the three stand-in BLAS libraries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "hooks.h"
#include "machine.h"

#define BLAS_EXPORT extern "C" __attribute__((visibility("default")))

namespace doubles::blas {

enum class Type { f16, bf16, f32 };

// Column-major, as it is stored.
struct Matrix {
    const void* address;
    Type type;
    std::int64_t rows, columns, leading;
    bool is_transposed = false;

    std::int64_t used_rows() const { return is_transposed ? columns : rows; }
    std::int64_t used_columns() const { return is_transposed ? rows : columns; }
};

// The matrix that is `rows` × `columns` once it has been transposed, if it is to be.
Matrix operand(const void* address, Type type, std::int64_t rows, std::int64_t columns,
               std::int64_t leading, bool is_transposed);

// d = alpha × a × b + beta × d
struct Gemm {
    Matrix a, b, d;
    float alpha, beta;
    void* workspace = nullptr;
    std::size_t workspace_bytes = 0;
    // Rounds the first half of each sum to d's type, as a careless split along k does.
    bool has_rounded_split = false;
};

// The numbering that cudaDataType and musaDataType share.
std::optional<Type> runtime_type(int code);

// Why every library refuses these matrices, if it does.
std::optional<std::string> refusal(const Gemm& gemm);

// False if the driver refuses the stream or an address, or another stream has the workspace.
bool enqueue(const char* function, void* stream, const Gemm& gemm);

// Reports a broken rule and gives back `status`.
int refuse(const char* function, const std::string& why, int status);

// The objects of one kind that a library has handed out. Any that is left at exit is a leak.
template <class Object>
class Objects {
public:
    explicit Objects(const char* kind) : kind_(kind) {}

    ~Objects() {
        if (!live_.empty()) report_broken_rule(std::string("leaked a ") + kind_);
    }

    Object* create(const Object& object) {
        std::lock_guard lock(mutex_);
        return *live_.insert(new Object(object)).first;
    }

    bool has(Object* object) {
        std::lock_guard lock(mutex_);
        return live_.count(object);
    }

    bool destroy(Object* object) {
        std::lock_guard lock(mutex_);
        if (!live_.erase(object)) return false;
        delete object;
        return true;
    }

private:
    const char* kind_;
    std::mutex mutex_;
    std::set<Object*> live_;
};

}  // namespace doubles::blas
