//! The headers' structs.
//!
//! A field that starts with `_` stands for some that we do not use. A struct without `Default` is
//! the library's to allocate, and may go on after our last field.

use std::ffi::{c_char, c_int};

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
#[derive(Clone, Copy, Default)]
pub struct ibv_global_route {
    #[doc(alias = "dgid.raw")]
    pub dgid: [u8; 16],
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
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
