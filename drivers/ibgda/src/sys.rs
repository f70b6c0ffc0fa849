//! What DEVX needs of `infiniband/verbs.h` and `infiniband/mlx5dv.h`, beyond the verbs link's part
//! and in its manner.

#![expect(non_camel_case_types, reason = "the names are the headers'")]

use std::ffi::{c_int, c_void};

use symheap_verbs::sys::{ibv_ah_attr, ibv_context, ibv_pd};

pub const MLX5DV_OBJ_AH: u64 = 1 << 5;
pub const MLX5DV_OBJ_PD: u64 = 1 << 6;
pub const MLX5DV_UMEM_MASK_DMABUF: u64 = 1;
pub const MLX5DV_UAR_ALLOC_TYPE_BF: u32 = 0;
pub const MLX5DV_UAR_ALLOC_TYPE_NC: u32 = 1;

pub type ibv_create_ah = unsafe extern "C" fn(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
pub type ibv_destroy_ah = unsafe extern "C" fn(*mut ibv_ah) -> c_int;

pub type mlx5dv_init_obj = unsafe extern "C" fn(*mut mlx5dv_obj, u64) -> c_int;
pub type mlx5dv_devx_general_cmd =
    unsafe extern "C" fn(*mut ibv_context, *const c_void, usize, *mut c_void, usize) -> c_int;
pub type mlx5dv_devx_obj_create = unsafe extern "C" fn(
    *mut ibv_context,
    *const c_void,
    usize,
    *mut c_void,
    usize,
) -> *mut mlx5dv_devx_obj;
pub type mlx5dv_devx_obj_modify =
    unsafe extern "C" fn(*mut mlx5dv_devx_obj, *const c_void, usize, *mut c_void, usize) -> c_int;
pub type mlx5dv_devx_obj_destroy = unsafe extern "C" fn(*mut mlx5dv_devx_obj) -> c_int;
pub type mlx5dv_devx_umem_reg =
    unsafe extern "C" fn(*mut ibv_context, *mut c_void, usize, u32) -> *mut mlx5dv_devx_umem;
pub type mlx5dv_devx_umem_reg_ex =
    unsafe extern "C" fn(*mut ibv_context, *mut mlx5dv_devx_umem_in) -> *mut mlx5dv_devx_umem;
pub type mlx5dv_devx_umem_dereg = unsafe extern "C" fn(*mut mlx5dv_devx_umem) -> c_int;
pub type mlx5dv_devx_alloc_uar =
    unsafe extern "C" fn(*mut ibv_context, u32) -> *mut mlx5dv_devx_uar;
pub type mlx5dv_devx_free_uar = unsafe extern "C" fn(*mut mlx5dv_devx_uar);
pub type mlx5dv_devx_query_eqn = unsafe extern "C" fn(*mut ibv_context, u32, *mut u32) -> c_int;

#[repr(C)]
pub struct ibv_ah {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct mlx5dv_devx_obj {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct mlx5dv_devx_umem {
    pub umem_id: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_devx_umem_in {
    pub addr: *mut c_void,
    pub size: usize,
    pub access: u32,
    pub pgsz_bitmap: u64,
    pub comp_mask: u64,
    pub dmabuf_fd: c_int,
}

#[repr(C)]
pub struct mlx5dv_devx_uar {
    pub reg_addr: *mut c_void,
    _base: usize,
    pub page_id: u32,
}

#[repr(C)]
pub struct mlx5_wqe_av {
    _before: [u32; 5],
    pub rmac: [u8; 6],
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_ah {
    pub av: *mut mlx5_wqe_av,
    _mask: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_pd {
    pub pdn: u32,
    _mask: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_obj {
    pub _queues: [usize; 10],
    #[doc(alias = "ah.in")]
    pub ah: *mut ibv_ah,
    #[doc(alias = "ah.out")]
    pub ah_out: *mut mlx5dv_ah,
    #[doc(alias = "pd.in")]
    pub pd: *mut ibv_pd,
    #[doc(alias = "pd.out")]
    pub pd_out: *mut mlx5dv_pd,
    /// Later releases know more kinds of object.
    pub _room: [usize; 8],
}
