//! What a team has on its members' GPUs.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Duration;

use bytemuck::Zeroable;
use symheap_core::{Driver, Error, Fault, Rank, Result, Span};
use symheap_device::{Status, TeamState};
use symheap_gpu::{Event, Gpu, Kernel, Module, OwnedStream, Pinned, Stream};
use symheap_lanes::{DeviceLanes, Lease};

use super::regions::Regions;
use super::window::Carrier;
use super::{DeviceAreas, Far, FarMemory, Program};
use crate::group::Group;
use crate::plan::Spread;

/// A rank's GPU, as its teams use it.
pub struct Accelerator {
    /// The driver.
    pub gpu: Arc<Gpu>,
    /// Before the heaps, of which it maps parts.
    pub far: FarMemory,
    /// The heaps.
    pub lanes: DeviceLanes,
    /// How many ranks of the world use this GPU.
    pub ranks_on_gpu: usize,
}

/// A team's scratch on the GPUs, and what its kernels and its host tell each other.
pub struct DeviceTeam {
    pub(crate) group: Arc<Group>,
    accelerator: Arc<Accelerator>,
    pub(crate) areas: DeviceAreas,
    /// Which members' GPUs map each other.
    pub(crate) spread: Spread,
    /// `None` if all do.
    pub(super) far: Option<Far>,
    /// The address of each member's scratch, or 0 if it is far.
    scratch: Vec<usize>,
    status: Pinned,
    /// For the calls that wait.
    stream: OwnedStream,
    /// Happens when the calls so far have run.
    pub(super) last_call: Arc<Event>,
    /// The ticket of the last call that was queued outside a graph.
    pub(super) queued_ticket: AtomicU64,
    pub(super) scratch_quarantine: Once,
    /// The outputs that peers may be writing, each with its call's ticket.
    pub(super) lent: Mutex<VecDeque<(u64, Span)>>,
    pub(super) regions: Regions,
    /// Set by the first window.
    pub(super) carrier: OnceLock<Arc<Carrier>>,
    lease: OnceLock<Lease>,
}

impl DeviceTeam {
    /// Prepares this rank's part. Until it is [sealed](Self::seal), no member may use it.
    ///
    /// # Safety
    /// `offsets` are those of the members' scratch, each laid out by `areas` and cleared. Ours stays
    /// allocated for as long as this is used.
    pub unsafe fn new(
        group: Arc<Group>,
        accelerator: Arc<Accelerator>,
        (areas, offsets): (DeviceAreas, &[usize]),
        (spread, far): (Spread, Option<Far>),
        timeout: Duration,
    ) -> Result<Self> {
        let Accelerator { gpu, lanes, .. } = &*accelerator;
        let blame = |fault: Fault| fault.on(group.lanes().rank());
        let address = |(member, &offset)| match spread.is_far(group.me(), member) {
            true => Ok(0),
            false => lanes.address(group.rank_of(member), offset, areas.total, timeout),
        };
        let scratch = offsets.iter().enumerate().map(address).collect::<Result<Vec<_>>>()?;
        let heaps: Vec<usize> =
            scratch.iter().zip(offsets).map(|(at, &offset)| at.saturating_sub(offset)).collect();
        let (own, status) = (scratch[group.me()], gpu.pinned(size_of::<Status>()).map_err(blame)?);
        let mut state = TeamState {
            me: group.me() as u32,
            size: group.size() as u32,
            status: status.device(),
            regions: own + areas.regions,
            ..TeamState::zeroed()
        };
        state.scratch[..scratch.len()].copy_from_slice(&scratch);
        far.iter().for_each(|far| far.describe(&mut state));
        // SAFETY: our scratch starts with the state, and has the table; nobody uses it yet.
        unsafe {
            gpu.copy(&raw const state as usize, own, size_of::<TeamState>()).map_err(blame)?;
            gpu.copy(heaps.as_ptr() as usize, state.regions, size_of_val(&heaps[..]))
                .map_err(blame)?;
        }
        let (stream, event) = (gpu.stream().map_err(blame)?, gpu.event().map_err(blame)?);
        let (lent, regions, carrier, lease) = Default::default();
        let last_call = Arc::new(event);
        Ok(Self {
            group,
            accelerator,
            areas,
            spread,
            far,
            scratch,
            status,
            stream,
            last_call,
            queued_ticket: AtomicU64::new(0),
            scratch_quarantine: Once::new(),
            lent,
            regions,
            carrier,
            lease,
        })
    }

    /// Takes the leases of the scratch, once all members have made their part.
    pub fn seal(&self, lease: Lease, far_lease: Option<Lease>) {
        self.lease.get_or_init(|| lease);
        if let Some((far, lease)) = self.far.as_ref().zip(far_lease) {
            far.lease.get_or_init(|| lease);
        }
    }

    /// What all teams of this rank share.
    pub fn accelerator(&self) -> &Arc<Accelerator> {
        &self.accelerator
    }

    /// The world's ranks of the other members that map this rank's GPU.
    pub fn near_ranks(&self) -> impl Iterator<Item = Rank> {
        self.group.peers().filter(|&peer| !self.is_far(peer)).map(|peer| self.group.rank_of(peer))
    }

    /// This rank's GPU.
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.accelerator.gpu
    }

    /// The GPU heaps.
    pub fn lanes(&self) -> &DeviceLanes {
        &self.accelerator.lanes
    }

    /// How many ranks of the world use this rank's GPU.
    pub fn ranks_on_gpu(&self) -> usize {
        self.accelerator.ranks_on_gpu
    }

    /// The most blocks that a collective can take.
    pub fn most_blocks(&self) -> usize {
        self.areas.lanes
    }

    /// The device address of this rank's [`TeamState`].
    pub fn state(&self) -> usize {
        self.scratch[self.group.me()]
    }

    /// The stream of the calls that wait.
    pub fn stream(&self) -> Stream {
        self.stream.handle()
    }

    /// `timeout` on the kernels' clock, low enough to be doubled.
    pub fn ticks(&self, timeout: Duration) -> u64 {
        let ticks = timeout.as_secs_f64() * self.gpu().device().ticks_per_second as f64;
        (ticks.round() as u64).min(u64::MAX / 4)
    }

    /// Compiles and loads `program`, unless that has been done. It is too slow for every call.
    pub fn module(&self, program: &Program) -> Result<Arc<Module>> {
        let variant = self.nic().map(|_| program.for_nic());
        let Program { name, source } = variant.as_ref().unwrap_or(program);
        self.gpu().module(name, source).map_err(self.blame())
    }

    /// A kernel of that [module](Self::module).
    pub fn kernel(&self, program: &Program, name: &str) -> Result<Kernel> {
        self.module(program)?.kernel(name).map_err(self.blame())
    }

    /// What tells the near members' kernels where `bytes` at `address` are, if they all reach them.
    #[inline]
    pub fn announce(&self, address: usize, bytes: usize) -> Option<u64> {
        let Some(offset) = self.lanes().heap().offset_of(address) else {
            return self.regions.announce(address, bytes);
        };
        let is_reached = |rank| self.lanes().is_mapped_by(rank, offset + bytes);
        self.near_ranks().all(is_reached).then_some(offset as u64)
    }

    /// Makes a fault this rank's error.
    pub fn blame(&self) -> impl Fn(Fault) -> Error + Copy + use<> {
        let rank = self.group.lanes().rank();
        move |fault| fault.on(rank)
    }

    pub(super) fn status(&self) -> &Status {
        // SAFETY: the pinned memory is as long and as aligned as a status, which is all atomics.
        unsafe { &*(self.status.host() as *const Status) }
    }
}
