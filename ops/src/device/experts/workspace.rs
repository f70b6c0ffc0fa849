//! What some experts have on a GPU, and for how long.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytemuck::Zeroable;
use symheap_core::{Remote, Result, Span};
use symheap_heap::Block;
use symheap_lanes::Lease;

use super::ExpertAreas;
use super::kernels::Kernels;
use super::parameters::{BOARD_BYTES, Job, Route};
use crate::device::DeviceTeam;
use crate::experts::Shape;

/// The members' mailrooms, laid out by the same [`ExpertAreas`].
pub struct Mailrooms<'a> {
    /// The offset of each in its owner's GPU heap.
    pub near: &'a [usize],
    /// If any member is far: our block of far memory, and the offset of each member's.
    pub far: Option<(&'a Block, &'a [usize])>,
    /// If kernels drive the NIC: each member's [card](DeviceExperts::nic_card).
    pub nic_cards: &'a [[u64; 3]],
}

/// One rank's part of some experts. Its memory is let go of by the team's next call on the GPU
/// after it has been dropped and its calls have run, or with the team if a graph has captured one.
pub struct DeviceExperts(pub(super) Arc<Workspace>);

pub(super) struct Workspace {
    team: Arc<DeviceTeam>,
    pub shape: Shape,
    pub job: Job,
    pub kernels: Kernels,
    _tables: Block,
    /// Peers may write a mailroom at any time, since a send half waits for nobody.
    leases: OnceLock<(Lease, Option<Lease>)>,
    /// Whether the last call was a send half alone.
    pub is_open: AtomicBool,
    is_captured: AtomicBool,
}

impl DeviceExperts {
    /// What the members' NICs know our mailroom in far memory by. `None` unless kernels drive them.
    pub fn nic_card(team: &DeviceTeam, far: &Block) -> Option<Result<[u64; 3]>> {
        let keys = team.nic()?.driven.keys_of_block(far);
        Some(keys.map(|keys| [keys.at(0).address as u64, keys.at(0).key.into(), keys.towards(0)]))
    }

    /// Loads the kernels, and finds the way to each member.
    ///
    /// # Safety
    /// Each mailroom has the size that `areas` gives it and is cleared, and the result is
    /// [sealed](Self::seal) with their leases before any member uses it.
    pub unsafe fn new(
        team: &Arc<DeviceTeam>,
        (shape, areas): (&Shape, &ExpertAreas),
        mailrooms: &Mailrooms<'_>,
        timeout: Duration,
    ) -> Result<Self> {
        let (accelerator, me) = (team.accelerator(), team.group.me());
        let far = mailrooms.far.zip(areas.far);
        let route = |member| {
            let (rank, mut route) = (team.group.rank_of(member), Route::zeroed());
            if !team.is_far(member) {
                let offset = mailrooms.near[member];
                route.address = team.lanes().address(rank, offset, areas.near, timeout)?;
            }
            if let Some(&[address, remote_key, _]) = mailrooms.nic_cards.get(member) {
                (route.key, route.nic_keys) = (address, mailrooms.nic_cards[me][2] | remote_key);
            } else if let Some(((block, offsets), bytes)) = far {
                accelerator.reach_far(rank, offsets[member], bytes, timeout)?;
                let kind = block.heap().driver().memory_kind();
                route.key = Remote::in_heap(kind, offsets[member]).pack();
            }
            Ok(route)
        };
        let routes = (0..shape.size).map(route).collect::<Result<Vec<_>>>()?;
        let tables = team.lanes().allocate(areas.tables, BOARD_BYTES)?;
        tables.write(0, &routes)?;
        let mut job = areas.job;
        for offset in [&mut job.board, &mut job.origins, &mut job.owed, &mut job.starts] {
            *offset += tables.address();
        }
        if let Some(((block, _), bytes)) = far {
            let span = Span { address: block.address(), bytes };
            // SAFETY: the span is our block of far memory.
            job.far = unsafe { accelerator.far_address(span) }.map_err(team.blame())?;
        }
        Ok(Self(Arc::new(Workspace {
            team: team.clone(),
            shape: *shape,
            job,
            kernels: Kernels::load(team)?,
            _tables: tables,
            leases: OnceLock::new(),
            is_open: false.into(),
            is_captured: false.into(),
        })))
    }

    /// Takes the leases of the mailrooms, once all members have made their part.
    pub fn seal(&self, lease: Lease, far_lease: Option<Lease>) {
        self.0.leases.get_or_init(|| (lease, far_lease));
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let Some((_, Some(far_lease))) = self.leases.take() else { return };
        let team = &self.team;
        if team.lanes().heap().check_not_forked().is_err() {
            return;
        }
        // A member that has not waited for our last put could reuse the place where it will land.
        if *self.is_open.get_mut() || team.check().is_err() || team.group.failure().is_some() {
            far_lease.forfeit();
        }
    }
}

/// The workspaces that a team's calls have used.
#[derive(Default)]
pub(in crate::device) struct InUse(Vec<Arc<Workspace>>);

impl InUse {
    pub(super) fn note(&mut self, workspace: &Arc<Workspace>, is_capturing: bool) {
        workspace.is_captured.fetch_or(is_capturing, Relaxed);
        if !self.0.iter().any(|it| Arc::ptr_eq(it, workspace)) {
            self.0.push(workspace.clone());
        }
    }

    /// Moves those that only calls in flight may still use to what is `kept` for these.
    #[inline]
    pub fn pass_dropped(&mut self, kept: &mut Vec<Box<dyn Send>>) {
        let is_dropped =
            |it: &mut Arc<Workspace>| Arc::strong_count(it) == 1 && !it.is_captured.load(Relaxed);
        kept.extend(self.0.extract_if(.., is_dropped).map(|it| Box::new(it) as Box<dyn Send>));
    }
}
