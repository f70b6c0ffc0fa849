// Settings, the log of calls, failures on request, and the report of broken rules.
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "machine.h"

namespace doubles {
namespace {

int rank() {
    const char* text = std::getenv("RANK");
    return text ? std::abs(std::atoi(text)) : 0;
}

// One write of a file opened for appending, so that the lines of ranks do not mix.
void append(const std::string& path, const std::string& line) {
    int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || write(file, line.data(), line.size()) < 0) std::perror(path.c_str());
    if (file >= 0) close(file);
}

struct Failure {
    std::string function;  // Empty for any.
    long long call = 0;    // Counted from 1; 0 for all.
};

const Failure* requested_failure() {
    auto text = setting("FAIL");
    if (!text) return nullptr;
    if (std::isdigit(text->front())) return new Failure{"", std::atoll(text->c_str())};
    auto parts = split(*text, ':');
    return new Failure{parts[0], parts.size() > 1 ? std::atoll(parts[1].c_str()) : 0};
}

}  // namespace

std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts(1);
    for (char letter : text) {
        if (letter == separator) {
            parts.emplace_back();
        } else {
            parts.back() += letter;
        }
    }
    return parts;
}

std::optional<std::string> setting(const char* name) {
    const char* text = std::getenv((std::string("DOUBLES_") + name).c_str());
    if (!text) return std::nullopt;
    auto values = split(text, '/');
    auto value_and_rank = split(values[rank() % values.size()], '@');
    bool is_for_another = value_and_rank.size() > 1 && value_and_rank[1] != std::to_string(rank());
    if (value_and_rank[0].empty() || is_for_another) return std::nullopt;
    return value_and_rank[0];
}

std::optional<long long> number_setting(const char* name) {
    auto text = setting(name);
    if (!text) return std::nullopt;
    char* end = nullptr;
    long long number = std::strtoll(text->c_str(), &end, 10);
    std::string suffix = end;
    int shift = suffix == "K" ? 10 : suffix == "M" ? 20 : suffix == "G" ? 30 : 0;
    if (end == text->c_str() || number < 0 || (shift == 0 && !suffix.empty())) {
        report_broken_rule(std::string("DOUBLES_") + name + " is '" + *text + "', not a number");
        return std::nullopt;
    }
    return number << shift;
}

void log_line(const char* text) {
    static const char* path = std::getenv("DOUBLES_LOG");
    if (path && *path) append(path, std::to_string(rank()) + " " + text + "\n");
}

bool call_should_fail(const char* function) {
    static const Failure* failure = requested_failure();
    static std::atomic<long long> calls;
    log_line(function);
    if (!failure || (!failure->function.empty() && failure->function != function)) return false;
    if (++calls != failure->call && failure->call != 0) return false;
    log_line((std::string("failed ") + function).c_str());
    return true;
}

void report_broken_rule(const std::string& message) {
    std::string line = "doubles: rank " + std::to_string(rank()) + ": " + message + "\n";
    std::fputs(line.c_str(), stderr);
    const char* path = std::getenv("DOUBLES_REPORT");
    if (path && *path) append(path, line);
}

}  // namespace doubles
