// From a doorbell to its completions.
#include <cstring>
#include <utility>

#include "mlx5/objects.h"
#include "machine.h"

namespace doubles::devx {
namespace {

using nic::Objection, nic::Syndrome;

// Its meaning is the firmware's secret. Ours is no syndrome's number, so that a mix-up shows.
constexpr uint8_t vendor_syndrome = 0x87;

// The pairs that have been rung, and when each fetches.
auto& awake = *new std::map<QueuePair*, nic::Microseconds>;

mlx5_wqe_ctrl_seg control_in(const void* bytes, size_t count = sizeof(mlx5_wqe_ctrl_seg)) {
    mlx5_wqe_ctrl_seg control{};
    std::memcpy(&control, bytes, count);
    return control;
}

uint16_t index_of(const mlx5_wqe_ctrl_seg& control) {
    return be32toh(control.opmod_idx_opcode) >> 8;
}

uint32_t pair_of(const mlx5_wqe_ctrl_seg& control) { return be32toh(control.qpn_ds) >> 8; }

size_t slots_of(const mlx5_wqe_ctrl_seg& control) {
    return (segments_of(control) * segment_bytes + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB;
}

Syndrome injected_error(long count) {
    static const long long chosen = number_setting("NIC_WQE_ERROR").value_or(0);
    return count == chosen ? Syndrome::remote_operation : Syndrome::none;
}

}  // namespace

QueuePair::~QueuePair() {
    awake.erase(this);
    if (state() == nic::State::reset) return;
    std::string counts = "queue pair: doorbells " + std::to_string(doorbell_count_) + " WQEs " +
                         std::to_string(work_count_) + " CQEs " + std::to_string(completion_count_);
    log_line(counts.c_str());
}

// What follows a pair's first fault only hides it.
void QueuePair::report(Objection objection) {
    if (!objection || std::exchange(has_reported_, true)) return;
    report_broken_rule(std::string("a send queue: ") + objection);
}

void QueuePair::ring(const Doorbell& doorbell) {
    static long& count = verbs::counter("doorbells");
    ++count;
    const RegisterPage* page = page_of_register(doorbell.address);
    if (!page) return report_broken_rule("a doorbell went to no register that is allocated");
    mlx5_wqe_ctrl_seg control = control_in(&doorbell.word, sizeof doorbell.word);
    auto found = all().find(pair_of(control));
    auto* pair = found == all().end() ? nullptr : dynamic_cast<QueuePair*>(found->second);
    if (!pair) return report_broken_rule("a doorbell names no queue pair");
    ++pair->doorbell_count_;
    if (pair->page_ != page) return pair->report("its doorbell went to another pair's UAR");
    if (pair->state() < nic::State::sending)
        return pair->report("it was rung before it could send");
    if (Objection objection = pair->read_record()) return pair->report(objection);
    if (Objection objection = pair->take_doorbell(control)) return pair->report(objection);
    if (awake.count(pair)) return;
    nic::Microseconds lag = nic::random_lag();
    awake[pair] = lag ? nic::now() + lag : 0;
    nic::wake_if_asleep();
}

Objection QueuePair::read_record() {
    uint32_t record = record_->big_endian_word(MLX5_SND_DBR);
    if (record > UINT16_MAX) return "its record has more than 16 bits";
    uint64_t end = recorded_ + uint16_t(record - recorded_);
    if (end - released_ > depth()) {
        return int16_t(record - recorded_) < 0
                   ? "its record has gone back"
                   : "its record is more than a lap ahead of its completions";
    }
    for (; recorded_ < end; ++recorded_) {
        std::memcpy(&copies_[recorded_ % depth()], slot(recorded_), sizeof(Slot));
    }
    return nullptr;
}

// A doorbell is the start of the last entry, or has no size and the index after that entry.
Objection QueuePair::take_doorbell(const mlx5_wqe_ctrl_seg& control) {
    uint16_t behind = recorded_ - index_of(control) - slots_of(control);
    if (behind > std::min<uint64_t>(recorded_, 1 << 15))
        return "its doorbell is ahead of its record";
    uint64_t end = recorded_ - behind;
    if (end <= rung_) return nullptr;
    if (segments_of(control) > 0 &&
        std::memcmp(&control, &copy_of(end - slots_of(control)), sizeof(uint64_t)) != 0) {
        return "its doorbell is not the start of the entry that it names";
    }
    rung_ = end;
    return nullptr;
}

Objection QueuePair::check_unchanged(uint64_t first, uint64_t end) const {
    for (uint64_t index = first; index < end; ++index) {
        if (std::memcmp(slot(index), &copy_of(index), sizeof(Slot)) == 0) continue;
        return "a slot was written after the record had covered it, and before a completion had";
    }
    return nullptr;
}

void QueuePair::fetch_for_all() {
    for (auto at = awake.begin(); at != awake.end();) {
        auto [pair, time] = *at++;
        if (!nic::has_come(time)) continue;
        awake.erase(pair);
        while (pair->fetched_ < pair->rung_) pair->fetch();
    }
}

void QueuePair::fetch() {
    static long& count = verbs::counter("WQEs");
    ++work_count_;
    mlx5_wqe_ctrl_seg control = control_in(&copy_of(fetched_));
    size_t slots = slots_of(control);
    Objection objection =
        index_of(control) != uint16_t(fetched_)              ? "an entry has another slot's index"
        : pair_of(control) != number                         ? "an entry has another pair's number"
        : slots == 0 || segments_of(control) > most_segments ? "an entry's size is out of range"
        : slots > rung_ - fetched_ ? "an entry runs on past the doorbell's index"
                                   : check_unchanged(fetched_, fetched_ + slots);
    nic::Request request{};
    if (objection) {
        slots = 1;
    } else {
        alignas(uint64_t) Slot whole[(most_segments + 1) * segment_bytes / sizeof(Slot)];
        for (size_t at = 0; at < slots; ++at) whole[at] = copy_of(fetched_ + at);
        objection = parse_work(whole[0].data(), request);
    }
    request.answers_big_endian =
        nic::is_atomic(request.operation) &&
        (domain.nic->is_big_endian || nic::total_bytes(request.local) == sizeof(uint32_t));
    request.injected = injected_error(++count);
    if (objection) {
        request.injected = Syndrome::local_operation;
    } else if (nic::total_bytes(request.local) > longest_message_) {
        objection = "a message is longer than log_msg_max; a length of 0 means 2 GiB";
        request.injected = Syndrome::local_length;
    }
    report(objection);
    request.id = fetched_;
    request.serial = fetched_ += slots;
    enqueue(std::move(request));
}

void QueuePair::complete(const nic::Request& request, Syndrome syndrome) {
    static long& count = verbs::counter("CQEs");
    ++count, ++completion_count_;
    // The request itself has been carried out as it was fetched.
    report(check_unchanged(released_, request.serial));
    released_ = request.serial;
    uint32_t opcode = be32toh(control_in(&copy_of(request.id)).opmod_idx_opcode) & 0xff;
    union {
        mlx5_cqe64 good;
        mlx5_err_cqe bad;
    } entry{};
    entry.good.srqn_uidx = htobe32(user_index_);
    entry.good.sop_drop_qpn = htobe32(opcode << 24 | number);
    entry.good.wqe_counter = htobe16(request.id);
    if (syndrome == Syndrome::none) {
        entry.good.byte_cnt = htobe32(nic::is_fetch(request.operation) ? request.bytes : 0);
        entry.good.timestamp = htobe64(nic::now());
        entry.good.op_own = MLX5_CQE_REQ << 4;
    } else {
        entry.bad.syndrome = uint8_t(syndrome);
        entry.bad.vendor_err_synd = vendor_syndrome;
        entry.bad.op_own = MLX5_CQE_REQ_ERR << 4;
    }
    completions_->push(entry.good);
}

}  // namespace doubles::devx
