//! Four lanes, with NEON.

use std::arch::aarch64::*;

use super::Vector;

impl Vector for float32x4_t {
    const LANES: usize = 4;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        // SAFETY: the caller promises that the CPU has NEON.
        unsafe { vdupq_n_f32(value) }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller promises that the CPU has NEON and that `from` spans 4 elements.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        // SAFETY: the caller promises that the CPU has NEON and that `from` spans 4 elements.
        unsafe { vcvt_f32_f16(from.cast::<float16x4_t>().read_unaligned()) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        // SAFETY: the caller promises that the CPU has NEON and that `from` spans 4 elements.
        unsafe {
            vreinterpretq_f32_u32(vshll_n_u16::<16>(from.cast::<uint16x4_t>().read_unaligned()))
        }
    }

    #[inline(always)]
    unsafe fn load_e4m3(from: *const u8) -> Self {
        // SAFETY: the caller promises that the CPU has NEON and that `from` spans 4 elements.
        unsafe {
            let shifted = vget_low_s16(vshll_n_s8::<7>(vcreate_s8(
                from.cast::<u32>().read_unaligned().into(),
            )));
            let fields = vand_s16(shifted, vdup_n_s16(!0x4000));
            let carried = vadd_s16(fields, vdup_n_s16(0x80));
            let half = vorr_s16(fields, vand_s16(carried, vdup_n_s16(0x4000)));
            vmulq_n_f32(Self::load_f16((&raw const half).cast()), 256.0)
        }
    }

    #[inline(always)]
    unsafe fn load_e5m2(from: *const u8) -> Self {
        // SAFETY: the caller promises that the CPU has NEON and that `from` spans 4 elements.
        unsafe {
            let half = vget_low_u16(vshll_n_u8::<8>(vcreate_u8(
                from.cast::<u32>().read_unaligned().into(),
            )));
            Self::load_f16((&raw const half).cast())
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller promises that the CPU has NEON and that `to` spans 4 elements.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        // SAFETY: the caller promises that the CPU has NEON.
        unsafe { vfmaq_f32(self, a, b) }
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        // SAFETY: the caller promises that the CPU has NEON.
        unsafe { [vzip1q_f32(self, other), vzip2q_f32(self, other)] }
    }
}
