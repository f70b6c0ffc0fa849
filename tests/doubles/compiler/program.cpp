#include "program.h"

#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "host_compiler.h"

namespace doubles::compiler {

struct Program {
    Source source;
    std::vector<Source> headers;
    std::string log, image;
    bool is_portable = false;
    bool is_compiling = false;
};

namespace {

// Never destroyed, since a thread may be compiling when the process exits.
auto& mutex = *new std::mutex;
auto& programs = *new std::set<const Program*>;

struct LeakCheck {
    pid_t owner = getpid();
    ~LeakCheck() {
        if (getpid() != owner) return;
        const std::lock_guard lock(mutex);
        for (const Program* program : programs) {
            if (program->is_compiling) continue;
            report_broken_rule("the program " + program->source.name + " was never destroyed");
        }
    }
} leak_check;

bool exists(const Program* program) {
    const std::lock_guard lock(mutex);
    return programs.count(program);
}

std::string bytes_of(const Program& program, Output which) {
    if (which == Output::log) return program.log + '\0';
    return (which == Output::portable) == program.is_portable ? program.image : "";
}

}  // namespace

Result create(const char* function, Program** program, const char* source, const char* name,
              int header_count, const char* const* headers, const char* const* header_names) {
    if (call_should_fail(function)) return internal_error;
    if (!program) return invalid_program;
    if (!source || header_count < 0 || (header_count > 0 && (!headers || !header_names))) {
        return invalid_input;
    }
    *program = new Program;
    (*program)->source = {name && *name ? name : "default_program", source};
    for (int i = 0; i < header_count; ++i) {
        (*program)->headers.push_back({header_names[i], headers[i]});
    }
    const std::lock_guard lock(mutex);
    programs.insert(*program);
    return success;
}

// Frees the program even when told to fail, as a caller has no second way to do so.
Result destroy(const char* function, Program** program) {
    const bool fails = call_should_fail(function);
    const std::lock_guard lock(mutex);
    if (!program || !programs.erase(*program)) return invalid_program;
    delete *program;
    *program = nullptr;
    return fails ? internal_error : success;
}

Result compile(const char* function, Program* program, int count, const char* const* options) {
    if (call_should_fail(function)) return internal_error;
    if (!exists(program)) return invalid_program;
    if (count < 0 || (count > 0 && !options)) return invalid_input;
    Result result = success;
    program->log = program->image = "";
    program->is_compiling = true;
    try {
        const Target target = parse_options({options, options + count});
        program->is_portable = starts_with(target.architecture, "compute_");
        program->image = compile(program->source, program->headers, target);
    } catch (const std::exception& error) {
        program->log = program->source.name + ": error: " + error.what();
        result = dynamic_cast<const OptionError*>(&error) ? invalid_option : compilation_failed;
    }
    program->is_compiling = false;
    return result;
}

Result output_size(const char* function, const Program* program, Output which, std::size_t* size) {
    if (call_should_fail(function)) return internal_error;
    if (!exists(program)) return invalid_program;
    if (!size) return invalid_input;
    *size = bytes_of(*program, which).size();
    return success;
}

Result output(const char* function, const Program* program, Output which, char* bytes) {
    if (call_should_fail(function)) return internal_error;
    if (!exists(program)) return invalid_program;
    if (!bytes) return invalid_input;
    bytes_of(*program, which).copy(bytes, std::string::npos);
    return success;
}

const char* name_of(int result) {
    static const auto& names = *new std::map<int, std::string>{
        {success, std::string(error_prefix) + "_SUCCESS"},
        {invalid_input, std::string(error_prefix) + "_ERROR_INVALID_INPUT"},
        {invalid_program, std::string(error_prefix) + "_ERROR_INVALID_PROGRAM"},
        {invalid_option, std::string(error_prefix) + "_ERROR_INVALID_OPTION"},
        {compilation_failed, std::string(error_prefix) + "_ERROR_COMPILATION"},
        {internal_error, std::string(error_prefix) + "_ERROR_INTERNAL_ERROR"},
    };
    const auto found = names.find(result);
    return found == names.end() ? "unknown error" : found->second.c_str();
}

std::optional<std::string> value_after(const std::string& option,
                                       std::initializer_list<const char*> prefixes) {
    for (const char* prefix : prefixes) {
        if (starts_with(option, prefix)) return option.substr(std::strlen(prefix));
    }
    return std::nullopt;
}

}  // namespace doubles::compiler
