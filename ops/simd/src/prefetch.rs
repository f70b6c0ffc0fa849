//! Hints to the caches.

/// Hints that the line at `address`, which need not be valid, belongs in the L1 cache.
#[inline(always)]
pub fn prefetch_l1<T>(address: *const T) {
    prefetch::<true>(address.cast());
}

/// Hints that the line at `address`, which need not be valid, belongs in the L2 cache.
#[inline(always)]
pub fn prefetch_l2<T>(address: *const T) {
    prefetch::<false>(address.cast());
}

/// Hints that this core will write the line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch_to_write<T>(address: *const T) {
    // SAFETY: a prefetch never faults, and changes no register or memory.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        // The intrinsic becomes a prefetch for reading, unless the whole build has the feature.
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    prefetch_l1(address);
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch<const L1: bool>(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
    unsafe {
        if L1 {
            _mm_prefetch::<_MM_HINT_T0>(address.cast());
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address.cast());
        }
    }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn prefetch<const L1: bool>(address: *const u8) {
    use std::arch::asm;
    // SAFETY: a prefetch never faults, and changes no register or memory.
    unsafe {
        if L1 {
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
        } else {
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn prefetch<const L1: bool>(_address: *const u8) {}
