//! Sixteen bytes in plain Rust, which the compiler vectorises where it can.

use bytemuck::{Pod, must_cast};
use symheap_core::{DType, Op};

use super::{NAN_F32, NAN_F64, Vector, short};
use crate::kernel::{Job, Kernel};

#[derive(Clone, Copy)]
pub(crate) struct Portable([u8; 16]);

impl Portable {
    #[inline(always)]
    fn zip<T: Pod, const N: usize>(self, other: Self, each: impl Fn(T, T) -> T) -> Self {
        let (mut lanes, others): ([T; N], [T; N]) = (must_cast(self.0), must_cast(other.0));
        for lane in 0..N {
            lanes[lane] = each(lanes[lane], others[lane]);
        }
        Self(must_cast(lanes))
    }

    #[inline(always)]
    fn map<T: Pod, const N: usize>(self, each: impl Fn(T) -> T) -> Self {
        self.zip::<T, N>(self, |lane, _| each(lane))
    }
}

impl Vector for Portable {
    const BYTES: usize = 16;

    unsafe fn run<K: Kernel>(job: &Job) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(job) }
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[u8; 16]>().read() })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, bytes: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { short::read(from, bytes) }.to_ne_bytes())
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[u8; 16]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { short::write(u128::from_ne_bytes(self.0), to, bytes) }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.store(to) }
    }

    #[inline(always)]
    fn combine(self, other: Self, lane: DType, op: Op) -> Self {
        macro_rules! zip {
            ($lane:ty, $each:expr) => {
                self.zip::<$lane, { 16 / size_of::<$lane>() }>(other, $each)
            };
        }
        macro_rules! integers {
            ($lane:ty) => {
                match op {
                    Op::Sum => zip!($lane, <$lane>::wrapping_add),
                    Op::Product => zip!($lane, <$lane>::wrapping_mul),
                    Op::Min => zip!($lane, Ord::min),
                    Op::Max => zip!($lane, Ord::max),
                    Op::And => zip!($lane, |a, b| a & b),
                    Op::Or => zip!($lane, |a, b| a | b),
                    Op::Xor => zip!($lane, |a, b| a ^ b),
                    _ => unreachable!(),
                }
            };
        }
        macro_rules! floats {
            ($lane:ty) => {{
                // Asked both ways round, a comparison gives both zeros, or a NaN and the other
                // value. Or-ing the two answers keeps the minus sign and the NaN.
                let least = |a: $lane, b: $lane| {
                    let (one, another) = (if a < b { a } else { b }, if b < a { b } else { a });
                    <$lane>::from_bits(one.to_bits() | another.to_bits())
                };
                match op {
                    Op::Sum => zip!($lane, |a, b| a + b),
                    Op::Product => zip!($lane, |a, b| a * b),
                    Op::Min => zip!($lane, least),
                    Op::Max => zip!($lane, |a, b| -least(-a, -b)),
                    _ => unreachable!(),
                }
            }};
        }
        match lane {
            DType::F64 => floats!(f64),
            DType::F32 => floats!(f32),
            DType::I8 => integers!(i8),
            DType::U8 => integers!(u8),
            DType::I16 => integers!(i16),
            DType::U16 => integers!(u16),
            DType::I32 => integers!(i32),
            DType::U32 => integers!(u32),
            DType::I64 => integers!(i64),
            DType::U64 => integers!(u64),
            _ => unreachable!(),
        }
    }

    #[inline(always)]
    fn divide(self, divisor: f64, lane: DType) -> Self {
        match lane {
            DType::F64 => self.map::<f64, 2>(|x| x / divisor),
            _ => self.map::<f32, 4>(|x| x / divisor as f32),
        }
    }

    #[inline(always)]
    fn canonical(self, lane: DType) -> Self {
        // On the bits, since the optimiser may take one NaN for another.
        match lane {
            DType::F64 => {
                self.map::<u64, 2>(|x| if f64::from_bits(x).is_nan() { NAN_F64 } else { x })
            }
            _ => self.map::<u32, 4>(|x| if f32::from_bits(x).is_nan() { NAN_F32 } else { x }),
        }
    }

    #[inline(always)]
    fn widen(self, dtype: DType) -> [Self; 2] {
        let narrow: [u16; 8] = must_cast(self.0);
        let wide = match dtype {
            DType::F16 => widen_f16(narrow),
            _ => narrow.map(|bits| f32::from_bits(u32::from(bits) << 16)),
        };
        must_cast::<_, [[u8; 16]; 2]>(wide).map(Self)
    }

    #[inline(always)]
    fn narrow([low, high]: [Self; 2], dtype: DType) -> Self {
        let wide: [f32; 8] = must_cast([low.0, high.0]);
        Self(must_cast(match dtype {
            DType::F16 => narrow_f16(wide),
            _ => wide.map(|x| shift_to_even(x.to_bits(), 16) as u16),
        }))
    }

    #[inline(always)]
    fn holds_nan([a, b]: [Self; 2], lane: DType) -> bool {
        let either = |a: bool, b: bool| if a | b { !0 } else { 0 };
        let nans = match lane {
            DType::F64 => a.zip::<f64, 2>(b, |a, b| f64::from_bits(either(a.is_nan(), b.is_nan()))),
            _ => a.zip::<f32, 4>(b, |a, b| f32::from_bits(either(a.is_nan(), b.is_nan()) as u32)),
        };
        nans.0 != [0; 16]
    }
}

/// The fraction bits that f32 has beyond f16's.
const EXTRA_BITS: u32 = 13;
/// The difference between their exponent biases, in the place of f32's exponent.
const REBIAS: u32 = (127 - 15) << 23;
const F16_INFINITY: u32 = 0x7c00;
const F16_NAN: u32 = 0x7e00;
const F16_LEAST_NORMAL: u32 = 0x400;
/// The floats from here up are spaced as f16's subnormals are.
const SUBNORMAL_BASE: f32 = 0.5;

// These two are not inlined, since a kernel would hold many copies.
#[inline(never)]
fn widen_f16(lanes: [u16; 8]) -> [f32; 8] {
    let mut wide = [0.0; 8];
    for (wide, bits) in wide.iter_mut().zip(lanes) {
        let (sign, magnitude) = (u32::from(bits & 0x8000), u32::from(bits & 0x7fff));
        let subnormal = f32::from_bits(SUBNORMAL_BASE.to_bits() + magnitude) - SUBNORMAL_BASE;
        let rebias = if magnitude < F16_INFINITY { REBIAS } else { 2 * REBIAS };
        let normal = (magnitude << EXTRA_BITS) + rebias;
        let magnitude = if magnitude < F16_LEAST_NORMAL { subnormal.to_bits() } else { normal };
        *wide = f32::from_bits(sign << 16 | magnitude);
    }
    wide
}

#[inline(never)]
fn narrow_f16(lanes: [f32; 8]) -> [u16; 8] {
    let mut narrow = [0; 8];
    for (narrow, x) in narrow.iter_mut().zip(lanes) {
        let subnormal = (x.abs() + SUBNORMAL_BASE).to_bits() - SUBNORMAL_BASE.to_bits();
        let normal = shift_to_even(x.abs().to_bits().saturating_sub(REBIAS), EXTRA_BITS);
        let number = if normal < F16_LEAST_NORMAL { subnormal } else { normal.min(F16_INFINITY) };
        *narrow = (x.to_bits() >> 16 & 0x8000 | if x.is_nan() { F16_NAN } else { number }) as u16;
    }
    narrow
}

/// Shifts right, rounding to nearest with ties to even.
#[inline(always)]
fn shift_to_even(bits: u32, by: u32) -> u32 {
    bits.wrapping_add((1 << (by - 1)) - 1 + (bits >> by & 1)) >> by
}
