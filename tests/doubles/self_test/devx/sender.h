// A DEVX queue pair that the test drives by hand, through the real headers' macros and inline
// functions.
#pragma once

#include <mlx5_ifc.h>
#include <mlx5_prm.h>

#include <functional>

#include "self_test/nic/end.h"

using Command = uint32_t[DEVX_ST_SZ_DW(create_qp_in)];
// Changes a command before it is given.
using Tamper = std::function<void(void* command)>;

constexpr int success = 0, no_completion = -1;

// Its verbs end lends it a context, a domain and registered memory.
struct Sender : End {
    // Where its parts are in `queues`.
    static constexpr Word ring_at = 0, completions_at = 4096, record_at = 8192;
    static constexpr Word queue_bytes = 3 * 4096;

    explicit Sender(int gid_index = 0);

    // These return the firmware's status.
    int create_completions(Tamper tamper = nullptr);
    int create_pair(Tamper tamper = nullptr);
    int step(uint16_t opcode, Tamper tamper = nullptr);
    // All steps, with one command changed.
    int connect(uint16_t tampered = 0, Tamper tamper = nullptr);
    Card card();

    // Starts the next entry. Its later segments are at `segment(1)` and so on.
    void begin(uint8_t opcode, uint8_t segments, uint8_t flags = MLX5_WQE_CTRL_CQ_UPDATE,
               uint8_t modifier = 0);
    template <typename T = char>
    T* segment(int index) {
        return reinterpret_cast<T*>(queues + (last_index * 64 + index * 16) % (depth * 64));
    }
    void transfer(uint8_t opcode, ibv_sge local, Far far, uint8_t flags = MLX5_WQE_CTRL_CQ_UPDATE);
    void write_inline(const std::string& bytes, Far far);
    // The operands are as wide as the word. The answer goes to `word()`.
    void atomic(uint8_t opcode, Word width, Far far, std::initializer_list<Word> operands);

    void record();
    // The doorbell that has no size, for the index `next_index`.
    Word doorbell() const { return htobe64(Word(uint16_t(next_index)) << 40 | number << 8); }
    void ring(Word word) { *static_cast<volatile Word*>(uar->reg_addr) = word; }
    void send() { record(), ring(doorbell()); }
    // The next completion's syndrome.
    int wait(int milliseconds = 30000);
    int run() { return send(), wait(); }

    char* queues;
    mlx5dv_devx_umem* umem;
    mlx5dv_devx_uar* uar;
    mlx5dv_devx_obj *completions = nullptr, *pair = nullptr;
    uint32_t completions_number, number;
    Card peer;
    Word last_index = 0, next_index = 0, taken = 0;
    mlx5_cqe64 completion;

  private:
    int create(Command& command, Word bytes, Tamper tamper, mlx5dv_devx_obj*& made, uint32_t& id);
    void describe_path(void* address);
    void point_at(Far far);
};

// One that is connected to itself.
struct Loop : Sender {
    explicit Loop(uint16_t tampered = 0, Tamper tamper = nullptr);

    // The second half of its memory.
    volatile Word& far_word() { return word(region_bytes / 16); }
    Far far;
};

long count_of(const char* name);
// Waits until a rule has been reported, which the NIC's thread does in its own time.
void await_report();
