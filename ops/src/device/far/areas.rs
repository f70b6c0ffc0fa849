//! How a team's scratch in far memory is laid out. It is the same on every member.

use symheap_device::far::PAYLOADS;
use symheap_device::{FarState, History};

use crate::device::DeviceAreas;
use crate::device::areas::{GRAIN, SLOTS, share};

/// `FarPort` of `kernels/lane.h`.
const PORT: usize = 512;

/// `FarRing` of `kernels/messages.cu`.
const RING: usize = 384;

/// `BOXES` of `kernels/plan.h`.
const BOXES: usize = 3;

/// Offsets within the scratch, which starts with a [`FarState`]. Whatever is sent is first written
/// to a twin of the place where it will land. It has been read there by the time that the place may
/// be written again, so no kernel has to ask whether a put is complete.
#[derive(Clone, Copy, Debug)]
pub struct FarAreas {
    /// A copy of each member's history.
    pub(crate) probes: usize,
    /// A port for each lane and member.
    pub(crate) ports: usize,
    /// A ring of messages for each lane and member.
    pub(crate) rings: usize,

    /// For each lane and member: two inboxes and a piece of output, and then their twins.
    pub(crate) boxes: usize,
    pub(crate) box_bytes: usize,
    /// For each lane and member: the slots of a ring, and then their twins.
    pub(crate) slots: usize,
    /// Those of kernels' one-sided operations.
    pub(crate) payloads: usize,
    /// The bytes of the whole.
    pub total: usize,
}

impl FarAreas {
    /// More blocks than this cannot fill a link any better, and each costs pinned memory.
    pub const MOST_LANES: usize = 16;

    /// The layout that goes with `near`, for `size` members. A NIC's queues have payloads of their own.
    pub fn new(size: usize, near: &DeviceAreas, has_nic: bool) -> Self {
        let (pairs, box_bytes) = (near.lanes * size, share(near.stage_bytes, size));
        let mut end = size_of::<FarState>().next_multiple_of(GRAIN);
        let mut take = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(GRAIN);
            start
        };
        Self {
            probes: take(size * size_of::<History>()),
            ports: take(pairs * PORT),
            rings: take(pairs * RING),

            boxes: take(pairs * 2 * BOXES * box_bytes),
            box_bytes,
            slots: take(pairs * 2 * SLOTS * near.slot_bytes),
            payloads: take(if has_nic { 0 } else { PAYLOADS }),
            total: take(0),
        }
    }
}
