//! The layouts of `include/symheap/queue.h` and `nic.h`, which describe their fields.
#![allow(missing_docs)]

use bytemuck::{Pod, Zeroable};

use crate::MOST_MEMBERS;

/// The bytes of a slot in the ring, and of an entry among the completions.
pub const WORK_BYTES: usize = 64;
pub const COMPLETION_BYTES: usize = 64;

pub const BATCH: usize = 32;
pub const LEAST_DEPTH: usize = 2 * BATCH;
/// The NIC counts in 16 bits, and a full queue must differ from an empty one.
pub const MOST_DEPTH: usize = 1 << 15;

pub const PAYLOAD_PER_SLOT: usize = 1024;

/// That of a batch at the ring's end runs on past it.
pub const fn payload_bytes(depth: usize) -> usize {
    (depth + BATCH) * PAYLOAD_PER_SLOT
}

/// Where kernels find the parts of a queue pair.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Site {
    /// `depth` slots.
    pub ring: usize,
    /// `depth` entries, all bytes 0xff, of a completion queue that the NIC overruns freely.
    pub completions: usize,
    /// The send word of the doorbell record, which is 0.
    pub record: usize,
    /// The doorbell register, or 0 if the host rings.
    pub bell: usize,
    /// [`payload_bytes`] in the GPU's memory, aligned to 256, which the NIC reads and writes by
    /// this address and `payload_key`.
    pub payload: usize,
    pub payload_key: u32,
    /// The queue pair's.
    pub number: u32,
    /// A power of two, from [`LEAST_DEPTH`] to [`MOST_DEPTH`].
    pub depth: u64,
}

/// Adjacent bytes of a GPU under one registration. NICs know them by their owner's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    /// The address after the registration's last byte.
    pub end: usize,
    pub local_key: u32,
    pub remote_key: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct Queue {
    pub site: Site,
    pub marks: usize,
    pub reserved: u64,
    pub progress: u64,
    pub demands: u64,
    pub turn: u64,
    pub met: u64,
    pub rung: u64,
    pub doorbells: u64,
    pub flushed: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct HeapKeys {
    pub start: usize,
    pub extents: usize,
    pub count: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NicState {
    pub queues: usize,
    pub channels: u32,
    pub is_unordered: u32,
    pub cursor: u32,
    pub unused: u32,
    pub heap: usize,
    pub scratch_keys: [u64; MOST_MEMBERS],
}
