//! Device memory that every member has mapped, for the shards and partials of fused ops.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use symheap_core::Result;
use symheap_heap::Block;

use super::Problem;
use super::parameters::BOARD_BYTES;
use crate::device::{DeviceSession, DeviceTeam};
use crate::mailbox::{Announcement, Mailbox};
use crate::plan::Algorithm;

/// Small shapes share the first workspace, and never make the ranks meet again.
const LEAST_BYTES: usize = 1 << 20;

pub struct Workspace {
    team: Arc<DeviceTeam>,
    block: Block,
    /// Those after the board.
    bytes: usize,
    /// Where each member's are mapped here.
    pub data: Vec<usize>,
    is_captured: AtomicBool,
}

impl Workspace {
    pub fn board(&self) -> usize {
        self.block.address()
    }

    /// What tells the members' kernels of `address`, which is in this rank's part.
    pub fn announce(&self, address: usize) -> u64 {
        (address - self.block.heap().base()) as u64
    }

    pub fn note_capture(&self) {
        self.is_captured.store(true, Relaxed);
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let is_forked = self.block.heap().check_not_forked().is_err();
        // A peer that stalled in a call that failed may yet write its partials here.
        if !is_forked && (self.team.check().is_err() || self.team.group.failure().is_some()) {
            self.block.quarantine();
        }
    }
}

/// A call of the hosts, with the header of the fused call that needs it: a rank that disagrees on
/// the shape, and so may not come, is found out. Ends once all have run `learn`.
pub fn meet_on_host<T>(
    mailbox: &mut Mailbox,
    (problem, algorithm): (&Problem<'_>, Algorithm),
    ours: Announcement,
    learn: impl FnOnce(&[Announcement]) -> Result<T>,
) -> Result<T> {
    mailbox.begin(&problem.signature(algorithm), Some(ours), problem.sharding.timeout);
    mailbox.meet_all()?;
    let me = mailbox.group.me();
    let of = |member| if member == me { ours } else { mailbox.announced(member) };
    let learned = learn(&(0..problem.size).map(of).collect::<Vec<_>>())?;
    mailbox.meet_all()?;
    mailbox.end();
    Ok(learned)
}

impl DeviceSession {
    /// The oldest workspace that is large enough. That is the same on all members, and stays so for
    /// a captured shape: copies name a peer's workspace by an address that no header checks.
    pub(super) fn workspace(
        &mut self,
        mailbox: &mut Mailbox,
        problem: &Problem<'_>,
        algorithm: Algorithm,
    ) -> Result<Arc<Workspace>> {
        let needed = problem.workspace_bytes(algorithm);
        let workspaces = &mut self.fused.workspaces;
        if let Some(workspace) = workspaces.iter().find(|workspace| workspace.bytes >= needed) {
            return Ok(workspace.clone());
        }
        // Shapes that creep upwards make it grow four times for each doubling.
        let bytes = needed.max(LEAST_BYTES);
        let bytes = bytes.next_multiple_of(bytes.next_power_of_two() / 8);
        let (team, timeout) = (self.team.clone(), problem.sharding.timeout);
        let block = team.lanes().allocate(BOARD_BYTES + bytes, BOARD_BYTES)?;
        let is_captured = workspaces.last().is_some_and(|last| last.is_captured.load(Relaxed));
        let ours = [block.offset() as u64, is_captured.into()];
        let (data, any_captured) = meet_on_host(mailbox, (problem, algorithm), ours, |all| {
            let map = |(member, &[offset, _]): (usize, &Announcement)| {
                let rank = team.group.rank_of(member);
                team.lanes().address(rank, offset as usize + BOARD_BYTES, bytes, timeout)
            };
            let data = all.iter().enumerate().map(map).collect::<Result<Vec<_>>>()?;
            Ok((data, all.iter().any(|&[_, is_captured]| is_captured != 0)))
        })?;
        team.lanes().note_mapped(team.group.peers().map(|peer| team.group.rank_of(peer)), &block);
        let retired = workspaces.pop_if(|_| !any_captured);
        let workspace = Arc::new(Workspace { team, block, bytes, data, is_captured: false.into() });
        workspaces.push(workspace.clone());
        if let Some(retired) = retired {
            self.keep(Box::new(retired));
        }
        Ok(workspace)
    }
}
