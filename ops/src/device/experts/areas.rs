//! How the memory of some experts is laid out on a GPU. It is the same on every member.

use symheap_core::{Error, Result};
use symheap_device::MOST_MEMBERS;

use super::kernels::MOST_EXPERTS;
use super::parameters::{BOARD_BYTES, ENTRY_BYTES, Job, ORIGIN_BYTES, SUMMARY_BYTES, type_code};
use crate::device::DeviceTeam;
use crate::experts::Shape;

/// Kernels access rows by vectors, and rows start on a cache line.
const VECTOR: usize = 16;
const LINE: usize = 128;

/// The sizes of a member's *mailrooms*, which peers write, and of the tables that it keeps to itself.
#[derive(Clone, Copy)]
pub struct ExpertAreas {
    /// The bytes of the mailroom that near members write.
    pub near: usize,
    /// Those of the one in far memory, if any member is far.
    pub far: Option<usize>,
    pub(super) tables: usize,
    /// With offsets in the tables in place of their addresses.
    pub(super) job: Job,
}

impl ExpertAreas {
    /// The bytes at the start of a mailroom that must be zero: two flags for each member.
    pub const CLEARED: usize = 2 * MOST_MEMBERS * size_of::<u64>();

    /// Fails, on every member, for more experts than the kernels can count.
    pub fn new(team: &DeviceTeam, shape: &Shape) -> Result<Self> {
        let Shape { size, experts, top_k, hidden, max_tokens, .. } = *shape;
        if experts > MOST_EXPERTS {
            let reason = format!("there are {experts}; use at most {MOST_EXPERTS} on GPUs");
            return Err(Error::argument(team.group.lanes().rank(), "a layout of experts", reason));
        }
        // Slots are counted in 31 bits and a row's bytes in fewer, so nothing overflows.
        let most_local = experts.div_ceil(size);
        let row_bytes = hidden * shape.row_dtype().size();
        let scales_at = row_bytes.next_multiple_of(VECTOR);
        let entries_at = scales_at + (shape.scales() * size_of::<f32>()).next_multiple_of(VECTOR);
        let record_bytes = (entries_at + top_k * ENTRY_BYTES).next_multiple_of(LINE);
        let records_at = (SUMMARY_BYTES + most_local * size_of::<u32>()).next_multiple_of(LINE);
        let message_bytes = records_at + max_tokens * record_bytes;

        let result_bytes = hidden * shape.dtype.size();
        let result_pitch = result_bytes.next_multiple_of(LINE);
        let most_results = max_tokens * top_k.min(most_local);
        let inbox_bytes = (size * message_bytes).max(max_tokens * top_k * result_pitch);
        let outbox_bytes = message_bytes.max(most_results * result_pitch);
        let near = Self::CLEARED + 2 * inbox_bytes;
        // A kernel can ask a NIC whether it is done with an outbox, but not the ring.
        let outbox_sides = if team.nic().is_some() { 0 } else { size * outbox_bytes };

        let owed = BOARD_BYTES + max_tokens * top_k * ORIGIN_BYTES;
        let starts = owed + size * most_results * size_of::<u32>();
        let job = Job {
            board: 0,
            origins: BOARD_BYTES,
            owed,
            starts,
            far: 0,
            inboxes_at: Self::CLEARED,
            inbox_bytes,
            outboxes_at: near,
            outbox_bytes,
            outbox_sides,
            message_bytes,
            records_at: records_at as u32,
            record_bytes: record_bytes as u32,
            scales_at: scales_at as u32,
            entries_at: entries_at as u32,
            row_bytes: row_bytes as u32,
            result_bytes: result_bytes as u32,
            result_pitch: result_pitch as u32,
            most_results: most_results as u32,
            experts: experts as u32,
            each: (experts / size) as u32,
            spare: (experts % size) as u32,
            top_k: top_k as u32,
            hidden: hidden as u32,
            scales: shape.scales() as u32,
            max_tokens: max_tokens as u32,
            align: shape.align as u32,
            padded_rows: shape.room(0) as u32,
            dtype: type_code(shape.dtype),
            row_dtype: type_code(shape.row_dtype()),
            kind: 0,
        };
        let far = team.spread.has_links().then_some(near + outbox_sides + size * outbox_bytes);
        Ok(Self { near, far, tables: starts + most_local * size * size_of::<u32>(), job })
    }
}
