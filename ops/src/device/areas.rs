//! How a team's scratch on a GPU is laid out. It is the same on every member.

use symheap_device::TeamState;

/// `Port` of `kernels/lane.h`.
const PORT: usize = 384;

/// `Ring` and `SLOTS` of `kernels/messages.cu`.
const RING: usize = 384;
pub const SLOTS: usize = 4;

/// `GRAIN` of `kernels/plan.h`.
pub const GRAIN: usize = 128;

/// The heap, and the allocations that can be registered with a team at once.
pub const REGIONS: usize = 1024;

/// Offsets within the scratch, which starts with a [`TeamState`].
#[derive(Clone, Copy, Debug)]
pub struct DeviceAreas {
    /// The most blocks of a collective.
    pub lanes: usize,
    /// A port for each lane and member.
    pub(crate) ports: usize,
    /// A ring of messages for each lane and member.
    pub(crate) rings: usize,
    /// The table that `TeamState::regions` points to.
    pub(crate) regions: usize,
    /// The bytes at the start that must be zero before use.
    pub cleared: usize,
    /// For each lane: two inboxes a member, three staging areas and a temporary.
    pub(crate) lane_areas: usize,
    pub(crate) lane_bytes: usize,
    pub(crate) inbox_bytes: usize,
    pub(crate) stage_bytes: usize,
    /// The slots of the rings.
    pub(crate) slots: usize,
    pub(crate) slot_bytes: usize,
    /// The bytes of the whole.
    pub total: usize,
}

impl DeviceAreas {
    /// The layout for `size` members, whose collectives take up to `lanes` blocks.
    pub fn new(size: usize, lanes: usize) -> Self {
        let inbox_bytes = share(64 << 10, size).clamp(1 << 10, 16 << 10);
        let stage_bytes = size * share(256 << 10, size).max(4 << 10);
        let slot_bytes = share(128 << 10, size).clamp(2 << 10, 32 << 10);
        let lane_bytes = 2 * size * inbox_bytes + 4 * stage_bytes;
        let mut end = size_of::<TeamState>().next_multiple_of(GRAIN);
        let mut take = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(GRAIN);
            start
        };
        Self {
            lanes,
            ports: take(lanes * size * PORT),
            rings: take(lanes * size * RING),
            regions: take(REGIONS * size * size_of::<usize>()),
            cleared: take(0),
            lane_areas: take(lanes * lane_bytes),
            lane_bytes,
            inbox_bytes,
            stage_bytes,
            slots: take(lanes * size * SLOTS * slot_bytes),
            slot_bytes,
            total: take(0),
        }
    }
}

/// One of `parts` equal parts of `bytes`, in whole grains.
pub fn share(bytes: usize, parts: usize) -> usize {
    bytes / parts / GRAIN * GRAIN
}
