//! All ranks get the sum of every rank's `A × B`.
//!
//! That is a matmul-reduce-scatter into the rank's slot, and a gather of the finished shards. Where
//! the second exchange would cost more than it saves, each rank sums all rows itself.

use symheap_core::Result;

use super::landing::{Maker, Own};
use super::partials::Partials;
use super::{LocalMatmul, SUM};
use crate::device::Problem;
use crate::plan::Algorithm;
use crate::session::Session;

/// Up to this many bytes of peers' partials, taking all beats a second exchange.
const ONE_SHOT_BYTES: usize = 256 << 10;

impl Session {
    /// Runs a matmul-all-reduce to its end.
    ///
    /// # Safety
    /// As for [`Self::all_gather_matmul`].
    pub unsafe fn matmul_all_reduce(
        &mut self,
        problem: &Problem<'_>,
        call: &LocalMatmul<'_>,
    ) -> Result<()> {
        self.guarded(|session| {
            let algorithm = session.choose(problem.kind, call.sharding.algorithm, 0, false);
            let mut partials = session.partials(problem, call, algorithm);
            partials.is_whole = session.is_one_shot(problem, &partials);
            // SAFETY: passed on to the caller.
            unsafe {
                match partials.is_whole {
                    true => session.sum_into_output(problem, partials, algorithm),
                    false => session.sum_and_spread(problem, partials, algorithm),
                }
            }?;
            session.mailbox.end();
            Ok(())
        })
    }

    fn is_one_shot(&self, problem: &Problem<'_>, partials: &Partials<'_>) -> bool {
        let bytes = (problem.rows * problem.cols * SUM).saturating_mul(problem.size - 1);
        // Two ranks read no more that way, but would each activate all rows.
        let is_pair = problem.size == 2 && self.mailbox.group.layout().all_mapped;
        bytes <= ONE_SHOT_BYTES
            || (is_pair && !partials.has_slots && problem.recipe.activation.is_none())
    }

    unsafe fn sum_and_spread(
        &mut self,
        problem: &Problem<'_>,
        mut partials: Partials<'_>,
        algorithm: Algorithm,
    ) -> Result<()> {
        let spread = self.spread(problem, partials.call, algorithm, partials.bytes())?;
        partials.address = self.mailbox.group.lanes().heap().base() + spread.rest;
        let (partials, shards) = (&partials, self.shards_of(problem, &spread));
        // SAFETY: it is called once the partials are listed, and the slot has this rank's rows.
        let make: Maker = &mut |it, rows| unsafe { it.sum_partials(partials, rows, spread.own) };
        self.begin_fused(problem, algorithm, spread.for_put());
        // SAFETY: passed on to the caller. Partials stay until their readers' next signal.
        unsafe {
            if algorithm == Algorithm::Pull {
                self.multiply_and_pull(partials)?;
                make(self, partials.all_for(partials.me))?;
                self.mailbox.announce_anew(spread.for_pull());
                self.pull_and_multiply(&shards)
            } else {
                self.open_slots(&shards)?;
                self.multiply_and_put(partials)?;
                self.put_and_multiply(&shards, Own::Unmade { make, have_all_come: true })
            }
        }
    }
}
