//! The structs of `kernels/experts/job.h`, which describes their fields.

use bytemuck::{Pod, Zeroable};
use symheap_core::DType;
use symheap_device::MOST_MEMBERS;

/// Routes, two summaries for each member, and some words.
pub const BOARD_BYTES: usize = MOST_MEMBERS * (size_of::<Route>() + 2 * SUMMARY_BYTES) + 48;
pub const SUMMARY_BYTES: usize = 16;
pub const ENTRY_BYTES: usize = 16;
pub const ORIGIN_BYTES: usize = 8;

/// `Type`.
pub fn type_code(dtype: DType) -> u32 {
    match dtype {
        DType::F16 => 1,
        DType::Bf16 => 2,
        DType::F8E4M3 => 3,
        DType::F8E5M2 => 4,
        _ => 0,
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Route {
    pub address: usize,
    pub key: u64,
    pub nic_keys: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Job {
    pub board: usize,
    pub origins: usize,
    pub owed: usize,
    pub starts: usize,
    pub far: usize,
    pub inboxes_at: usize,
    pub inbox_bytes: usize,
    pub outboxes_at: usize,
    pub outbox_bytes: usize,
    pub outbox_sides: usize,
    pub message_bytes: usize,
    pub records_at: u32,
    pub record_bytes: u32,
    pub scales_at: u32,
    pub entries_at: u32,
    pub row_bytes: u32,
    pub result_bytes: u32,
    pub result_pitch: u32,
    pub most_results: u32,
    pub experts: u32,
    pub each: u32,
    pub spare: u32,
    pub top_k: u32,
    pub hidden: u32,
    pub scales: u32,
    pub max_tokens: u32,
    pub align: u32,
    pub padded_rows: u32,
    pub dtype: u32,
    pub row_dtype: u32,
    pub kind: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tokens {
    pub values: usize,
    pub scales: usize,
    pub ids: usize,
    pub count: u32,
    pub has_long_ids: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Batches {
    pub rows: usize,
    pub scales: usize,
    pub counts: usize,
    pub sources: usize,
    pub capacity: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Results {
    pub rows: usize,
    pub capacity: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sums {
    pub weights: usize,
    pub output: usize,
    pub count: usize,
}
