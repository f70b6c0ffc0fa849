//! The part of AMD SMI's `amdsmi.h` that symheap uses. NVML's comes from `nvml-wrapper-sys`.

#![expect(non_camel_case_types, reason = "the names are the header's")]

use std::ffi::c_void;

pub type amdsmi_status_t = u32;
pub type amdsmi_processor_handle = *mut c_void;
/// From the lowest bit: function (3 bits), device (5), bus (8) and domain (48).
pub type amdsmi_bdf_t = u64;

pub const AMDSMI_STATUS_SUCCESS: amdsmi_status_t = 0;
pub const AMDSMI_STATUS_NOT_SUPPORTED: amdsmi_status_t = 2;
pub const AMDSMI_STATUS_NO_DATA: amdsmi_status_t = 40;
pub const AMDSMI_INIT_AMD_GPUS: u64 = 1 << 1;

pub type amdsmi_init = unsafe extern "C" fn(u64) -> amdsmi_status_t;
pub type amdsmi_get_processor_handle_from_bdf =
    unsafe extern "C" fn(amdsmi_bdf_t, *mut amdsmi_processor_handle) -> amdsmi_status_t;
pub type amdsmi_get_gpu_fabric_info =
    unsafe extern "C" fn(amdsmi_processor_handle, *mut amdsmi_fabric_info_t) -> amdsmi_status_t;

/// Libraries have had it with 288, 320 and 552 bytes. Nothing up to `vpod_size` has ever moved.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct amdsmi_fabric_info_t {
    pub bdf: amdsmi_bdf_t,
    /// Zero on the way in asks for version 1.
    pub fabric_version: u32,
    pub fabric_info: amdsmi_fabric_info_v1_t,
    pub reserved: [u32; 15],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct amdsmi_fabric_info_v1_t {
    pub accelerator_id: u32,
    pub fabric_type: u32,
    pub bandwidth: u32,
    pub latency: u32,
    pub ppod_id: [u8; 16],
    pub ppod_size: u32,
    pub vpod_id: u32,
    pub vpod_size: u32,
    pub vpod_active_accelerators: [u32; 32],
    pub local_accelerators: [u32; 16],
    pub addr_mode: u32,
    pub accel_state: u32,
}
