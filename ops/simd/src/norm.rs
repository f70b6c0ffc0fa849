//! The residual add and RMSNorm that follow an all-reduce.

use symheap_core::DType;

use crate::float_mode::DefaultFloatMode;
use crate::kernel::Norm;
use crate::{Isa, Simd, vector};

/// The operands of [`add_and_normalize`]. All but the weight are dense rows.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// The type of all four.
    pub dtype: DType,
    /// How many rows there are.
    pub count: usize,
    /// The elements of a row, and of the weight.
    pub hidden: usize,
    /// What is added to the mean square.
    pub epsilon: f32,
    /// What is added to the residual.
    pub sums: *const u8,
    /// It is read and written.
    pub residual: *mut u8,
    /// A factor for each column.
    pub weight: *const u8,
    /// The normalised rows.
    pub output: *mut u8,
}

/// `residual += sums`, and then `output = residual / √(mean(residual²) + epsilon) × weight`.
///
/// Both are computed in f32 and rounded once, the output from the rounded residual. A NaN is
/// written as the canonical one.
///
/// # Safety
/// The operands are aligned and valid. What is written overlaps nothing else, except that the
/// output may be the sums.
///
/// # Panics
/// If the type is not f32, f16 or bf16.
pub unsafe fn add_and_normalize(isa: Isa, rows: &Rows) {
    macro_rules! compiled {
        ($vector:ident $(, $features:literal)?) => {{
            $(#[target_feature(enable = $features)])?
            #[inline(never)]
            unsafe fn run<const DTYPE: usize>(rows: &Rows) {
                // SAFETY: the terms are the same.
                unsafe { Norm::<DTYPE>::run::<vector::$vector>(rows) }
            }
            match rows.dtype {
                DType::F32 => run::<{ DType::F32 as usize }>,
                DType::F16 => run::<{ DType::F16 as usize }>,
                DType::Bf16 => run::<{ DType::Bf16 as usize }>,
                other => panic!("{other} cannot be normalised"),
            }
        }};
    }
    let kernel: unsafe fn(&Rows) = match isa.simd() {
        #[cfg(target_arch = "x86_64")]
        Simd::Avx512 => compiled!(Avx512, "avx512f,avx512bw,avx512dq,avx512vl"),
        #[cfg(target_arch = "x86_64")]
        Simd::Avx2 => compiled!(Avx2, "avx2,fma,f16c"),
        #[cfg(target_arch = "aarch64")]
        Simd::Neon => compiled!(Neon),
        Simd::Portable => compiled!(Portable),
        other => unreachable!("no CPU of this architecture has {other}"),
    };
    let _mode = DefaultFloatMode::enter();
    // SAFETY: the caller's promise, and `isa` proves that the CPU has the instructions.
    unsafe { kernel(rows) }
}
