// Protection domains and memory keys.
#pragma once

#include "nic/pages.h"
#include "nic/ports.h"

namespace doubles::nic {

enum Rights : unsigned {
    local_read = 0,
    local_write = 1,
    remote_write = 2,
    remote_read = 4,
    remote_atomic = 8,
};

struct Domain {
    const Nic* nic;
};

struct Segment {
    uint64_t address;
    uint32_t bytes, key;
};

// Usable for as long as it lives. Its two numbers differ, so that a mix-up shows.
struct Key {
    explicit Key(const Domain& domain);
    Key(const Key&) = delete;
    ~Key();

    const Domain& domain;
    const uint32_t local, remote;
    unsigned rights = 0;
    uint64_t address = 0, bytes = 0;
    std::unique_ptr<Pages> pages;  // Null if it is indirect.
    std::vector<Segment> entries;
    size_t most_entries = 0;
};

// Null if the access was allowed, else why not.
using Objection = const char*;
// The one objection that a correct program can meet, when its peer has given up.
extern const Objection key_is_gone;

struct Use {
    const Domain& domain;
    Rights right;
    bool is_posted = false;  // See posted_writes.h.
    bool is_remote() const { return right > local_write; }
};

// Copies between `packet` and a range under a key, towards memory if `is_to_memory`. With a null
// packet it only checks.
Objection access(const Use& use, uint32_t key, uint64_t address, uint64_t bytes,
                 char* packet = nullptr, bool is_to_memory = false);
// The same for the part of `segments` that starts at `offset`, if they were laid end to end.
Objection access(const Use& use, const std::vector<Segment>& segments, uint64_t offset,
                 uint64_t bytes, char* packet = nullptr, bool is_to_memory = false);

// Makes an indirect key show `entries` end to end, from address 0.
Objection bind(const Domain& domain, uint32_t key, unsigned rights,
               const std::vector<Segment>& entries);

uint64_t total_bytes(const std::vector<Segment>& segments);

}  // namespace doubles::nic
