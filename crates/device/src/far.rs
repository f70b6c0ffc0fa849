//! The layouts of `include/symheap/far.h`, which describes their fields.
#![allow(missing_docs)]

use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use crate::ring::SLOTS;

pub const SLOT_BYTES: usize = 2048;
pub const MOST_PAYLOAD: usize = 64 * SLOT_BYTES;

/// The bytes of all payloads. That of an access at the ring's end runs on past it.
pub const PAYLOADS: usize = SLOTS * SLOT_BYTES + MOST_PAYLOAD;

pub const IN_PAYLOAD: u64 = u64::MAX;

/// `Update`.
pub const NONE: u8 = 0;
pub const SET: u8 = 1;
pub const ADD: u8 = 2;
pub const FETCH_ADD: u8 = 3;
pub const SWAP: u8 = 4;
pub const COMPARE_SWAP: u8 = 5;
pub const QUIET: u8 = 6;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Access {
    pub member: u32,
    pub transfer: u8,
    pub update: u8,
    pub word_bytes: u8,
    pub slots: u8,
    pub local: u64,
    pub remote: u64,
    pub pitch: usize,
    pub row_bytes: usize,
    pub rows: usize,
    pub word: u64,
    pub value: u64,
    pub expected: u64,
}

#[repr(C)]
pub struct AccessSlot {
    pub turn: AtomicU64,
    pub answer: AtomicU64,
    /// An [`Access`].
    pub access: [AtomicU64; size_of::<Access>() / size_of::<u64>()],
}

#[repr(C)]
pub struct AccessRing {
    pub retired: AtomicU64,
    pub awaited: AtomicU64,
    pub slots: [AccessSlot; SLOTS],
}
