//! The part of `infiniband/verbs.h` and `infiniband/mlx5dv.h` that symheap uses.

#![allow(missing_docs)]
#![expect(non_camel_case_types, reason = "the names are the headers'")]

mod records;

use std::ffi::{c_char, c_int, c_void};

pub use records::*;

pub const IBV_TRANSPORT_IB: c_int = 0;
pub const IBV_FORK_UNNEEDED: c_int = 2;
pub const IBV_ATOMIC_NONE: u32 = 0;
pub const IBV_PORT_ACTIVE: u32 = 4;
pub const IBV_LINK_LAYER_ETHERNET: u8 = 2;
pub const IBV_QPF_GRH_REQUIRED: u8 = 1;
pub const IBV_GID_TYPE_ROCE_V2: u32 = 2;

pub const IBV_ACCESS_LOCAL_WRITE: u32 = 1;
pub const IBV_ACCESS_REMOTE_WRITE: u32 = 1 << 1;
pub const IBV_ACCESS_REMOTE_READ: u32 = 1 << 2;
pub const IBV_ACCESS_REMOTE_ATOMIC: u32 = 1 << 3;

pub const IBV_QPT_RC: u32 = 2;
pub const IBV_QPS_INIT: u32 = 1;
pub const IBV_QPS_RTR: u32 = 2;
pub const IBV_QPS_RTS: u32 = 3;
pub const IBV_QP_INIT_ATTR_PD: u32 = 1;
pub const IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;
pub const IBV_QP_EX_WITH_RDMA_WRITE: u64 = 1;

pub const IBV_QP_STATE: c_int = 1;
pub const IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
pub const IBV_QP_PKEY_INDEX: c_int = 1 << 4;
pub const IBV_QP_PORT: c_int = 1 << 5;
pub const IBV_QP_AV: c_int = 1 << 7;
pub const IBV_QP_PATH_MTU: c_int = 1 << 8;
pub const IBV_QP_TIMEOUT: c_int = 1 << 9;
pub const IBV_QP_RETRY_CNT: c_int = 1 << 10;
pub const IBV_QP_RNR_RETRY: c_int = 1 << 11;
pub const IBV_QP_RQ_PSN: c_int = 1 << 12;
pub const IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
pub const IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15;
pub const IBV_QP_SQ_PSN: c_int = 1 << 16;
pub const IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
pub const IBV_QP_DEST_QPN: c_int = 1 << 20;

pub const IBV_WR_RDMA_WRITE: u32 = 0;
pub const IBV_WR_RDMA_READ: u32 = 4;
pub const IBV_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
pub const IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
pub const IBV_SEND_FENCE: u32 = 1;
pub const IBV_SEND_SIGNALED: u32 = 1 << 1;
pub const IBV_SEND_INLINE: u32 = 1 << 3;
pub const IBV_WC_SUCCESS: u32 = 0;

pub const MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS: u64 = 1;
pub const MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS: u64 = 1 << 2;
pub const MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE: u32 = 1 << 3;
pub const MLX5DV_QP_EX_WITH_MR_LIST: u64 = 1 << 1;
pub const MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT: u32 = 1;

pub type ibv_get_device_list = unsafe extern "C" fn(*mut c_int) -> *mut *mut ibv_device;
pub type ibv_is_fork_initialized = unsafe extern "C" fn() -> c_int;
pub type ibv_fork_init = unsafe extern "C" fn() -> c_int;
pub type ibv_open_device = unsafe extern "C" fn(*mut ibv_device) -> *mut ibv_context;
pub type ibv_close_device = unsafe extern "C" fn(*mut ibv_context) -> c_int;
pub type ibv_query_device = unsafe extern "C" fn(*mut ibv_context, *mut ibv_device_attr) -> c_int;
/// The exported function fills `ibv_port_attr` up to `flags`.
pub type ibv_query_port =
    unsafe extern "C" fn(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
pub type _ibv_query_gid_ex =
    unsafe extern "C" fn(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
pub type ibv_query_pkey = unsafe extern "C" fn(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
pub type ibv_alloc_pd = unsafe extern "C" fn(*mut ibv_context) -> *mut ibv_pd;
pub type ibv_dealloc_pd = unsafe extern "C" fn(*mut ibv_pd) -> c_int;
pub type ibv_reg_mr = unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, u32) -> *mut ibv_mr;
pub type ibv_reg_dmabuf_mr =
    unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, u32) -> *mut ibv_mr;
pub type ibv_dereg_mr = unsafe extern "C" fn(*mut ibv_mr) -> c_int;
pub type ibv_create_comp_channel = unsafe extern "C" fn(*mut ibv_context) -> *mut ibv_comp_channel;
pub type ibv_destroy_comp_channel = unsafe extern "C" fn(*mut ibv_comp_channel) -> c_int;
pub type ibv_get_cq_event =
    unsafe extern "C" fn(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
pub type ibv_ack_cq_events = unsafe extern "C" fn(*mut ibv_cq, u32);
pub type ibv_create_cq = unsafe extern "C" fn(
    *mut ibv_context,
    c_int,
    *mut c_void,
    *mut ibv_comp_channel,
    c_int,
) -> *mut ibv_cq;
pub type ibv_destroy_cq = unsafe extern "C" fn(*mut ibv_cq) -> c_int;
pub type ibv_create_qp = unsafe extern "C" fn(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
pub type ibv_modify_qp = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
pub type ibv_destroy_qp = unsafe extern "C" fn(*mut ibv_qp) -> c_int;
pub type ibv_qp_to_qp_ex = unsafe extern "C" fn(*mut ibv_qp) -> *mut ibv_qp_ex;
pub type ibv_wc_status_str = unsafe extern "C" fn(u32) -> *const c_char;

pub type mlx5dv_is_supported = unsafe extern "C" fn(*mut ibv_device) -> bool;
pub type mlx5dv_create_qp = unsafe extern "C" fn(
    *mut ibv_context,
    *mut ibv_qp_init_attr_ex,
    *mut mlx5dv_qp_init_attr,
) -> *mut ibv_qp;
pub type mlx5dv_qp_ex_from_ibv_qp_ex = unsafe extern "C" fn(*mut ibv_qp_ex) -> *mut mlx5dv_qp_ex;
pub type mlx5dv_create_mkey = unsafe extern "C" fn(*mut mlx5dv_mkey_init_attr) -> *mut mlx5dv_mkey;
pub type mlx5dv_destroy_mkey = unsafe extern "C" fn(*mut mlx5dv_mkey) -> c_int;
