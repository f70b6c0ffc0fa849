//! What a team needs for its *far* members, whose GPUs its kernels cannot map.
//!
//! Kernels write what is meant for those to *far memory*, which a link reaches, and ask for it to be
//! sent through a ring. The proxy's thread posts their requests.

mod accesses;
mod areas;
mod landing;
mod memory;
mod proxy;
mod ring;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::thread::Thread;

use symheap_core::{Error, Fault, Remote, Span, lock};
use symheap_lanes::Lease;

use super::{Accelerator, DeviceTeam, Watchdog};

use accesses::Accesses;
pub use areas::FarAreas;
pub use memory::FarMemory;
pub(super) use proxy::Proxy;
use ring::Ring;

/// A team's scratch in far memory, and its ring.
pub struct Far {
    pub(super) areas: FarAreas,
    /// Where kernels find our scratch.
    pub(super) address: usize,
    /// Of each member's scratch.
    pub(super) keys: Vec<Remote>,
    /// Where kernels find the ring.
    pub(super) slots: usize,
    ring: Mutex<Ring>,
    /// Where they find the ring of one-sided operations.
    pub(super) access_ring: usize,
    accesses: Mutex<Accesses>,
    /// Whether a kernel that uses it has been queued since the proxy last looked.
    is_expecting: AtomicBool,
    /// Those of dropped windows, each with the mark up to which accesses must land first.
    leases: Mutex<Vec<(u64, Lease)>>,
    proxy: Thread,
    pub(super) lease: OnceLock<Lease>,
}

impl Far {
    /// # Safety
    /// `offsets` are those of the members' scratch in far memory, each laid out by `areas` and
    /// cleared. Ours, number `me`, stays allocated for as long as this is used.
    pub unsafe fn new(
        (accelerator, watchdog): (&Accelerator, &Watchdog),
        (areas, offsets): (FarAreas, &[usize]),
        me: usize,
    ) -> Result<Self, Fault> {
        let heap = accelerator.far_heap();
        let own = Span { address: heap.base() + offsets[me], bytes: areas.total };
        let key = |&offset| Remote::in_heap(heap.driver().memory_kind(), offset);
        let ring = Ring::new(&accelerator.gpu)?;
        let payloads = (own.address + areas.payloads, heap.driver().memory_kind());
        let accesses = Accesses::new(&accelerator.gpu, payloads)?;
        Ok(Self {
            areas,
            // SAFETY: passed on to the caller.
            address: unsafe { accelerator.far_address(own) }?,
            keys: offsets.iter().map(key).collect(),
            slots: ring.slots(),
            ring: Mutex::new(ring),
            access_ring: accesses.address(),
            accesses: Mutex::new(accesses),
            is_expecting: AtomicBool::new(false),
            leases: Mutex::default(),
            proxy: watchdog.proxy().start()?,
            lease: OnceLock::new(),
        })
    }
}

impl DeviceTeam {
    /// Whether only a link reaches `member`'s GPU.
    #[inline]
    pub fn is_far(&self, member: usize) -> bool {
        self.spread.is_far(self.group.me(), member)
    }

    /// Posts the requests that kernels have left, and says whether there were any. It never calls
    /// the driver.
    pub(super) fn forward(&self) -> bool {
        let Some(far) = &self.far else { return false };
        let has_requests = lock(&far.ring).forward(self);
        self.forward_accesses() | far.is_expecting.swap(false, Relaxed) | has_requests
    }

    /// Says that a kernel which may need the proxy has been queued.
    #[inline]
    pub(super) fn wake_proxy(&self) {
        self.far.iter().for_each(|far| far.proxy.unpark());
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
        if self.far.as_ref().is_some_and(|far| is_ours && lock(&far.ring).awaits_answers(self)) {
            self.quarantine_far();
        }
    }
}

#[cold]
fn garbled(team: &DeviceTeam) -> Error {
    let cause = "it is garbled; look for a kernel that writes out of bounds";
    team.blame()(Fault::new("pass on a kernel's request", cause))
}
