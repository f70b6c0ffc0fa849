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
