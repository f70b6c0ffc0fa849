// The machine that the doubles pose as, read from the environment (see README.md).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace doubles {

enum class Vendor { nvidia, amd, musa };

enum class PeerLink {
    full,
    none,
    lost_writes,  // Access is claimed and reads work, but writes never arrive.
    no_atomics,
};

using Uuid = std::array<std::uint8_t, 16>;

struct PhysicalGpu {
    int index;  // On its host, whatever is visible.
    Uuid uuid;  // Unique across posed hosts.
    int pci_domain, pci_bus, pci_device;
    std::string pci() const;  // 0000:3b:00.0
};

constexpr int pci_bus_of_gpu(int index) { return 0x1b + 0x20 * (index % 8); }

struct Machine {
    Vendor vendor;
    std::vector<PhysicalGpu> gpus;  // What management libraries see.
    std::vector<int> visible;       // The physical index of each ordinal.
    std::string name;
    std::string architecture;
    int version;  // As the vendor's version call gives it.
    std::size_t memory_bytes;
    int multiprocessors;
    int resident_blocks;  // On one multiprocessor.
    int warp;
    int threads_per_multiprocessor;
    std::size_t shared_bytes;         // What a block gets without asking.
    std::size_t shared_bytes_opt_in;  // The most it can ask for.
    std::size_t granularity;
    int clock_kilohertz;
    int host;
    std::optional<int> fabric;   // Fabric handles import only within one.
    std::optional<int> cluster;  // What management libraries report as the fabric's identity.
    std::optional<int> clique;
    PeerLink peers;
};

const Machine& machine(Vendor vendor);

// The value of DOUBLES_<name>. Values separated by '/' go to ranks in turn, by RANK, and an
// empty one counts as unset. `value@2` is for rank 2 alone.
std::optional<std::string> setting(const char* name);
std::optional<long long> number_setting(const char* name);  // Takes the suffixes K, M and G.

std::vector<std::string> split(const std::string& text, char separator);

// Adds a line to DOUBLES_LOG.
void log_line(const char* text);

// Logs a call of the vendor's function, and says whether it was asked to fail.
bool call_should_fail(const char* function);

// Prints the message and makes tests/with-doubles fail.
void report_broken_rule(const std::string& message);

}  // namespace doubles
