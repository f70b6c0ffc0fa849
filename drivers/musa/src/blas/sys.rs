//! The part of `mublas.h` that symheap uses. Its functions and types are cuBLAS's, but its
//! operations, algorithms and statuses are numbered as rocBLAS's.

use std::ffi::c_int;

use symheap_gpu::{Naming, function_table};

pub const MUBLAS: Naming = Naming { prefix: "mublas", versioned: true, renamed: &[] };

function_table! {
    pub struct BlasCalls {
        required create = "Create"(handle: *mut usize);
        required destroy = "Destroy"(handle: usize);
        required set_stream = "SetStream"(handle: usize, stream: usize);
        required set_atomics = "SetAtomicsMode"(handle: usize, mode: c_int);
        required multiply = "GemmEx"(
            handle: usize, a_operation: c_int, b_operation: c_int, m: c_int, n: c_int, k: c_int,
            alpha: *const f32, a: usize, a_type: c_int, a_leading: c_int,
            b: usize, b_type: c_int, b_leading: c_int,
            beta: *const f32, c: usize, c_type: c_int, c_leading: c_int,
            compute_type: c_int, algorithm: c_int,
        );
    }
}

pub const MUBLAS_STATUS_NOT_IMPLEMENTED: c_int = 2;
pub const MUBLAS_STATUS_MEMORY_ERROR: c_int = 5;
pub const MUBLAS_ATOMICS_NOT_ALLOWED: c_int = 0;
pub const MUBLAS_OP_N: c_int = 111;
pub const MUBLAS_OP_T: c_int = 112;
pub const MUBLAS_COMPUTE_32F: c_int = 68;
pub const MUBLAS_GEMM_DEFAULT: c_int = 0;
pub const MUSA_R_32F: c_int = 0;
pub const MUSA_R_16F: c_int = 2;
pub const MUSA_R_16BF: c_int = 14;
