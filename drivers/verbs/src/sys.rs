//! The part of `infiniband/verbs.h` and `infiniband/mlx5dv.h` that symheap uses.
//!
//! A field that starts with `_` stands for some that we do not use. A struct without `Default` is
//! the library's to allocate, and may go on after our last field.

#![expect(non_camel_case_types, reason = "the names are the headers'")]

use std::ffi::{c_char, c_int, c_void};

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

#[repr(C)]
pub struct _compat_ibv_port_attr {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct ibv_pd {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct ibv_cq {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct ibv_device {
    _ops: [usize; 2],
    _node_type: c_int,
    pub transport_type: c_int,
    pub name: [c_char; 64],
    _device_file: [c_char; 320],
    pub ibdev_path: [c_char; 256],
}

/// The header's `ibv_poll_cq`, `ibv_req_notify_cq` and `ibv_post_send` are inline calls of these.
#[repr(C)]
pub struct ibv_context {
    _before_poll: [usize; 12],
    #[doc(alias = "ops.poll_cq")]
    pub poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    #[doc(alias = "ops.req_notify_cq")]
    pub req_notify_cq: unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
    _before_post: [usize; 12],
    #[doc(alias = "ops.post_send")]
    pub post_send:
        unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_device_attr {
    _identity: [u64; 12],
    _vendor: [u32; 4],
    pub max_qp_wr: c_int,
    _counts: [u32; 7],
    pub max_qp_rd_atom: c_int,
    _responder: [u32; 2],
    pub max_qp_init_rd_atom: c_int,
    _initiator: u32,
    pub atomic_cap: u32,
    _more_counts: [u32; 14],
    _keys_and_delay: [u8; 3],
    pub phys_port_cnt: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_port_attr {
    pub state: u32,
    _max_mtu: u32,
    pub active_mtu: u32,
    pub gid_tbl_len: c_int,
    _capabilities: u32,
    pub max_msg_sz: u32,
    _counters: [u32; 2],
    pub pkey_tbl_len: u16,
    pub lid: u16,
    _subnet: [u8; 7],
    pub active_width: u8,
    pub active_speed: u8,
    _physical_state: u8,
    pub link_layer: u8,
    pub flags: u8,
    /// Each release adds some fields.
    _room: [u32; 8],
}

#[repr(C, align(8))]
#[derive(Default)]
pub struct ibv_gid_entry {
    #[doc(alias = "gid.raw")]
    pub gid: [u8; 16],
    _place: [u32; 2],
    pub gid_type: u32,
    _interface: u32,
}

#[repr(C)]
pub struct ibv_mr {
    _place: [usize; 4],
    _handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
pub struct ibv_comp_channel {
    _context: usize,
    pub fd: c_int,
}

#[repr(C)]
pub struct ibv_qp {
    _owners: [usize; 6],
    _handle: u32,
    pub qp_num: u32,
    _state: [u32; 2],
    _mutex: libc::pthread_mutex_t,
    _condition: libc::pthread_cond_t,
    _events: u32,
}

/// The header's `ibv_wr_start` and `ibv_wr_complete` are inline calls of these.
#[repr(C)]
pub struct ibv_qp_ex {
    _base: ibv_qp,
    _mask: u64,
    pub wr_id: u64,
    pub wr_flags: u32,
    _builders: [usize; 17],
    pub wr_start: unsafe extern "C" fn(*mut ibv_qp_ex),
    pub wr_complete: unsafe extern "C" fn(*mut ibv_qp_ex) -> c_int,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ibv_qp_cap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_init_attr {
    pub _context: usize,
    pub send_cq: *mut ibv_cq,
    pub recv_cq: *mut ibv_cq,
    pub _shared_queue: usize,
    pub cap: ibv_qp_cap,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_init_attr_ex {
    pub _context: usize,
    pub send_cq: *mut ibv_cq,
    pub recv_cq: *mut ibv_cq,
    pub _shared_queue: usize,
    pub cap: ibv_qp_cap,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
    pub comp_mask: u32,
    pub pd: *mut ibv_pd,
    pub _other_types: [u64; 7],
    pub send_ops_flags: u64,
}

#[repr(C, align(8))]
#[derive(Default)]
pub struct ibv_global_route {
    #[doc(alias = "dgid.raw")]
    pub dgid: [u8; 16],
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_ah_attr {
    pub grh: ibv_global_route,
    pub dlid: u16,
    pub sl: u8,
    pub _path_and_rate: [u8; 2],
    pub is_global: u8,
    pub port_num: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_attr {
    pub qp_state: u32,
    pub _current_state: u32,
    pub path_mtu: u32,
    pub _migration_and_key: [u32; 2],
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: u32,
    pub _capacity: ibv_qp_cap,
    pub ah_attr: ibv_ah_attr,
    pub _other_path: ibv_ah_attr,
    pub pkey_index: u16,
    pub _draining: [u8; 4],
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub _other_port: [u8; 2],
    pub _rate_limit: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ibv_sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_send_wr {
    pub wr_id: u64,
    pub next: *mut ibv_send_wr,
    pub sg_list: *mut ibv_sge,
    pub num_sge: c_int,
    pub opcode: u32,
    pub send_flags: u32,
    pub _immediate: u32,
    #[doc(alias("wr.rdma.remote_addr", "wr.atomic.remote_addr"))]
    pub remote_addr: u64,
    pub operand: rkey_or_operand,
    #[doc(alias = "wr.atomic.swap")]
    pub swap: u64,
    #[doc(alias = "wr.atomic.rkey")]
    pub atomic_rkey: u32,
    pub _other_types: [u64; 7],
}

/// Where the two arms of the header's `wr` overlap.
#[repr(C)]
pub union rkey_or_operand {
    #[doc(alias = "wr.rdma.rkey")]
    pub rkey: u32,
    #[doc(alias = "wr.atomic.compare_add")]
    pub compare_add: u64,
}

impl Default for rkey_or_operand {
    fn default() -> Self {
        Self { compare_add: 0 }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ibv_wc {
    pub wr_id: u64,
    pub status: u32,
    _opcode: u32,
    pub vendor_err: u32,
    _received: [u32; 7],
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_qp_init_attr {
    pub comp_mask: u64,
    pub create_flags: u32,
    pub _dynamic_connection: [u64; 2],
    pub send_ops_flags: u64,
}

/// The header's `mlx5dv_wr_mr_list` is an inline call of this.
#[repr(C)]
pub struct mlx5dv_qp_ex {
    _mask: u64,
    _builders: [usize; 2],
    pub wr_mr_list:
        unsafe extern "C" fn(*mut mlx5dv_qp_ex, *mut mlx5dv_mkey, u32, u16, *mut ibv_sge),
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_mkey_init_attr {
    pub pd: *mut ibv_pd,
    pub create_flags: u32,
    pub max_entries: u16,
}

#[repr(C)]
pub struct mlx5dv_mkey {
    _lkey: u32,
    pub rkey: u32,
}
