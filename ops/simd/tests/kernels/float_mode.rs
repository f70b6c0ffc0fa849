//! Callers whose thread is not in the default floating-point mode.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

use std::arch::asm;

use fastrand::Rng;
use symheap_simd::{Isa, Store};

use crate::memory::{Buffer, assert_same};
use crate::reduce::{every_reduction, expected, reducer};
use crate::reference::Reduction;
use crate::values;

/// Flush to zero, denormals are zero, both, round up, round toward zero, and trap on everything.
#[cfg(target_arch = "x86_64")]
const MODES: &[u32] = &[0x9f80, 0x1fc0, 0x9fc0, 0x5f80, 0x7f80, 0];

/// Flush to zero, the alternative f16 format, round up, and round toward zero.
#[cfg(target_arch = "aarch64")]
const MODES: &[u32] = &[1 << 24, 1 << 26, 1 << 22, 3 << 22];

/// Sets the mode and returns the one before.
///
/// # Safety
/// The caller does no floating-point arithmetic until it has put that one back.
unsafe fn swap_mode(mode: u32) -> u32 {
    #[cfg(target_arch = "x86_64")]
    {
        let mut before = 0_u32;
        // SAFETY: the caller's promise.
        unsafe {
            asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut before, in(reg) &raw const mode)
        };
        before
    }
    #[cfg(target_arch = "aarch64")]
    {
        let before: u64;
        // SAFETY: the caller's promise.
        unsafe { asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) before, in(reg) u64::from(mode)) };
        before as u32
    }
}

#[test]
fn the_callers_mode_changes_no_result_and_is_put_back() {
    let (rng, count) = (&mut Rng::with_seed(9), 300);
    for (reduction, operands) in every_reduction(3).flat_map(|r| [(r, 2), (r, 9)]) {
        let Reduction { from, to, .. } = reduction;
        let inputs = values::random(rng, reduction.input(), operands, count);
        let expected = expected(reduction, &inputs);
        let mut buffers: Vec<_> =
            inputs.iter().map(|x| Buffer::new(reduction.input(), x, 0)).collect();
        let operands: Vec<_> = buffers.iter_mut().map(|x| x.start().cast_const()).collect();
        for (isa, &mode) in Isa::available().flat_map(|isa| MODES.iter().map(move |m| (isa, m))) {
            let (reducer, mut out) =
                (reducer(isa, reduction), Buffer::blank(reduction.output(), count, 0));
            // SAFETY: every buffer holds `count` values, and only the reducer computes in `mode`.
            let after = unsafe {
                let default = swap_mode(mode);
                reducer.reduce(&operands, from, out.start(), to, count, Store::Cached);
                swap_mode(default)
            };
            assert_eq!(after, mode, "{isa:?}, {reduction:?}");
            assert_same(&out.values(), &expected, (isa, reduction, mode));
        }
    }
}
