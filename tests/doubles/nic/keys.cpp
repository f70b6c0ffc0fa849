#include "nic/keys.h"

#include <unistd.h>

#include <map>

#include "nic/posted_writes.h"

namespace doubles::nic {
namespace {

constexpr uint32_t remote_bit = 1u << 31;
auto& keys = *new std::map<uint32_t, Key*>;

// Numbers are not reused, and processes start far apart.
const uint32_t first_number = (1 + getpid() % 2000) << 20;
uint32_t next_number = first_number;

Objection find(const Domain& domain, uint32_t number, Key*& key) {
    auto found = keys.find(number);
    if (found == keys.end()) {
        return number >= first_number && number < next_number ? key_is_gone
                                                              : "there is no such key";
    }
    key = found->second;
    return &key->domain == &domain ? nullptr : "the key is of another protection domain";
}

Objection reach(const Use& use, uint32_t number, uint64_t address, uint64_t bytes, char* packet,
                bool is_to_memory) {
    Key* key;
    if (Objection objection = find(use.domain, number, key)) return objection;
    if ((key->rights & use.right) != use.right) return "the key does not grant that access";
    uint64_t offset = address - key->address;
    if (offset > key->bytes || bytes > key->bytes - offset) return "it is out of the key's bounds";
    if (!key->pages) return access(use, key->entries, offset, bytes, packet, is_to_memory);
    bool may_linger = use.is_posted && key->pages->is_gpus;
    if (packet)
        transfer_in_order(key->pages->start + offset, packet, bytes, is_to_memory, may_linger);
    return nullptr;
}

}  // namespace

const Objection key_is_gone = "the key has been destroyed";

Key::Key(const Domain& domain) : domain(domain), local(next_number++), remote(local | remote_bit) {
    keys[local] = this;
}

Key::~Key() {
    land_all_writes();
    keys.erase(local);
}

Objection access(const Use& use, uint32_t key, uint64_t address, uint64_t bytes, char* packet,
                 bool is_to_memory) {
    if (bytes == 0) return nullptr;
    return reach(use, use.is_remote() ? key ^ remote_bit : key, address, bytes, packet,
                 is_to_memory);
}

Objection access(const Use& use, const std::vector<Segment>& segments, uint64_t offset,
                 uint64_t bytes, char* packet, bool is_to_memory) {
    uint64_t start = 0;
    for (const Segment& segment : segments) {
        uint64_t from = std::max(start, offset),
                 to = std::min(start + segment.bytes, offset + bytes);
        if (from < to) {
            Objection objection = reach(use, segment.key, segment.address + from - start, to - from,
                                        packet ? packet + from - offset : nullptr, is_to_memory);
            if (objection) return objection;
        }
        start += segment.bytes;
    }
    return offset + bytes <= start ? nullptr : "the buffer is too short";
}

Objection bind(const Domain& domain, uint32_t number, unsigned rights,
               const std::vector<Segment>& entries) {
    Key *key, *inner;
    if (Objection objection = find(domain, number, key)) return objection;
    if (key->pages || entries.size() > key->most_entries) return "the key has too few entries";
    for (const Segment& entry : entries) {
        if (entry.bytes == 0 || entry.bytes > 1u << 31) return "an entry is empty or over 2 GiB";
        if (Objection objection = find(domain, entry.key, inner)) return objection;
        if (!inner->pages) return "the double does not nest indirect keys";
    }
    key->rights = rights;
    key->entries = entries;
    key->bytes = total_bytes(entries);
    return nullptr;
}

uint64_t total_bytes(const std::vector<Segment>& segments) {
    uint64_t total = 0;
    for (const Segment& segment : segments) total += segment.bytes;
    return total;
}

}  // namespace doubles::nic
