//! The part of `cublasLt.h` that symheap uses. It is the same in CUDA 12 and 13.

use std::ffi::{c_int, c_void};

use symheap_gpu::{Naming, function_table};

pub const CUBLASLT: Naming = Naming { prefix: "cublasLt", versioned: true, renamed: &[] };

function_table! {
    pub struct BlasCalls {
        required create = "Create"(handle: *mut usize);
        required destroy = "Destroy"(handle: usize);
        required operation_create = "MatmulDescCreate"(
            operation: *mut usize, compute_type: c_int, scale_type: c_int,
        );
        required operation_set = "MatmulDescSetAttribute"(
            operation: usize, attribute: c_int, value: *const c_void, bytes: usize,
        );
        required operation_destroy = "MatmulDescDestroy"(operation: usize);
        required layout_create = "MatrixLayoutCreate"(
            layout: *mut usize, element_type: c_int, rows: u64, columns: u64, leading: i64,
        );
        required layout_destroy = "MatrixLayoutDestroy"(layout: usize);
        required preference_create = "MatmulPreferenceCreate"(preference: *mut usize);
        required preference_set = "MatmulPreferenceSetAttribute"(
            preference: usize, attribute: c_int, value: *const c_void, bytes: usize,
        );
        required preference_destroy = "MatmulPreferenceDestroy"(preference: usize);
        required propose = "MatmulAlgoGetHeuristic"(
            handle: usize, operation: usize, a: usize, b: usize, c: usize, d: usize,
            preference: usize, wanted: c_int, proposals: *mut Proposal, found: *mut c_int,
        );
        required multiply = "Matmul"(
            handle: usize, operation: usize, alpha: *const f32, a: usize, a_layout: usize,
            b: usize, b_layout: usize, beta: *const f32, c: usize, c_layout: usize, d: usize,
            d_layout: usize, algorithm: *const Algorithm, workspace: usize, workspace_bytes: usize,
            stream: usize,
        );
    }
}

#[doc(alias = "cublasLtMatmulAlgo_t")]
#[derive(Default)]
#[repr(C)]
pub struct Algorithm {
    data: [u64; 8],
}

#[doc(alias = "cublasLtMatmulHeuristicResult_t")]
#[derive(Default)]
#[repr(C)]
pub struct Proposal {
    #[doc(alias = "algo")]
    pub algorithm: Algorithm,
    #[doc(alias = "workspaceSize")]
    pub workspace_bytes: usize,
    pub state: c_int,
    #[doc(alias = "wavesCount")]
    waves: f32,
    reserved: [c_int; 4],
}

pub const CUBLAS_STATUS_SUCCESS: c_int = 0;
pub const CUBLAS_STATUS_ALLOC_FAILED: c_int = 3;
pub const CUBLAS_STATUS_ARCH_MISMATCH: c_int = 8;
pub const CUBLAS_STATUS_NOT_SUPPORTED: c_int = 15;

pub const CUDA_R_32F: c_int = 0;
pub const CUDA_R_16F: c_int = 2;
pub const CUDA_R_16BF: c_int = 14;
pub const CUBLAS_COMPUTE_32F: c_int = 68;
pub const CUBLAS_OP_N: i32 = 0;
pub const CUBLAS_OP_T: i32 = 1;

pub const CUBLASLT_MATMUL_DESC_TRANSA: c_int = 3;
pub const CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: c_int = 1;
pub const CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: c_int = 3;
pub const CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: c_int = 5;
pub const CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: c_int = 6;
pub const CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: c_int = 7;
pub const CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: c_int = 8;
pub const CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE: u32 = 2;
