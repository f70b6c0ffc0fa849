// Takes shards across the link, once for each domain.
//
// The members of a domain take turns at being a strip's relay: that one gets it from its owner, and
// the others read it from the relay's buffer. They all collect the strips in the same order, so the
// earliest that is missing waits for nothing but the link.
#ifndef SYMHEAP_MATMUL_COURIER_H
#define SYMHEAP_MATMUL_COURIER_H

#include "matmul/copy.h"
#include "matmul/link.h"
#include "matmul/shards.h"

namespace symheap::matmul {

class Courier : protected Shards {
  public:
    SYMHEAP_INLINE Courier(const Crew &crew, Strip &strip, RowCopy &copy)
        : Shards(crew, strip, copy), link_(Link::for_shards(crew)) {}

    // Sends the next strip of our shard, if there is one.
    SYMHEAP_INLINE bool send() const {
        const bool has_strip = crew_.decide([&] {
            const u32 index = take(job_.board->sends);
            if (index < job_.link.sends) {
                set_strip(job_.me, index, job_.link.strip_rows);
                plan_copy(job_.input, far_slot_of(job_.me));
            }
            return index < job_.link.sends;
        });
        if (has_strip) {
            copy_rows(copy_);
            order_block();
            if (const u32 domain = this_thread(); domain > 0 && domain < link_.routes().domains) {
                send_to(domain, round(), strip_.rows);
            }
        }
        return has_strip;
    }

    // Brings the next strip of a far member into the buffer, if there is one. `is_in_order` says
    // that buffers have all rows in their order, and `skips_empty` that nobody sends empty rows.
    SYMHEAP_INLINE bool collect(bool is_in_order, bool skips_empty = false) const {
        const bool has_strip = crew_.decide([&] {
            if (!take_far_strip(skips_empty)) {
                return false;
            }
            const u32 owner = strip_.member, relay = relay_in(0, owner, round());
            if (is_in_order) {
                plan_copy_in_order(far_slot_of(owner), job_.buffer);
            } else {
                plan_copy(far_slot_of(owner), slot_of(owner));
            }
            if (relay != job_.me) {
                copy_.from = {copy_.to.address + link_.distance_to(relay), copy_.to.pitch};
                copy_.has_gaps_from = copy_.has_gaps_to;
            }
            return link_.await(relay == job_.me ? owner : relay, owner, round());
        });
        if (has_strip) {
            fence_system();
            copy_rows(copy_);
            order_block();
            const u32 turn = this_thread();
            if (turn > 0 && turn < job_.near && relay_in(0, strip_.member, round()) == job_.me) {
                link_.tell(job_.order[turn], strip_.member, round());
            }
        }
        return has_strip;
    }

  protected:
    SYMHEAP_INLINE Matrix far_slot_of(u32 member) const {
        return {link_.slot(member), u64(parts(cols_of(member), PER_CHUNK)) * CHUNK};
    }

    // One thread sends a strip of our far slot.
    SYMHEAP_INLINE void send_to(u32 domain, u32 round, u32 rows) const {
        const u64 pitch = far_slot_of(job_.me).pitch;
        link_.send(relay_in(domain, job_.me, round), job_.me, round, rows, pitch);
    }

    const Link link_;

  private:
    SYMHEAP_INLINE u32 round() const { return strip_.first_row / job_.link.strip_rows; }

    SYMHEAP_INLINE u32 relay_in(u32 domain, u32 owner, u32 round) const {
        const Routes &routes = link_.routes();
        const u32 first = domain == 0 ? 0 : routes.ends[domain - 1];
        return routes.members[first + (owner + round) % (routes.ends[domain] - first)];
    }

    // All far members send at once, so their strips come in rounds.
    SYMHEAP_INLINE bool take_far_strip(bool skips_empty) const {
        const u32 far = job_.size - job_.near;
        do {
            const u32 index = take(job_.board->collections);
            const u32 round = job_.link.first_round + index / far;
            if (round >= job_.link.end_round) {
                return false;
            }
            set_strip(job_.order[job_.near + index % far], round, job_.link.strip_rows);
        } while (strip_.rows == 0 || (skips_empty && cols_of(strip_.member) == 0));
        return true;
    }
};

} // namespace symheap::matmul

#endif
