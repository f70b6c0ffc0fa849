//! Four lanes in plain Rust, which the compiler vectorises where it can.

use symheap_core::{Bf16, F8E4M3, F8E5M2, F16};

use super::Vector;

impl Vector for [f32; 4] {
    const LANES: usize = 4;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        [value; 4]
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller promises that `from` spans 4 elements.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        // SAFETY: the caller promises that `from` spans 4 elements.
        unsafe { from.cast::<[F16; 4]>().read_unaligned().map(F16::to_f32) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        // SAFETY: the caller promises that `from` spans 4 elements.
        unsafe { from.cast::<[Bf16; 4]>().read_unaligned().map(Bf16::to_f32) }
    }

    #[inline(always)]
    unsafe fn load_e4m3(from: *const u8) -> Self {
        // SAFETY: the caller promises that `from` spans 4 elements.
        unsafe { from.cast::<[F8E4M3; 4]>().read_unaligned().map(F8E4M3::to_f32) }
    }

    #[inline(always)]
    unsafe fn load_e5m2(from: *const u8) -> Self {
        // SAFETY: the caller promises that `from` spans 4 elements.
        unsafe { from.cast::<[F8E5M2; 4]>().read_unaligned().map(F8E5M2::to_f32) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller promises that `to` spans 4 elements.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        // Not `mul_add`: without an instruction for it, that is a slow library call.
        std::array::from_fn(|lane| self[lane] + a[lane] * b[lane])
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        [[self[0], other[0], self[1], other[1]], [self[2], other[2], self[3], other[3]]]
    }
}
