//! What a team needs for its *far* members, whose GPUs its kernels cannot map.
//!
//! Kernels write what is meant for those to *far memory*, which a link reaches. They hand it to the
//! NIC themselves, or ask through a ring, and then the proxy's thread posts their requests.

mod accesses;
mod areas;
mod landing;
mod memory;
mod proxy;
mod ring;
mod rings;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Thread;

use symheap_core::{Error, Fault, Remote, Span, lock};
use symheap_device::TeamState;
use symheap_lanes::Lease;

use super::nic::TeamNic;
use super::{Accelerator, DeviceTeam, Watchdog};

pub use areas::FarAreas;
pub use memory::FarMemory;
pub(super) use proxy::Proxy;
use rings::Rings;

/// A team's scratch in far memory, and its kernels' way to the link.
pub struct Far {
    pub(super) areas: FarAreas,
    /// Where kernels find our scratch.
    pub(super) address: usize,
    /// Of each member's scratch.
    keys: Vec<Remote>,
    way: Way,
    /// Whether a kernel that makes one-sided operations has been queued since the proxy last looked.
    is_expecting: AtomicBool,
    /// `None` if the kernels need no thread.
    proxy: Option<Thread>,
    pub(super) lease: OnceLock<Lease>,
}

enum Way {
    Rings(Box<Rings>),
    Nic(TeamNic),
}

impl Far {
    /// # Safety
    /// `offsets` are those of the members' scratch in far memory, each laid out by `areas` and
    /// cleared. Ours, number `me`, stays allocated for as long as this is used.
    pub unsafe fn new(
        (accelerator, watchdog): (&Accelerator, &Watchdog),
        (areas, offsets): (FarAreas, &[usize]),
        (me, nic): (usize, Option<TeamNic>),
    ) -> Result<Self, Fault> {
        let heap = accelerator.far_heap();
        let own = Span { address: heap.base() + offsets[me], bytes: areas.total };
        let key = |&offset| Remote::in_heap(heap.driver().memory_kind(), offset);
        let needs_proxy = nic.as_ref().is_none_or(TeamNic::needs_ringer);
        let payloads = (own.address + areas.payloads, heap.driver().memory_kind());
        Ok(Self {
            areas,
            // SAFETY: passed on to the caller.
            address: unsafe { accelerator.far_address(own) }?,
            keys: offsets.iter().map(key).collect(),
            way: match nic {
                Some(nic) => Way::Nic(nic),
                None => Way::Rings(Rings::new(&accelerator.gpu, payloads)?.into()),
            },
            is_expecting: AtomicBool::new(false),
            proxy: needs_proxy.then(|| watchdog.proxy().start()).transpose()?,
            lease: OnceLock::new(),
        })
    }

    /// Fills in what kernels need of it.
    pub(super) fn describe(&self, state: &mut TeamState) {
        state.far = self.address;
        (state.probes_at, state.far_ports_at) = (self.areas.probes, self.areas.ports);
        match &self.way {
            Way::Rings(rings) => {
                state.ring = lock(&rings.calls).slots();
                state.accesses = lock(&rings.accesses).address();
                state.payloads = self.address + self.areas.payloads;
                state.far_keys.iter_mut().zip(&self.keys).for_each(|(it, key)| *it = key.pack());
            }
            Way::Nic(nic) => {
                state.nic = nic.state();
                state.far_keys[..nic.scratch.len()].copy_from_slice(&nic.scratch);
            }
        }
    }
}

impl DeviceTeam {
    /// Whether only a link reaches `member`'s GPU.
    #[inline]
    pub fn is_far(&self, member: usize) -> bool {
        self.spread.is_far(self.group.me(), member)
    }

    /// The team's queue pairs, if its kernels drive the NIC.
    #[inline]
    pub fn nic(&self) -> Option<&TeamNic> {
        match &self.far.as_ref()?.way {
            Way::Nic(nic) => Some(nic),
            Way::Rings(_) => None,
        }
    }

    fn rings(&self) -> Option<&Rings> {
        match &self.far.as_ref()?.way {
            Way::Rings(rings) => Some(rings),
            Way::Nic(_) => None,
        }
    }

    fn proxy(&self) -> Option<&Thread> {
        self.far.as_ref()?.proxy.as_ref()
    }

    /// Passes on the requests that kernels have left, and says whether there were any. It never
    /// calls the driver.
    pub(super) fn forward(&self) -> bool {
        let Some(far) = &self.far else { return false };
        let has_requests = match &far.way {
            Way::Rings(rings) => lock(&rings.calls).forward(self),
            Way::Nic(nic) => nic.ring(),
        };
        self.forward_accesses() | far.is_expecting.swap(false, Relaxed) | has_requests
    }

    /// Says that a kernel which may need the proxy has been queued.
    #[inline]
    pub(super) fn wake_proxy(&self) {
        self.proxy().inspect(|proxy| proxy.unpark());
    }

    /// Keeps our scratch in far memory from being reused.
    pub(super) fn quarantine_far(&self) {
        if let Some(Far { areas, keys, .. }) = &self.far {
            let heap = self.accelerator().far_heap();
            let address = heap.base() + keys[self.group.me()].offset;
            heap.quarantine(Span { address, bytes: areas.total });
        }
    }
}

impl Drop for DeviceTeam {
    fn drop(&mut self) {
        let is_ours = self.lanes().heap().check_not_forked().is_ok();
        if is_ours {
            self.give_up_accesses();
        }
        // An answer may come after its sender has let go of our scratch.
        if self.rings().is_some_and(|rings| is_ours && lock(&rings.calls).awaits_answers(self)) {
            self.quarantine_far();
        }
    }
}

#[cold]
fn garbled(team: &DeviceTeam) -> Error {
    let cause = "it is garbled; look for a kernel that writes out of bounds";
    team.blame()(Fault::new("pass on a kernel's request", cause))
}
