//! The kernel that finishes an average of integers.

use symheap_core::DType;

use super::{Job, Kernel};
use crate::vector::Vector;

/// Divides integers of type `DType::ALL[DTYPE]` where they are, toward zero.
///
/// Requires as many as `elements` at `out`, aligned, initialised and private to the caller.
pub(crate) struct Divide<const DTYPE: usize>;

impl<const DTYPE: usize> Kernel for Divide<DTYPE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(job: &Job) {
        macro_rules! each {
            ($integer:ty, $quotient:expr) => {{
                let (first, count) = (job.out.cast::<$integer>(), job.elements.len());
                // SAFETY: the caller's promise.
                let values = unsafe { std::slice::from_raw_parts_mut(first, count) };
                for value in values {
                    *value = $quotient(*value);
                }
            }};
        }
        // Vectors divide only floats. One with bits to spare truncates to the integer quotient:
        // its rounding error is less than the gap to the next integer, at least 1 / divisor.
        macro_rules! through {
            ($float:ty, $integer:ty) => {{
                let divisor = job.divisor.max(1) as $float;
                // SAFETY: the quotient is finite and no further from zero than the dividend.
                each!($integer, |value| unsafe {
                    (<$float>::from(value) / divisor).to_int_unchecked()
                })
            }};
        }
        let divisor = job.divisor as u64;
        match const { DType::ALL[DTYPE] } {
            DType::I8 => through!(f32, i8),
            DType::U8 => through!(f32, u8),
            DType::I16 => through!(f32, i16),
            DType::U16 => through!(f32, u16),
            DType::I32 => through!(f64, i32),
            DType::U32 => through!(f64, u32),
            DType::I64 => each!(i64, |value: i64| {
                ((value.unsigned_abs() / divisor) as i64).wrapping_mul(value.signum())
            }),
            DType::U64 => each!(u64, |value| value / divisor),
            _ => unreachable!(),
        }
    }
}
