//! 64-bit Arm.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::must_cast;
use symheap_core::{DType, Op};

use super::{NAN_F32, NAN_F64, Vector, lanes, short};
use crate::kernel::{Job, Kernel};

#[derive(Clone, Copy)]
pub(crate) struct Neon(uint8x16_t);

impl Vector for Neon {
    const BYTES: usize = 16;

    unsafe fn run<K: Kernel>(job: &Job) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(job) }
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { vld1q_u8(from) })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, bytes: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(must_cast(unsafe { short::read(from, bytes) }))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { vst1q_u8(to, self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { short::write(must_cast(self.0), to, bytes) }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller's promise; the two halves make 16 bytes.
        unsafe {
            asm!(
                "stnp {low:d}, {high:d}, [{to}]",
                low = in(vreg) vget_low_u8(self.0),
                high = in(vreg) vget_high_u8(self.0),
                to = in(reg) to,
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn combine(self, other: Self, lane: DType, op: Op) -> Self {
        use DType::*;
        let (a, b) = (self, other);
        // SAFETY: every 64-bit Arm CPU has the instructions.
        unsafe {
            match (op, lane) {
                (Op::Sum, F64) => lanes!(vaddq_f64, a, b),
                (Op::Sum, F32) => lanes!(vaddq_f32, a, b),
                (Op::Sum, U8) => lanes!(vaddq_u8, a, b),
                (Op::Sum, U16) => lanes!(vaddq_u16, a, b),
                (Op::Sum, U32) => lanes!(vaddq_u32, a, b),
                (Op::Sum, U64) => lanes!(vaddq_u64, a, b),

                (Op::Product, F64) => lanes!(vmulq_f64, a, b),
                (Op::Product, F32) => lanes!(vmulq_f32, a, b),
                (Op::Product, U8) => lanes!(vmulq_u8, a, b),
                (Op::Product, U16) => lanes!(vmulq_u16, a, b),
                (Op::Product, U32) => lanes!(vmulq_u32, a, b),
                (Op::Product, U64) => {
                    let (a, b): ([u64; 2], [u64; 2]) = (must_cast(a.0), must_cast(b.0));
                    Self(must_cast([a[0].wrapping_mul(b[0]), a[1].wrapping_mul(b[1])]))
                }

                // FMIN and FMAX order the zeros and pass NaNs on, just as promised.
                (Op::Min, F64) => lanes!(vminq_f64, a, b),
                (Op::Min, F32) => lanes!(vminq_f32, a, b),
                (Op::Min, I8) => lanes!(vminq_s8, a, b),
                (Op::Min, U8) => lanes!(vminq_u8, a, b),
                (Op::Min, I16) => lanes!(vminq_s16, a, b),
                (Op::Min, U16) => lanes!(vminq_u16, a, b),
                (Op::Min, I32) => lanes!(vminq_s32, a, b),
                (Op::Min, U32) => lanes!(vminq_u32, a, b),
                (Op::Min, I64) => lanes!(vbslq_u8, lanes!(vcltq_s64, a, b), a, b),
                (Op::Min, U64) => lanes!(vbslq_u8, lanes!(vcltq_u64, a, b), a, b),

                (Op::Max, F64) => lanes!(vmaxq_f64, a, b),
                (Op::Max, F32) => lanes!(vmaxq_f32, a, b),
                (Op::Max, I8) => lanes!(vmaxq_s8, a, b),
                (Op::Max, U8) => lanes!(vmaxq_u8, a, b),
                (Op::Max, I16) => lanes!(vmaxq_s16, a, b),
                (Op::Max, U16) => lanes!(vmaxq_u16, a, b),
                (Op::Max, I32) => lanes!(vmaxq_s32, a, b),
                (Op::Max, U32) => lanes!(vmaxq_u32, a, b),
                (Op::Max, I64) => lanes!(vbslq_u8, lanes!(vcgtq_s64, a, b), a, b),
                (Op::Max, U64) => lanes!(vbslq_u8, lanes!(vcgtq_u64, a, b), a, b),

                (Op::And, _) => lanes!(vandq_u8, a, b),
                (Op::Or, _) => lanes!(vorrq_u8, a, b),
                (Op::Xor, _) => lanes!(veorq_u8, a, b),
                _ => unreachable!(),
            }
        }
    }

    #[inline(always)]
    fn divide(self, divisor: f64, lane: DType) -> Self {
        // SAFETY: every 64-bit Arm CPU has the instructions.
        unsafe {
            match lane {
                DType::F64 => lanes!(vdivq_f64, self, Self(must_cast([divisor; 2]))),
                _ => lanes!(vdivq_f32, self, Self(must_cast([divisor as f32; 4]))),
            }
        }
    }

    #[inline(always)]
    fn canonical(self, lane: DType) -> Self {
        // SAFETY: every 64-bit Arm CPU has the instructions.
        unsafe {
            let (numbers, nan) = match lane {
                DType::F64 => (lanes!(vceqq_f64, self, self), must_cast([NAN_F64; 2])),
                _ => (lanes!(vceqq_f32, self, self), must_cast([NAN_F32; 4])),
            };
            lanes!(vbslq_u8, numbers, self, Self(nan))
        }
    }

    #[inline(always)]
    fn widen(self, dtype: DType) -> [Self; 2] {
        // SAFETY: every 64-bit Arm CPU has the instructions.
        unsafe {
            if dtype == DType::F16 {
                let halves = vreinterpretq_f16_u8(self.0);
                let (low, high) = (vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves));
                [Self(must_cast(low)), Self(must_cast(high))]
            } else {
                let zero = Self(vdupq_n_u8(0));
                [lanes!(vzip1q_u16, zero, self), lanes!(vzip2q_u16, zero, self)]
            }
        }
    }

    #[inline(always)]
    fn narrow([low, high]: [Self; 2], dtype: DType) -> Self {
        // SAFETY: every 64-bit Arm CPU has the instructions.
        unsafe {
            if dtype == DType::F16 {
                let halves = vcvt_high_f16_f32(vcvt_f16_f32(must_cast(low.0)), must_cast(high.0));
                Self(vreinterpretq_u8_f16(halves))
            } else {
                let (low, high) = (must_cast(low.0), must_cast(high.0));
                let (dropped, kept) = (vuzp1q_u16(low, high), vuzp2q_u16(low, high));
                // An odd number's last bit lifts a tie above one half.
                let dropped = vorrq_u16(dropped, vandq_u16(kept, vdupq_n_u16(1)));
                let minus_one_to_round_up = vcgtq_u16(dropped, vdupq_n_u16(0x8000));
                Self(must_cast(vsubq_u16(kept, minus_one_to_round_up)))
            }
        }
    }

    #[inline(always)]
    fn holds_nan([a, b]: [Self; 2], lane: DType) -> bool {
        // SAFETY: every 64-bit Arm CPU has the instructions.
        unsafe {
            match lane {
                DType::F64 => vmaxvq_f64(vmaxq_f64(must_cast(a.0), must_cast(b.0))).is_nan(),
                _ => vmaxvq_f32(vmaxq_f32(must_cast(a.0), must_cast(b.0))).is_nan(),
            }
        }
    }
}
