//! Memory for the shards and partials of fused ops: on the device, where the near members have
//! mapped it, and in far memory. Peers and links touch either only during a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use symheap_core::{Remote, Result, Span};
use symheap_heap::Block;

use super::Problem;
use super::far::Order;
use super::parameters::{BOARD_BYTES, DEPOT_BYTES};
use crate::device::nic::TeamNic;
use crate::device::{DeviceSession, DeviceTeam, Keys};
use crate::mailbox::{Announcement, Mailbox};
use crate::plan::Algorithm;

/// Small shapes share the first workspace, and never make the ranks meet again.
const LEAST_BYTES: usize = 1 << 20;

pub struct Workspace {
    team: Arc<DeviceTeam>,
    block: Block,
    far_block: Option<Block>,
    /// Those after the board and the depot, and those in far memory.
    bytes: [usize; 2],
    /// Where each near member's are mapped here.
    pub data: Vec<usize>,
    pub order: Order,
    is_captured: AtomicBool,
}

/// The bytes that come before a workspace's data.
fn front(order: &Order) -> usize {
    BOARD_BYTES + if order.has_far() { DEPOT_BYTES } else { 0 }
}

impl Workspace {
    fn allocate(team: Arc<DeviceTeam>, bytes: [usize; 2]) -> Result<Self> {
        let order = Order::of(&team);
        let block = team.lanes().allocate(front(&order) + bytes[0], front(&order))?;
        let far_block = order.has_far().then(|| team.accelerator().allocate_far(bytes[1]));
        let (far_block, (data, is_captured)) = (far_block.transpose()?, Default::default());
        Ok(Self { team, block, far_block, bytes, data, order, is_captured })
    }

    /// What the members' NICs know our part of far memory by, if kernels drive them.
    fn nic_keys(&self) -> Result<Option<Keys>> {
        let keys = |(nic, block): (&TeamNic, _)| nic.driven.keys_of_block(block);
        self.team.nic().zip(self.far_block.as_ref()).map(keys).transpose()
    }

    /// Takes the offsets of each member's two blocks, and its `Routes::keys` and `nic_keys` if kernels
    /// drive the NIC.
    fn reach(
        &mut self,
        offsets: impl Iterator<Item = [usize; 2]> + Clone,
        nic_keys: &[[u64; 2]],
        timeout: Duration,
    ) -> Result<()> {
        let (team, front) = (&self.team, front(&self.order));
        let map = |(member, [offset, _]): (usize, [usize; 2])| {
            let (rank, bytes) = (team.group.rank_of(member), front + self.bytes[0]);
            let is_near = !team.is_far(member);
            is_near.then(|| team.lanes().address(rank, offset, bytes, timeout)).transpose()
        };
        let blocks = offsets.clone().enumerate().map(map).collect::<Result<Vec<_>>>()?;
        let from = |bytes| Vec::from_iter(blocks.iter().map(|it| it.map_or(0, |at| at + bytes)));
        self.data = from(front);
        let Some(block) = &self.far_block else { return Ok(()) };
        let kind = block.heap().driver().memory_kind();
        let keys = Vec::from_iter(offsets.map(|[_, offset]| Remote::in_heap(kind, offset)));
        for (member, key) in keys.iter().enumerate() {
            team.accelerator().reach_far(
                team.group.rank_of(member),
                key.offset,
                self.bytes[1],
                timeout,
            )?;
        }
        let span = Span { address: block.address(), bytes: self.bytes[1] };
        // SAFETY: the span is our block of far memory.
        let memory = unsafe { team.accelerator().far_address(span) }.map_err(team.blame())?;
        let mut routes = self.order.routes(memory, &keys, &from(BOARD_BYTES));
        for (member, &[address, keys]) in nic_keys.iter().enumerate() {
            (routes.keys[member], routes.nic_keys[member]) = (address, keys);
        }
        self.block.write(BOARD_BYTES, &[routes])
    }

    pub fn board(&self) -> usize {
        self.block.address()
    }

    pub fn depot(&self) -> usize {
        self.board() + BOARD_BYTES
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
        // A peer that stalled in a call that failed may yet write here, and a link read.
        if !is_forked && (self.team.check().is_err() || self.team.group.failure().is_some()) {
            self.far_block.iter().chain([&self.block]).for_each(Block::quarantine);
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
        let has_far = self.team.spread.has_links();
        let far_bytes = if has_far { problem.far_bytes() } else { 0 };
        let needed = [problem.workspace_bytes(algorithm, has_far), far_bytes];
        let workspaces = &mut self.fused.workspaces;
        let suffices = |it: &&Arc<Workspace>| it.bytes[0] >= needed[0] && it.bytes[1] >= needed[1];
        if let Some(workspace) = workspaces.iter().find(suffices) {
            return Ok(workspace.clone());
        }
        let last = workspaces.last();
        let bytes = [0, 1].map(|part| {
            let bytes = needed[part].max(last.map_or(LEAST_BYTES, |last| last.bytes[part]));
            // Shapes that creep upwards make it grow four times for each doubling.
            bytes.next_multiple_of(bytes.next_power_of_two() / 8)
        });
        let is_captured = last.is_some_and(|last| last.is_captured.load(Relaxed));
        let mut workspace = Workspace::allocate(self.team.clone(), bytes)?;
        let mut nic_keys = Vec::new();
        if let Some(own) = workspace.nic_keys()? {
            let towards = |&[address, key]: &Announcement| [address, own.towards(key as u32)];
            let ours = [own.at(0).address as u64, own.at(0).key.into()];
            let learn = |all: &[Announcement]| Ok(all.iter().map(towards).collect());
            nic_keys = meet_on_host(mailbox, (problem, algorithm), ours, learn)?;
        }
        let far_offset = workspace.far_block.as_ref().map_or(0, Block::offset);
        let ours = [workspace.block.offset() << 1 | usize::from(is_captured), far_offset];
        let learn = |all: &[Announcement]| {
            let offsets = all.iter().map(|&[near, far]| [near as usize >> 1, far as usize]);
            workspace.reach(offsets, &nic_keys, problem.sharding.timeout)?;
            Ok(all.iter().any(|&[near, _]| near & 1 != 0))
        };
        let ours = ours.map(|word| word as u64);
        let any_captured = meet_on_host(mailbox, (problem, algorithm), ours, learn)?;
        self.team.lanes().note_mapped(self.team.near_ranks(), &workspace.block);
        let retired = workspaces.pop_if(|_| !any_captured);
        let workspace = Arc::new(workspace);
        workspaces.push(workspace.clone());
        if let Some(retired) = retired {
            self.keep(Box::new(retired));
        }
        Ok(workspace)
    }
}
