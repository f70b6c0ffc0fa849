//! Going on after a loss.
//!
//! Each rank keeps a roll of the excluded, passes on what it gains, and tries to form the team of
//! the rest. That succeeds only among ranks whose rolls are equal, so forming it is the agreement.
//! A team and all that were shrunk from it share one roll: a rank that returned with a team, and
//! one that saw a death just before it would have, still find each other in their next try.

mod gossip;
mod roll;
mod search;

use std::sync::{Arc, Mutex, TryLockError, Weak};

use symheap_core::{Error, Rank, Result};
use symheap_ops::{Group, digest};

use super::{Shared, Team};
use gossip::Gossip;
use roll::Roll;
use search::Search;

const OPERATION: &str = "a shrink";

/// What a team shares with those that were shrunk from it.
pub(super) struct Lineage {
    id: u64,
    /// That of the first team, which all members keep for as long as they have any of the lineage.
    founders: Arc<Group>,
    /// With the last team that it led to. Held for the whole of a shrink.
    roll: Mutex<(Roll, Weak<Shared>)>,
}

/// Going on after a loss
impl Team {
    /// The team of the members that are left, in the same order. They all call it, on this team.
    ///
    /// It fails this team if nothing else has, so that all members come to call it. It leaves out
    /// those that have died or left, also meanwhile. It leaves out *silent* ones too, which no link
    /// reaches or which have not called it within the timeout, but only if a majority of this team
    /// remains: otherwise it returns [`Error::Minority`], and can be tried again. A rank that was
    /// left out gets [`Error::Excluded`] for good. If members come just as others give up, some may
    /// get an error and others a team that names them, on which calls then fail.
    ///
    /// Buffers keep their contents and serve the new team, but for the output of the call that
    /// failed. Windows keep theirs, to be copied out.
    /// Members may have failed at different calls, so they should agree on where to resume.
    ///
    /// ```
    /// # use symheap::{Config, Op, World};
    /// # World::threads(3, Config::new(), |world| {
    /// if world.rank() == 0 {
    ///     return Ok(());
    /// }
    /// assert_eq!(world.barrier().unwrap_err().ranks(), [0]);
    /// let team = world.shrink()?;
    /// assert_eq!(team.members(), [1, 2]);
    /// team.barrier()
    /// # })?; Ok::<(), symheap::Error>(())
    /// ```
    pub fn shrink(&self) -> Result<Self> {
        self.lanes().heap().check_not_forked()?;
        self.shrink_among(None)
    }

    /// As [`shrink`](Self::shrink), but all members other than `survivors` are left out at once, and
    /// a majority is counted among these alone. The caller vouches that the others do not go on.
    pub fn shrink_to(&self, survivors: impl IntoIterator<Item: Into<Rank>>) -> Result<Self> {
        self.shrink_among(Some(&self.listed(OPERATION, survivors)?))
    }

    fn shrink_among(&self, named: Option<&[Rank]>) -> Result<Self> {
        let lineage = self.shared.lineage.get_or_init(|| self.found_lineage());
        let (roll, newest) = &mut *match lineage.roll.try_lock() {
            Ok(roll) => roll,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                return Err(self.refusal(OPERATION, "another thread is in one; use its team"));
            }
        };
        self.summon_members();
        if let Some(shared) = newest.upgrade() {
            Self { shared, ..self.clone() }.summon_members();
        }

        let gossip = Gossip::new(&self.context().messages, lineage.id, roll);
        let team = self.abortable(|| Search::new(self, lineage, gossip).run(named))?;
        team.shared.lineage.get_or_init(|| lineage.clone());
        *newest = Arc::downgrade(&team.shared);
        Ok(team)
    }

    fn found_lineage(&self) -> Arc<Lineage> {
        let roll = Mutex::new((Roll::new(self.lanes().rank(), self.members()), Weak::new()));
        // No rank has this number, so no subset has this occasion.
        let id = digest([self.shared.id, u64::MAX]);
        Arc::new(Lineage { id, founders: self.group().clone(), roll })
    }

    /// Ends the members' calls, with a death if one is known.
    fn summon_members(&self) {
        let abort = || Error::aborted(self.lanes().rank(), "it is shrinking");
        self.fail_in_flight(self.group().death().unwrap_or_else(abort));
    }
}
