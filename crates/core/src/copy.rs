//! The copy that moves users' data on the host.

use std::hint::black_box;

/// Copies bytes that others may be writing. The compiler cannot see through the call, so it can
/// assume nothing about them; a race gives a mix of old and new bytes. The ranges may overlap.
///
/// # Safety
/// Both ranges are mapped, and no reference to the destination is in use.
#[inline]
pub unsafe fn copy_shared(from: usize, to: usize, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    if vectors::LENGTHS.contains(&bytes) && vectors::suit(from, to, bytes) {
        // SAFETY: passed on to the caller, and `suit` has checked the rest.
        return unsafe { black_box(vectors::copy as unsafe fn(_, _, _))(from, to, bytes) };
    }
    let memmove = black_box(libc::memmove as unsafe extern "C" fn(_, _, _) -> _);
    // SAFETY: passed on to the caller.
    unsafe { memmove(to as *mut _, from as *const _, bytes) };
}

/// What AMD's cores take in place of `rep movsb`. On Zen 3 that is up to 30 times slower if the
/// target is under 32 bytes further into its page than the source, as a large `Vec` is than a buffer.
#[cfg(target_arch = "x86_64")]
mod vectors {
    use std::arch::x86_64::{_mm256_loadu_si256, _mm256_storeu_si256};
    use std::ops::RangeInclusive;

    use crate::Cpu;

    /// Those for which glibc may choose it: up to the size of an L2 cache.
    pub const LENGTHS: RangeInclusive<usize> = (2 << 10) + 1..=1 << 20;

    const LINE: usize = 64;
    const VECTOR: usize = 32;
    const VECTORS: usize = 8;
    const BLOCK: usize = VECTORS * VECTOR;

    pub fn suit(from: usize, to: usize, bytes: usize) -> bool {
        Cpu::this().is_amd && is_x86_feature_detected!("avx") && from.abs_diff(to) >= bytes
    }

    /// # Safety
    /// As for `copy_shared`, with ranges that are apart and at least a `BLOCK` long. The CPU has AVX.
    #[target_feature(enable = "avx")]
    pub unsafe fn copy(from: usize, to: usize, bytes: usize) {
        // SAFETY: each block starts at `last` or before, and so lies within the ranges.
        let copy_block = |at: usize| unsafe {
            let offsets: [_; VECTORS] = std::array::from_fn(|index| at + index * VECTOR);
            let block = offsets.map(|at| _mm256_loadu_si256((from + at) as *const _));
            for (at, vector) in offsets.into_iter().zip(block) {
                _mm256_storeu_si256((to + at) as *mut _, vector);
            }
        };
        let (last, first_line) = (bytes - BLOCK, to.wrapping_neg() % LINE);
        if first_line != 0 {
            copy_block(0);
        }
        (first_line..last).step_by(BLOCK).for_each(copy_block);
        copy_block(last);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_as_copy_within(copy: unsafe fn(usize, usize, usize), [from, to, bytes]: [usize; 3]) {
        let len = from.max(to) + bytes + 300;
        let mut memory = Vec::from_iter((0..len).map(|at| (at % 251) as u8));
        let mut expected = memory.clone();
        expected.copy_within(from..from + bytes, to);
        let start = memory.as_mut_ptr() as usize;
        // SAFETY: both ranges lie within the memory.
        unsafe { copy(start + from, start + to, bytes) };
        assert!(memory == expected, "{bytes} bytes from {from} to {to}");
    }

    #[test]
    fn a_copy_is_exact_whether_or_not_its_ranges_overlap() {
        for bytes in [0, 1, 2048, 2049, 5000, 1 << 20, (1 << 20) + 1] {
            for distance in [0, 1, 16, bytes / 2, bytes.max(1) - 1, bytes, bytes + 16] {
                assert_as_copy_within(copy_shared, [3, 3 + distance, bytes]);
                assert_as_copy_within(copy_shared, [3 + distance, 3, bytes]);
            }
        }
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_vectors_write_their_range_and_no_more_at_any_length_and_alignment() {
        if !is_x86_feature_detected!("avx") {
            return eprintln!("skipped: this CPU has no AVX");
        }
        for bytes in (*vectors::LENGTHS.start()..).take(256) {
            for to in 4096..4096 + 64 {
                assert_as_copy_within(vectors::copy, [bytes % 67, to, bytes]);
            }
        }
    }
}
