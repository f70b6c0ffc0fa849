//! A kernel's put to a far member may outlive the kernel. This is what must wait for it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use symheap_core::{Result, lock};
use symheap_device::{ACCESS, WAITERS};
use symheap_lanes::Lease;

use super::Rings;
use crate::device::DeviceTeam;
use crate::group::{Awaited, Wait};

impl DeviceTeam {
    /// `None` unless kernels can have left one-sided operations in a ring.
    fn rings_with_windows(&self) -> Option<&Rings> {
        self.rings().filter(|_| self.carrier.get().is_some())
    }

    /// Passes on the one-sided operations that kernels have left, and says whether any moved.
    pub(crate) fn forward_accesses(&self) -> bool {
        self.rings_with_windows().is_some_and(|rings| lock(&rings.accesses).forward(self))
    }

    /// Says that a kernel which makes some has been queued.
    pub(crate) fn expect_accesses(&self) {
        self.far.iter().for_each(|far| far.is_expecting.store(true, Relaxed));
        self.wake_proxy();
    }

    /// Keeps the porter from passing the operations of kernels that have ended. Only those that went
    /// to the NIC take another way than it does.
    pub fn fence_kernels(&self, timeout: Duration) -> Result<()> {
        self.nic().map_or(Ok(()), |nic| nic.quiet(self, Some(timeout)))
    }

    /// Waits until the one-sided operations that kernels have made so far have taken effect. If
    /// they cannot, the team fails, and they touch this rank's memory no more.
    pub fn land(&self, timeout: Duration) -> Result<()> {
        self.fence_kernels(timeout)?;
        let Some(rings) = self.rings_with_windows() else { return Ok(()) };
        let mark = lock(&rings.accesses).mark();
        let awaited = || {
            self.forward_accesses();
            lock(&rings.accesses).awaited(mark, self.group.me())
        };
        while let Some(member) = awaited() {
            let wait = Wait { operation: WAITERS[ACCESS], awaited: Awaited::Link(member), timeout };
            self.group.wait(wait, || Ok(awaited() != Some(member))).map_err(|error| {
                let error = self.fail(error);
                self.recall_accesses(rings);
                error
            })?;
        }
        self.release_leases(rings);
        Ok(())
    }

    /// Lets go of a window, but not before the operations that may still be on their way to it:
    /// the member could have reused its memory by the time that they arrive.
    pub fn let_go(&self, lease: Lease) {
        let is_ours = self.lanes().heap().check_not_forked().is_ok();
        if let Some(nic) = self.nic().filter(|_| is_ours) {
            let has_landed = nic.quiet(self, None).is_ok() && self.group.failure().is_none();
            return if has_landed { self.release(lease) } else { lease.forfeit() };
        }
        let Some(rings) = self.rings().filter(|_| is_ours) else { return };
        self.forward_accesses();
        let mark = lock(&rings.accesses).mark();
        lock(&rings.leases).push((mark, lease));
        self.release_leases(rings);
    }

    /// For the team's end. What is on its way gets a moment, as it does when a link is closed.
    pub(super) fn give_up_accesses(&self) {
        let Some(rings) = self.rings_with_windows() else { return };
        self.forward_accesses();
        self.recall_accesses(rings);
        std::mem::take(&mut *lock(&rings.leases)).into_iter().for_each(|(_, it)| self.release(it));
    }

    fn recall_accesses(&self, rings: &Rings) {
        let unfinished = lock(&rings.accesses).close();
        for (member, ticket) in unfinished {
            self.lanes().recall(self.group.rank_of(member), ticket);
        }
    }

    fn release_leases(&self, rings: &Rings) {
        let has_landed = |mark| lock(&rings.accesses).awaited(mark, self.group.me()).is_none();
        let landed: Vec<_> = lock(&rings.leases).extract_if(.., |it| has_landed(it.0)).collect();
        landed.into_iter().for_each(|(_, lease)| self.release(lease));
    }

    fn release(&self, lease: Lease) {
        if self.group.peers().any(|member| self.lanes().is_cut(self.group.rank_of(member))) {
            lease.forfeit();
        }
    }
}
