// What `requests.cu` and `requests.cc` each make a request of. Any bytes are a case.
enum Kind { NOP, WRITE, READ, WORD, ADD, COMPARE_SWAP, SWAP, INLINE };

struct Case {
    unsigned long long index, remote, local, value, expected;
    unsigned remote_key, local_key, bytes;
    unsigned queue_pair : 24, kind : 3, is_fenced : 1, is_narrow : 1, wants_completion : 1;
    unsigned long long inline_seed;
};

static_assert(sizeof(Case) == 64);

// The payload is the start of the case itself.
#define PAYLOAD_BYTES(it) (unsigned((it).inline_seed % 28) + 1)
