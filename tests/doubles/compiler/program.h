// The calls that the three run-time compilers share, under their own prefixes.
#pragma once

#include <cstddef>

#include "target.h"

namespace doubles::compiler {

enum Result : int {
    success = 0,
    invalid_input = 3,
    invalid_program = 4,
    invalid_option = 5,
    compilation_failed = 6,
    internal_error = 11,
};

struct Program;

// Each library defines these two. The second throws OptionError or CompileError.
extern const char* const error_prefix;
Target parse_options(const std::vector<std::string>& options);

// Which of a program's results a call reads. Only NVRTC's virtual architectures give `portable`.
enum class Output { log, binary, portable };

// `function` is the exported name, by which a call can be made to fail.
Result create(const char* function, Program** program, const char* source, const char* name,
              int header_count, const char* const* headers, const char* const* header_names);
Result destroy(const char* function, Program** program);
Result compile(const char* function, Program* program, int count, const char* const* options);
Result output_size(const char* function, const Program* program, Output which, std::size_t* size);
Result output(const char* function, const Program* program, Output which, char* bytes);
const char* name_of(int result);

// The rest of `option`, if it starts with one of `prefixes`.
std::optional<std::string> value_after(const std::string& option,
                                       std::initializer_list<const char*> prefixes);

}  // namespace doubles::compiler

#define DOUBLES_EXPORT extern "C" __attribute__((visibility("default")))

#define DOUBLES_OUTPUT_CALLS(name, which)                                   \
    DOUBLES_EXPORT Result name##Size(Program* program, std::size_t* size) { \
        return output_size(__func__, program, Output::which, size);         \
    }                                                                       \
    DOUBLES_EXPORT Result name(Program* program, char* bytes) {             \
        return output(__func__, program, Output::which, bytes);             \
    }

#define DOUBLES_COMPILER_CALLS(prefix)                                                        \
    DOUBLES_EXPORT Result prefix##CreateProgram(                                              \
        Program** program, const char* source, const char* name, int count,                   \
        const char* const* headers, const char* const* names) {                               \
        return create(__func__, program, source, name, count, headers, names);                \
    }                                                                                         \
    DOUBLES_EXPORT Result prefix##DestroyProgram(Program** program) {                         \
        return destroy(__func__, program);                                                    \
    }                                                                                         \
    DOUBLES_EXPORT Result prefix##CompileProgram(Program* program, int count,                 \
                                                 const char* const* options) {                \
        return compile(__func__, program, count, options);                                    \
    }                                                                                         \
    DOUBLES_EXPORT const char* prefix##GetErrorString(int result) { return name_of(result); } \
    DOUBLES_OUTPUT_CALLS(prefix##GetProgramLog, log)
