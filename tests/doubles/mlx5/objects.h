// What stands behind the handles and the numbers of DEVX.
#pragma once

#include "mlx5/mailbox.h"
#include "doorbells.h"
#include "verbs/objects.h"

// The header leaves it opaque.
struct mlx5dv_devx_obj {};

namespace doubles::devx {

using verbs::call, verbs::create, verbs::Entry, verbs::live, verbs::misuse, verbs::refuse;
using verbs::Context, verbs::Object, verbs::require;

// Refuses a device without DEVX.
Context& devx_context(ibv_context* handle);

// The object that a command names by number.
template <typename T>
T& named(const Context& context, uint32_t id) {
    T* found = dynamic_cast<T*>(Object::with_id(id));
    if (found && &found->root() == &context) return *found;
    reject(MLX5_CMD_STAT_BAD_RES_ERR, std::string("the context has no such ") + T::noun);
}

constexpr uint32_t event_queue_number = 7;
// The logarithms of the most entries of a queue, and of the most bytes of a message.
unsigned log_deepest_queue();
unsigned log_longest_message();

struct Umem : Object {
    static constexpr const char* noun = "umem";
    Umem() : Object(noun) {}

    mlx5dv_devx_umem handle{};
    std::unique_ptr<nic::Pages> pages;
    size_t bytes = 0;
    bool is_writable = false;
    std::map<uint64_t, uint64_t> claims;  // The end of each, by its offset.
};

// The part of a umem that is one ring or one record.
class Claim {
  public:
    Claim(Umem& umem, uint64_t offset, uint64_t bytes, size_t alignment, const std::string& what);
    Claim(const Claim&) = delete;
    ~Claim() { umem.claims.erase(offset_); }

    char* start() const { return umem.pages->start + offset_; }
    uint32_t big_endian_word(size_t index) const;

    Umem& umem;

  private:
    uint64_t offset_;
};

// A user access region: a page of registers. It lives while one of them is allocated.
struct RegisterPage : Object {
    static constexpr const char* noun = "UAR";
    RegisterPage(Context& context, size_t index, uint32_t type);
    ~RegisterPage();

    const size_t index;
    const uint32_t type;
};

// Null unless a doorbell may be stored there.
const RegisterPage* page_of_register(uintptr_t address);
// Hands the doorbells that are on their way to their queues.
void take_doorbells();

// What a command creates.
struct Made : Object {
    static constexpr const char* noun = "DEVX object";
    Made() : Object(noun) {}

    mlx5dv_devx_obj handle;
};

class CompletionQueue : public Made {
  public:
    static constexpr const char* noun = "completion queue";
    CompletionQueue(Context& context, Mailbox& mailbox);

    // Sets the owner bit.
    void push(mlx5_cqe64 entry);

  private:
    std::optional<Claim> ring_, record_;
    uint32_t depth_, pushed_ = 0;
    bool is_collapsed_, ignores_overrun_, has_overrun_ = false;
};

// Its commands are in queue_pair.cpp, and its work in send_queue.cpp.
class QueuePair : public Made, public nic::QueuePair {
  public:
    static constexpr const char* noun = "DEVX queue pair";
    static QueuePair* create(Context& context, Mailbox& mailbox);
    ~QueuePair();

    void modify(Mailbox& mailbox);

    static void ring(const Doorbell& doorbell);
    static void fetch_for_all();

  private:
    using Slot = std::array<char, MLX5_SEND_WQE_BB>;

    explicit QueuePair(verbs::Domain& domain) : nic::QueuePair(domain.engine) {}

    void to_initial(Mailbox& mailbox, Fields context);
    void to_receiving(Mailbox& mailbox, Fields context);
    void to_sending(Mailbox& mailbox, Fields context);

    // These return the rule that was broken, or null.
    nic::Objection read_record();
    nic::Objection take_doorbell(const mlx5_wqe_ctrl_seg& control);
    nic::Objection check_unchanged(uint64_t first, uint64_t end) const;

    void fetch();
    void complete(const nic::Request& request, nic::Syndrome syndrome) override;
    void report(nic::Objection objection);
    const char* slot(uint64_t index) const {
        return ring_->start() + index % depth() * sizeof(Slot);
    }
    const Slot& copy_of(uint64_t index) const { return copies_[index % depth()]; }
    size_t depth() const { return copies_.size(); }

    std::optional<Claim> ring_, record_;
    CompletionQueue* completions_ = nullptr;
    const RegisterPage* page_ = nullptr;
    uint32_t user_index_ = 0;
    uint64_t longest_message_ = 0;

    // Each slot as it was when the record first covered it. It must stay so until a completion
    // does.
    std::vector<Slot> copies_;
    // Indexes of slots, from the furthest on: what the record covers, what doorbells cover, what
    // has been fetched, and what completions cover.
    uint64_t recorded_ = 0, rung_ = 0, fetched_ = 0, released_ = 0;
    bool has_reported_ = false;
    long doorbell_count_ = 0, work_count_ = 0, completion_count_ = 0;
};

// A send queue entry is made of segments of this size, and has at most this many.
constexpr size_t segment_bytes = sizeof(mlx5_wqe_data_seg), most_segments = 63;

inline size_t segments_of(const mlx5_wqe_ctrl_seg& control) {
    return be32toh(control.qpn_ds) & 0xff;
}

// Fills in the request from a whole entry. Returns the rule that the entry breaks, or null.
nic::Objection parse_work(const char* entry, nic::Request& request);

}  // namespace doubles::devx
