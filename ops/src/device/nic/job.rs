//! `NicTransfer` of `kernels/nic.cu`.

use bytemuck::{Pod, Zeroable};
use symheap_device::TeamView;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NicTransfer {
    pub team: TeamView,
    pub peers: usize,
    pub window_bytes: usize,
    pub local: usize,
    pub local_pitch: usize,
    pub offset: usize,
    pub pitch: usize,
    pub row_bytes: usize,
    pub rows: usize,
    pub member: u32,
    pub is_get: u32,
    pub word: usize,
    pub value: u64,
    pub word_key: u32,
    pub update: u32,
}
