//! Plain loops, compiled for an instruction set.

use crate::Isa;
use crate::float_mode::DefaultFloatMode;

/// Runs `work` in the default floating-point mode, compiled for `isa`.
///
/// Only what is inlined gets the instructions, so the closure and all that it calls should be
/// `#[inline(always)]`. Rust never fuses or reorders arithmetic, so the bits do not depend on `isa`.
#[inline]
pub fn vectorized<R>(isa: Isa, work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    #[inline(never)]
    fn avx512<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,f16c")]
    #[inline(never)]
    fn avx2<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(never)]
    fn baseline<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    let _mode = DefaultFloatMode::enter();
    match isa.simd() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `isa` proves that the CPU has the instructions.
        crate::Simd::Avx512 => unsafe { avx512(work) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        crate::Simd::Avx2 => unsafe { avx2(work) },
        _ => baseline(work),
    }
}
