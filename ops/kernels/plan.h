// Runs a plan, for elements of type ELEMENT. Each block is a lane, which applies the plan to its
// own pieces of the buffers. Lengths here are bytes.
#ifndef SYMHEAP_PLAN_H
#define SYMHEAP_PLAN_H

#include "lane.h"
#include "reduce.h"

namespace symheap {
namespace detail {

constexpr u32 THREADS = 512;

// Pieces are whole cache lines.
constexpr u64 GRAIN = 128;

// In far memory a lane has, for each member, two inboxes and a piece of output that the member
// writes. What it sends to those of the member it first writes to a twin of each.
constexpr u32 BOXES = 3, OUTPUT_BOX = 2;

enum Region : u8 { INPUT, OUTPUT, INBOX, TEMPORARY };
enum Action : u8 { EXPOSE, COLLECT, COPY, REDUCE, SIGNAL, WAIT, CONFIRM };

struct Place {
    u8 rank;
    Region region;
    u8 block;
    u8 unused;
};

struct Members {
    u64 low, high;
    SYMHEAP_INLINE bool has(u32 member) const {
        return member < MOST_MEMBERS && ((member < 64 ? low : high) >> member % 64 & 1) != 0;
    }
};

struct Step {
    Action action;
    bool from_partial;
    bool to_partial;
    u8 unused;
    // The block of our own whose piece gives the length.
    Place extent;
    // The step's places: its operands, and then its results.
    u32 first_place;
    u16 operands;
    u16 results;
    Members members;
};

// Equal blocks, cut off at `end`.
struct Blocks {
    u64 each, end;
};

struct PlanCall {
    Call call;
    // The steps, and then their places.
    const Vector *plan;
    u32 plan_vectors;
    u32 steps;
    u32 round_steps;
    Op op;
    Members partners;
    char *buffers[2];
    u64 announced[2];
    Blocks blocks[2];
    // The longest block of any rank, and the most of a block that fits a lane's scratch.
    u64 longest;
    u64 capacity;
    // The same, as partial sums if the plan has any.
    u64 room;
    // A lane's part of each block, if the call has rows.
    u64 stretch;
    // A lane's scratch: the inboxes, two staging areas for inputs and one for outputs, temporaries.
    u64 areas_at;
    u64 lane_bytes;
    // In far memory, if some member is far.
    u64 boxes_at;
    u64 box_bytes;
    u32 inbox_bytes;
    u32 stage_bytes;
    // Whether all ranks hear every announcement before any data moves.
    u32 is_all_pairs;
    // Whether only each pair knows the length of what it exchanges.
    u32 is_pairwise;
};

// Where the blocks of the input and of the output start, and the last ones end.
struct Starts {
    u64 of[2][MOST_MEMBERS + 1];
};

// The copies from peers' inputs that end a round. Each lane starts at another: where each pair of
// GPUs has a link of its own, one order for all would leave every link idle but one.
struct Pulls {
    u32 first, count, shift;

    SYMHEAP_INLINE u32 rotate(u32 step) const {
        u32 turn = step - first;
        return turn >= count ? step : step + shift - (turn + shift < count ? 0 : count);
    }
};

// What has been written for a far member, and goes out before the next signal to it.
struct Parcel {
    u32 box, bytes;
};

struct Shared {
    Starts starts;
    Pulls pulls;
    Parcel parcels[MOST_MEMBERS];
    // By member: its lane's scratch, or null if it is far; the pair's side; and its buffers, or null
    // if they are staged.
    char *areas[MOST_MEMBERS];
    u32 sides[MOST_MEMBERS];
    char *buffers[2][MOST_MEMBERS];
    // In a pairwise call: where our block starts in the member's input, and its longest block.
    u64 remote_starts[MOST_MEMBERS];
    u64 longest[MOST_MEMBERS];
    char *arrays[2 * MOST_MEMBERS];
    u32 verdicts[2];
};

SYMHEAP_INLINE void cut_evenly(const PlanCall &call, Starts &starts) {
    if (threadIdx.x <= call.call.size) {
#pragma unroll
        for (u32 region = INPUT; region <= OUTPUT; ++region) {
            u64 start = threadIdx.x * call.blocks[region].each, end = call.blocks[region].end;
            starts.of[region][threadIdx.x] = start < end ? start : end;
        }
    }
}

struct NoRows {
    static constexpr bool HAS_ROWS = false;
};

// Lanes take turns at the pieces of a block. But if the call is a sum of `Rows`, each lane has one
// stretch of whole rows in each block, and finishes those that a round has made whole.
template <class Rows> class Run {
  public:
    SYMHEAP_INLINE Run(const PlanCall &call, Shared &shared, Rows rows)
        : call(call), shared(shared), rows(rows), lane(call.call, blockIdx.x, shared.verdicts),
          me(call.call.me), size(call.call.size), longest(call.longest) {}

    SYMHEAP_INLINE void run(Vector *plan) {
        u32 member = threadIdx.x;
        copy_units(plan, call.plan, call.plan_vectors, member, blockDim.x);
        steps = (const Step *)plan;
        if (!lane.open() || (!Rows::HAS_ROWS && call.is_pairwise && !trade_counts())) {
            return;
        }
        if (member < size) {
            u64 areas_at = call.areas_at + blockIdx.x * call.lane_bytes;
            shared.areas[member] = lane.is_far() ? nullptr : lane.scratch + areas_at;
            shared.parcels[member] = {};
        }
        if (member == 0) {
            shared.pulls = find_pulls();
        }
        piece = share() < call.capacity ? share() : call.capacity;
        for (round = 0;; ++round) {
            lane.next_round(call.partners.has(member));
            if (member < size) {
                shared.sides[member] = lane.side;
            }
            sync_block();
            u32 next = 0;
            for (; next < call.round_steps || (is_last_round() && next < call.steps); ++next) {
                if (!perform(steps[shared.pulls.rotate(next)])) {
                    return;
                }
            }
            if constexpr (Rows::HAS_ROWS) {
                finish_rows();
            }
            if (is_last_round()) {
                return lane.close(gridDim.x);
            }
        }
    }

  private:
    // A lane's part of the longest block.
    SYMHEAP_INLINE u64 share() const {
        if constexpr (Rows::HAS_ROWS) {
            return call.stretch;
        }
        return (longest + gridDim.x * GRAIN - 1) / (gridDim.x * GRAIN) * GRAIN;
    }

    SYMHEAP_INLINE bool is_last_round() const {
        return Rows::HAS_ROWS ? piece * (round + 1) >= share()
                              : piece * gridDim.x * (round + 1) >= longest;
    }

    SYMHEAP_INLINE void finish_rows() const {
        u64 above = blockIdx.x * share(), done = round * piece, first = done / rows.row_bytes();
#pragma unroll 1
        for (u32 block = 0; block < size; ++block) {
            u64 bytes = length({u8(me), OUTPUT, u8(block), 0});
            if (bytes != 0) {
                u64 start = shared.starts.of[OUTPUT][block] + above + first * rows.row_bytes();
                rows.finish(call.buffers[OUTPUT], start, (done + bytes) / rows.row_bytes() - first);
            }
        }
    }

    SYMHEAP_INLINE Pulls find_pulls() const {
        u32 first = call.round_steps;
        while (blockIdx.x != 0 && first != 0 && steps[first - 1].action == COPY &&
               places(steps[first - 1])[0].rank != me) {
            --first;
        }
        u32 count = call.round_steps - first;
        return {first, count, count == 0 ? 0 : blockIdx.x % count};
    }

    SYMHEAP_INLINE bool perform(const Step &step) {
        bool is_meant = step.members.has(threadIdx.x);
        switch (step.action) {
        case SIGNAL: {
            u64 announced[2] = {call.announced[INPUT], call.announced[OUTPUT]};
            if (call.boxes_at != 0) {
                send_parcels(is_meant);
            }
            lane.signal(is_meant, announced);
            return true;
        }
        case WAIT:
            return wait(is_meant);
        case CONFIRM:
            return lane.confirm(is_meant);
        case REDUCE:
            reduce_piece(step);
            return true;
        default:
            copy_piece(step);
            return true;
        }
    }

    SYMHEAP_INLINE bool wait(bool is_awaited) {
        bool is_well = lane.wait(is_awaited, [&](const u64 *announced) {
            for (u32 region = INPUT; round == 0 && !lane.is_far() && region <= OUTPUT; ++region) {
                u64 word = announced[region];
                shared.buffers[region][threadIdx.x] =
                    word == STAGED ? nullptr : announced_address(call.call, threadIdx.x, word);
            }
            return true;
        });
        // If nobody stages, no scratch limits the pieces, and one round does it all.
        if (is_well && call.is_all_pairs && round == 0 && !is_last_round()) {
            bool stages = call.announced[INPUT] == STAGED || call.announced[OUTPUT] == STAGED;
            for (u32 peer = 0; peer < size; ++peer) {
                stages |=
                    peer != me && !(shared.buffers[INPUT][peer] && shared.buffers[OUTPUT][peer]);
            }
            piece = stages ? piece : share();
        }
        return is_well;
    }

    SYMHEAP_INLINE void copy_piece(const Step &step) {
        char *from, *to;
        if (step.action == COPY) {
            from = locate(places(step)[0]);
            to = locate(places(step)[1]);
        } else if (step.action == COLLECT && is_far(places(step)[0].rank)) {
            from = call.call.team->far + box_at(places(step)[0].rank, OUTPUT_BOX);
            to = locate(step.extent);
        } else if (call.announced[step.action == EXPOSE ? INPUT : OUTPUT] == STAGED) {
            char *own = locate(step.extent), *staged = stage(step.extent);
            from = step.action == EXPOSE ? own : staged;
            to = step.action == EXPOSE ? staged : own;
        } else {
            return;
        }
        if (from != to) {
            u64 bytes = length(step.extent) * (WIDENS<ELEMENT> && step.from_partial ? 2 : 1);
            copy(to, from, bytes, threadIdx.x, blockDim.x);
            if (step.action == COPY && threadIdx.x == 0) {
                note_parcel(places(step)[1], bytes);
            }
        }
        sync_block();
    }

    SYMHEAP_INLINE void reduce_piece(const Step &step) {
        if (threadIdx.x < step.operands + step.results) {
            shared.arrays[threadIdx.x] = locate(places(step)[threadIdx.x]);
            note_parcel(places(step)[threadIdx.x], length(step.extent));
        }
        sync_block();
        u64 elements = length(step.extent) / sizeof(ELEMENT::Stored);
        reduce<ELEMENT>({shared.arrays, step.operands, step.results, elements,
                         Rows::HAS_ROWS ? SUM : call.op, size, step.from_partial, step.to_partial});
        sync_block();
    }

    SYMHEAP_INLINE bool is_far(u32 member) const { return shared.areas[member] == nullptr; }

    // Where, in any member's far memory, this lane's `box` for `member` is.
    SYMHEAP_INLINE u64 box_at(u32 member, u32 box) const {
        return call.boxes_at + ((blockIdx.x * size + member) * 2 * BOXES + box) * call.box_bytes;
    }

    // Of a far member's place. No plan reads one.
    SYMHEAP_INLINE u32 box_of(Place place) const {
        return place.region == INBOX ? shared.sides[place.rank] : OUTPUT_BOX;
    }

    SYMHEAP_INLINE void note_parcel(Place place, u64 bytes) {
        if (is_far(place.rank)) {
            shared.parcels[place.rank] = {box_of(place), u32(bytes)};
        }
    }

    SYMHEAP_INLINE void send_parcels(bool is_meant) {
        order_block();
        u32 member = threadIdx.x;
        if (is_meant && shared.parcels[member].bytes != 0) {
            Parcel parcel = shared.parcels[member];
            const u64 *keys = call.call.team->far_keys;
            send(call.call, {member, PUT, NO_CHANGE, u16(blockIdx.x), keys[me] + box_at(member, BOXES + parcel.box),
                             keys[member] + box_at(me, parcel.box), parcel.bytes, 0, 0, 0});
            shared.parcels[member].bytes = 0;
        }
    }

    SYMHEAP_INLINE const Place *places(const Step &step) const {
        return (const Place *)(steps + call.steps) + step.first_place;
    }

    // How far into each block this round's piece starts.
    SYMHEAP_INLINE u64 depth() const {
        return Rows::HAS_ROWS ? blockIdx.x * share() + round * piece
                              : (u64(round) * gridDim.x + blockIdx.x) * piece;
    }

    SYMHEAP_INLINE u64 block_bytes(u32 region, u32 block) const {
        return shared.starts.of[region][block + 1] - shared.starts.of[region][block];
    }

    SYMHEAP_INLINE u64 length(Place own) const {
        u64 whole = block_bytes(own.region, own.block);
        if (Rows::HAS_ROWS && whole > (blockIdx.x + 1) * share()) {
            whole = (blockIdx.x + 1) * share();
        }
        u64 left = whole > depth() ? whole - depth() : 0;
        return left < piece ? left : piece;
    }

    SYMHEAP_INLINE char *stages(u32 rank) const {
        return shared.areas[rank] + 2 * size * call.inbox_bytes;
    }

    SYMHEAP_INLINE char *stage(Place place) const {
        u64 area = place.region == INPUT ? round % 2 : 2;
        return stages(place.rank) + area * call.stage_bytes + place.block * call.capacity;
    }

    SYMHEAP_INLINE char *locate(Place place) const {
        if (is_far(place.rank)) {
            return call.call.team->far + box_at(place.rank, BOXES + box_of(place));
        }
        if (place.region == INBOX && is_far(place.block)) {
            return call.call.team->far + box_at(place.block, shared.sides[place.block]);
        }
        if (place.region == INBOX) {
            u32 side = shared.sides[place.rank == me ? place.block : place.rank];
            return shared.areas[place.rank] + (place.block * 2 + side) * call.inbox_bytes;
        }
        if (place.region == TEMPORARY) {
            return stages(me) + 3 * call.stage_bytes + place.block * call.room;
        }
        u64 start = shared.starts.of[place.region][place.block];
        if (place.rank == me) {
            char *own = place.region == INPUT ? call.buffers[INPUT] : call.buffers[OUTPUT];
            return own + start + depth();
        }
        char *buffer = shared.buffers[place.region][place.rank];
        start = call.is_pairwise ? shared.remote_starts[place.rank] : start;
        return buffer == nullptr ? stage(place) : buffer + start + depth();
    }

    // A round of its own, in which each pair checks its counts and all learn the longest.
    SYMHEAP_INLINE bool trade_counts() {
        u32 member = threadIdx.x;
        u64 ours[HEADER_WORDS] = {};
        if (member < size) {
            ours[0] = block_bytes(INPUT, member);
            ours[1] = block_bytes(OUTPUT, member);
            ours[2] = shared.starts.of[INPUT][member];
            ours[3] = longest;
        }
        lane.next_round(member < size);
        lane.signal(member < size, ours);
        bool is_well = lane.wait(member < size, [&](const u64 *words) {
            u64 theirs[HEADER_WORDS] = {words[0], words[1], 0, call.call.signature[0]};
            shared.remote_starts[member] = words[2];
            shared.longest[member] = words[3];
            return (ours[0] == theirs[1] && ours[1] == theirs[0]) ||
                   lane.stop(COUNTS_DIFFER, ours, theirs);
        });
        for (u32 peer = 0; is_well && peer < size; ++peer) {
            longest = shared.longest[peer] > longest ? shared.longest[peer] : longest;
        }
        return is_well;
    }

    const PlanCall &call;
    Shared &shared;
    Rows rows;
    Lane lane;
    const Step *steps = nullptr;
    u32 me, size;
    u64 longest;
    // What one round takes of each block.
    u64 piece = 0;
    u32 round = 0;
};

} // namespace detail
} // namespace symheap

#endif
