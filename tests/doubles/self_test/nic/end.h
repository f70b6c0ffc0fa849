// One end of a connection, made through the real headers' inline functions.
#pragma once

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include "self_test/harness.h"

constexpr const char* nic = "mlx5";
constexpr unsigned all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr Word region_bytes = 1 << 20, depth = 8;

struct Far {
    Word address;
    uint32_t key;
    Far operator+(Word offset) const { return {address + offset, key}; }
};

// What the other end needs to know.
struct Card {
    uint16_t lid;
    ibv_gid gid;
    uint32_t number;
    Far memory;
};

// From its first use, a case ends without the check for leaks.
struct End {
    explicit End(int device = 0, int gid_index = 0, int completions = depth);

    ibv_mr* region(void* start, Word bytes, unsigned rights = all_rights);
    Card card();
    // Sets `attributes` for a peer, to be changed before `connect`.
    End& aim(const Card& peer);
    void connect();
    int modify(ibv_qp_state state, int mask);

    int post(ibv_wr_opcode opcode, ibv_sge local, Far far, unsigned flags = IBV_SEND_SIGNALED,
             Word operand = 0, Word swap = 0);
    // The next completion's status.
    int wait();
    // Posts on the start of `memory`, and waits.
    int run(ibv_wr_opcode opcode, uint32_t bytes, Far far, Word operand = 0, Word swap = 0);
    ibv_sge part(Word offset, uint32_t bytes) { return {Word(memory) + offset, bytes, mr->lkey}; }
    volatile Word& word(int index = 0) { return reinterpret_cast<Word*>(memory)[index]; }

    ibv_context* context;
    ibv_pd* pd;
    ibv_comp_channel* channel;
    ibv_cq* cq;
    ibv_qp* qp;
    char* memory;  // Shared, and zeroed.
    ibv_mr* mr;
    ibv_qp_attr attributes{};
    ibv_wc last;
};

// Two ends that are connected to each other.
struct Pair {
    explicit Pair(int second_device = 0);

    End near, other;
    Far far;
};

inline Far far_of(const ibv_mr* mr) { return {Word(mr->addr), mr->rkey}; }
Card swap_cards(int socket, Card own);
