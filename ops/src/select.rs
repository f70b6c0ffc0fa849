//! Chooses an algorithm, from nothing but what all ranks share.

use crate::group::{Layout, POST_BYTES};
use crate::header::Kind;
use crate::plan::{Algorithm, Pattern, Spread};

/// Up to this many ranks, talking to all at once beats log2(size) rounds.
const ALL_PAIRS_RANKS: usize = 8;

/// Up to this many bytes for each peer, a second copy costs less than a second synchronisation.
const EAGER_BYTES: usize = 2 << 10;

/// The same, for all ranks together, where they share cores and so take turns at each synchronisation.
/// Shared out by a power of two, it fits the inboxes, and so takes one round.
const CROWDED_EAGER_BYTES: usize = 64 << 10;

/// Up to this many bytes, a pair's sums stay in the cache until it has them all and takes their norm.
pub const CACHED_NORM_BYTES: usize = 2 << 20;

/// Up to this many bytes read by one rank, reading every input beats a second synchronisation.
const ONE_SHOT_BYTES: usize = 16 << 10;

/// Up to this many bytes sent by one rank over links, sending all beats a second synchronisation.
const LINKED_EAGER_BYTES: usize = 128 << 10;

/// Halving sends a broadcast twice, and its root would otherwise send it to each domain.
const DIRECT_BROADCAST_DOMAINS: usize = 4;

/// The algorithm for a call whose largest block, or whole buffer if it has no blocks, has `bytes`.
pub fn select(kind: Kind, layout: &Layout, bytes: usize, in_place: bool) -> Algorithm {
    let is_small_team = layout.size <= ALL_PAIRS_RANKS;
    let is_small = bytes <= EAGER_BYTES;
    if kind.is_matmul() {
        return if layout.all_mapped { Algorithm::Pull } else { Algorithm::Staged };
    }
    if layout.size > DIRECT_BROADCAST_DOMAINS
        && let Some(algorithm) = logarithmic(kind.pattern(), layout, bytes)
    {
        return algorithm;
    }
    match kind.pattern() {
        // Ranks that share cores pay a context switch for each round.
        Pattern::Barrier if is_small_team || layout.crowded => Algorithm::Eager,
        Pattern::Barrier => Algorithm::Doubling,
        Pattern::AllReduce if is_small && !is_small_team && !layout.crowded => Algorithm::Doubling,
        Pattern::Broadcast if is_small && !is_small_team => Algorithm::Tree,
        _ if is_small => Algorithm::Eager,
        pattern if !layout.all_mapped => over_links(pattern, &layout.spread, bytes),
        // The root then runs ahead. From there on, two heap buffers gain more by sharing the copy.
        Pattern::Broadcast if layout.size == 2 && bytes < POST_BYTES => Algorithm::Eager,
        _ if layout.crowded && bytes <= CROWDED_EAGER_BYTES / layout.size.next_power_of_two() => {
            Algorithm::Eager
        }
        _ if layout.size == 2 && (kind != Kind::AllReduceNorm || bytes <= CACHED_NORM_BYTES) => {
            Algorithm::Direct
        }
        Pattern::AllReduce if in_place => Algorithm::TwoShot,
        // Either way half of all is read from the peer, and this way nothing is written there.
        _ if kind == Kind::AllReduceNorm && layout.size == 2 => Algorithm::Direct,
        Pattern::AllReduce | Pattern::Reduce
            if bytes.saturating_mul(layout.size) > ONE_SHOT_BYTES =>
        {
            Algorithm::TwoShot
        }
        _ => Algorithm::Direct,
    }
}

/// What a team uses where a message to each peer would be too many, or too much for one link.
#[inline(never)]
fn logarithmic(pattern: Pattern, layout: &Layout, bytes: usize) -> Option<Algorithm> {
    /// Between mapped ranks a message is only a store, so more of them can talk to all at once.
    const MAPPED_PAIRS_RANKS: usize = 64;
    /// An all-to-all's blocks make log2(size) / 2 hops, which only the smallest are worth.
    const SHUFFLED_BYTES: usize = 256;
    /// Even if all are mapped, the root's signals then take about as long as a round's copy.
    const DIRECT_BROADCAST_RANKS: usize = 512;
    let is_many =
        layout.size > if layout.all_mapped { MAPPED_PAIRS_RANKS } else { ALL_PAIRS_RANKS };
    let is_small = bytes <= EAGER_BYTES;
    let has_small_slices = bytes / layout.size <= EAGER_BYTES;
    let is_far_flung = layout.spread.domain_count() > DIRECT_BROADCAST_DOMAINS
        || layout.size > DIRECT_BROADCAST_RANKS;
    Some(match pattern {
        Pattern::Broadcast if is_far_flung && !is_small && (is_many || !has_small_slices) => {
            Algorithm::Halving
        }
        _ if !is_many => return None,
        Pattern::AllToAll if bytes > SHUFFLED_BYTES => return None,
        Pattern::Reduce | Pattern::AllReduce if !is_small && has_small_slices => Algorithm::Halving,
        _ if !is_small => return None,
        _ if pattern.is_from_root() || pattern.is_to_root() => Algorithm::Tree,
        _ => Algorithm::Doubling,
    })
}

/// As [`select`], on GPUs. A signal costs microseconds there, and all go out at once.
pub fn select_on_device(kind: Kind, spread: &Spread, bytes: usize, in_place: bool) -> Algorithm {
    const EAGER_BYTES: usize = 32 << 10;
    const ONE_SHOT_BYTES: usize = 2 << 20;
    let size = spread.size();
    let reads_little = size <= 2 || bytes.saturating_mul(size) <= ONE_SHOT_BYTES;
    match kind.pattern() {
        pattern if spread.has_links() => over_links(pattern, spread, bytes),
        _ if bytes <= EAGER_BYTES => Algorithm::Eager,
        Pattern::AllReduce if in_place => Algorithm::TwoShot,
        Pattern::AllReduce | Pattern::Reduce if !reads_little => Algorithm::TwoShot,
        _ => Algorithm::Direct,
    }
}

fn over_links(pattern: Pattern, spread: &Spread, bytes: usize) -> Algorithm {
    match pattern {
        _ if bytes.saturating_mul(spread.size() - 1) <= LINKED_EAGER_BYTES => Algorithm::Eager,
        Pattern::AllReduce | Pattern::Reduce if !spread.has_levels() => Algorithm::TwoShot,
        _ if pattern.reduces() => Algorithm::Hierarchical,
        Pattern::AllGather | Pattern::Broadcast if spread.has_levels() => Algorithm::Hierarchical,
        _ => Algorithm::Direct,
    }
}

#[cfg(test)]
mod tests {
    use symheap_core::Rank;

    use super::*;
    use crate::algorithms::{offered, offered_on_device};

    #[test]
    fn the_choice_is_always_one_that_the_collective_has() {
        for &kind in Kind::ALL.iter().filter(|kind| !kind.is_matmul()) {
            for (size, domains) in (1..20).flat_map(|size| [1, 2, size].map(|it| (size, it))) {
                for (shift, flags) in (0..40).flat_map(|shift| (0..4).map(move |it| (shift, it))) {
                    let layout =
                        Layout::new((0..size).map(|it| Rank::new(it % domains)), flags & 1 != 0);
                    // A barrier has no bytes.
                    let bytes = usize::from(kind != Kind::Barrier) << shift;
                    let on_host = select(kind, &layout, bytes, flags & 2 != 0);
                    let on_device = select_on_device(kind, &layout.spread, bytes, flags & 2 != 0);
                    assert!(offered(kind.pattern()).contains(&on_host), "{on_host} for {kind}");
                    let offers = offered_on_device(kind.pattern());
                    assert!(offers.contains(&on_device), "{on_device} for {kind}");
                }
            }
        }
    }

    #[test]
    fn ranks_that_share_cores_copy_more_to_meet_only_once() {
        let chosen =
            [(false, 16 << 10), (true, 16 << 10), (true, 32 << 10)].map(|(crowded, bytes)| {
                select(Kind::AllReduce, &Layout::new([Rank::new(0); 4], crowded), bytes, false)
            });
        assert_eq!(chosen, [Algorithm::TwoShot, Algorithm::Eager, Algorithm::TwoShot]);
    }

    #[test]
    fn a_large_team_takes_logarithmic_rounds_for_small_messages() {
        let layout = Layout::new([Rank::new(0); 1024], false);
        let chosen = [Kind::Barrier, Kind::AllReduce, Kind::Broadcast]
            .map(|kind| select(kind, &layout, 8, false));
        assert_eq!(chosen, [Algorithm::Doubling, Algorithm::Doubling, Algorithm::Tree]);
    }
}
