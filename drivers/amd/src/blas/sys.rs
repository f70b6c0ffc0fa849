//! The part of `rocblas.h` that symheap uses.

use std::ffi::c_int;

use symheap_gpu::{Naming, function_table};

pub const ROCBLAS: Naming = Naming { prefix: "rocblas_", versioned: true, renamed: &[] };

function_table! {
    pub struct BlasCalls {
        required create = "create_handle"(handle: *mut usize);
        required destroy = "destroy_handle"(handle: usize);
        required set_atomics = "set_atomics_mode"(handle: usize, mode: c_int);
        required set_stream = "set_stream"(handle: usize, stream: usize);
        required set_workspace = "set_workspace"(handle: usize, address: usize, bytes: usize);
        required multiply = "gemm_ex"(
            handle: usize, a_operation: c_int, b_operation: c_int, m: c_int, n: c_int, k: c_int,
            alpha: *const f32, a: usize, a_type: c_int, a_leading: c_int,
            b: usize, b_type: c_int, b_leading: c_int,
            beta: *const f32, c: usize, c_type: c_int, c_leading: c_int,
            d: usize, d_type: c_int, d_leading: c_int,
            compute_type: c_int, algorithm: c_int, solution: i32, flags: u32,
        );
    }
}

#[doc(alias = "rocblas_status_not_implemented")]
pub const NOT_IMPLEMENTED: c_int = 2;
#[doc(alias = "rocblas_status_memory_error")]
pub const MEMORY_ERROR: c_int = 5;
#[doc(alias = "rocblas_status_perf_degraded")]
pub const DONE_SLOWLY: c_int = 7;
#[doc(alias = "rocblas_status_arch_mismatch")]
pub const WRONG_ARCHITECTURE: c_int = 15;

#[doc(alias = "rocblas_atomics_not_allowed")]
pub const NO_ATOMICS: c_int = 0;
#[doc(alias = "rocblas_operation_none")]
pub const AS_STORED: c_int = 111;
#[doc(alias = "rocblas_operation_transpose")]
pub const TRANSPOSED: c_int = 112;
#[doc(alias = "rocblas_datatype_f16_r")]
pub const F16: c_int = 150;
#[doc(alias = "rocblas_datatype_f32_r")]
pub const F32: c_int = 151;
#[doc(alias = "rocblas_datatype_bf16_r")]
pub const BF16: c_int = 168;
#[doc(alias = "rocblas_gemm_algo_standard")]
pub const STANDARD_ALGORITHM: c_int = 0;
#[doc(alias = "rocblas_gemm_flags_none")]
pub const NO_FLAGS: u32 = 0;
