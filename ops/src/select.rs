//! Chooses an algorithm, from nothing but what all ranks share.

use crate::group::Layout;
use crate::header::Kind;
use crate::plan::{Algorithm, Pattern};

/// Up to this many ranks, talking to all at once beats log2(size) rounds.
const ALL_PAIRS_RANKS: usize = 8;

/// Up to this many bytes for each peer, a second copy costs less than a second synchronisation.
const EAGER_BYTES: usize = 2 << 10;

/// Up to this many bytes read by one rank, reading every input beats a second synchronisation.
const ONE_SHOT_BYTES: usize = 16 << 10;

/// The algorithm for a call whose largest block, or whole buffer if it has no blocks, has `bytes`.
pub fn select(kind: Kind, layout: &Layout, bytes: usize, in_place: bool) -> Algorithm {
    let is_small_team = layout.size <= ALL_PAIRS_RANKS;
    let is_small = bytes <= EAGER_BYTES;
    if matches!(kind, Kind::AllGatherMatmul | Kind::MatmulReduceScatter) {
        return if layout.all_mapped { Algorithm::Pull } else { Algorithm::Staged };
    }
    match kind.pattern() {
        // Ranks that share cores pay a context switch for each round.
        Pattern::Barrier if is_small_team || layout.crowded => Algorithm::Eager,
        Pattern::Barrier => Algorithm::Doubling,
        Pattern::AllReduce if is_small && !is_small_team && !layout.crowded => Algorithm::Doubling,
        Pattern::Broadcast if is_small && !is_small_team => Algorithm::Tree,
        _ if is_small => Algorithm::Eager,
        Pattern::AllReduce if in_place => Algorithm::TwoShot,
        Pattern::AllReduce | Pattern::Reduce
            if bytes.saturating_mul(layout.size) > ONE_SHOT_BYTES =>
        {
            Algorithm::TwoShot
        }
        _ => Algorithm::Direct,
    }
}

/// As [`select`], on GPUs. A signal costs microseconds there, and all go out at once.
pub fn select_on_device(kind: Kind, size: usize, bytes: usize, in_place: bool) -> Algorithm {
    const EAGER_BYTES: usize = 32 << 10;
    const ONE_SHOT_BYTES: usize = 2 << 20;
    let reads_little = size <= 2 || bytes.saturating_mul(size) <= ONE_SHOT_BYTES;
    match kind.pattern() {
        _ if bytes <= EAGER_BYTES => Algorithm::Eager,
        Pattern::AllReduce if in_place => Algorithm::TwoShot,
        Pattern::AllReduce | Pattern::Reduce if !reads_little => Algorithm::TwoShot,
        _ => Algorithm::Direct,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithms::offered;

    #[test]
    fn the_choice_is_always_one_that_the_collective_has() {
        let fused = [Kind::AllGatherMatmul, Kind::MatmulReduceScatter];
        for &kind in Kind::ALL.iter().filter(|kind| !fused.contains(kind)) {
            for (size, shift, flags) in (1..20).flat_map(|size| {
                (0..40).flat_map(move |shift| (0..8).map(move |flags| (size, shift, flags)))
            }) {
                let layout = Layout { size, all_mapped: flags & 1 != 0, crowded: flags & 2 != 0 };
                let chosen = select(kind, &layout, 1 << shift, flags & 4 != 0);
                assert!(offered(kind.pattern()).contains(&chosen), "{chosen} for {kind}");
            }
        }
    }

    #[test]
    fn a_large_team_takes_logarithmic_rounds_for_small_messages() {
        let layout = Layout { size: 1024, all_mapped: true, crowded: false };
        let chosen = [Kind::Barrier, Kind::AllReduce, Kind::Broadcast]
            .map(|kind| select(kind, &layout, 8, false));
        assert_eq!(chosen, [Algorithm::Doubling, Algorithm::Doubling, Algorithm::Tree]);
    }
}
