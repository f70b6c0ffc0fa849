//! The layouts of `include/symheap/ring.h`, which describes their fields.
#![allow(missing_docs)]

use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

pub const SLOTS: usize = 1024;

/// `Request::transfer`.
pub const PUT: u8 = 1;
pub const GET: u8 = 2;

/// `Request::change`.
pub const SET: u8 = 1;

/// `Phase`.
pub const POSTED: u64 = 1;
pub const ANSWERED: u64 = 2;
pub const TAKEN: u64 = 3;
pub const PHASES: u64 = 4;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    pub member: u32,
    pub transfer: u8,
    pub change: u8,
    pub channel: u16,
    pub local: u64,
    pub remote: u64,
    pub bytes: u64,
    pub word: u64,
    pub value: u64,
    pub keys: u64,
}

#[repr(C, align(64))]
pub struct Slot {
    pub turn: AtomicU64,
    /// A [`Request`].
    pub request: [AtomicU64; size_of::<Request>() / size_of::<u64>()],
}
