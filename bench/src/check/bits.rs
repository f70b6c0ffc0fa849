//! Elements as the low bits of a `u64`, so that little code has to be generic.

use symheap::{Bf16, DType, Element, F8E4M3, F8E5M2, F16};

use super::fp8;

/// Fills guards, gaps and outputs. As any float it is a NaN, and not the one that reductions give.
const POISON: u64 = 0x7ffb_7fdb_7feb_7fcd;

pub trait Bits: Element {
    /// Takes the low bits.
    fn pack(bits: u64) -> Self;

    /// The high bits are zero.
    fn unpack(self) -> u64;
}

macro_rules! bits {
    ($($type:ty as $word:ty: $pack:expr, $unpack:expr;)+) => {$(
        impl Bits for $type {
            fn pack(bits: u64) -> Self {
                $pack(bits as $word)
            }

            fn unpack(self) -> u64 {
                u64::from($unpack(self))
            }
        }
    )+};
}

bits! {
    f64 as u64: f64::from_bits, f64::to_bits;
    f32 as u32: f32::from_bits, f32::to_bits;
    F16 as u16: F16::from_bits, F16::to_bits;
    Bf16 as u16: Bf16::from_bits, Bf16::to_bits;
    F8E4M3 as u8: F8E4M3::from_bits, F8E4M3::to_bits;
    F8E5M2 as u8: F8E5M2::from_bits, F8E5M2::to_bits;
    i8 as u8: u8::cast_signed, i8::cast_unsigned;
    i16 as u16: u16::cast_signed, i16::cast_unsigned;
    i32 as u32: u32::cast_signed, i32::cast_unsigned;
    i64 as u64: u64::cast_signed, i64::cast_unsigned;
    u8 as u8: u8::from, u8::from;
    u16 as u16: u16::from, u16::from;
    u32 as u32: u32::from, u32::from;
    u64 as u64: u64::from, u64::from;
}

/// Calls a generic function with the element type that a `DType` names.
macro_rules! typed {
    ($dtype:expr, $function:ident $arguments:tt) => {
        typed!($dtype, $function $arguments for F64: f64, F32: f32, F16: symheap::F16,
            Bf16: symheap::Bf16, I8: i8, U8: u8, I16: i16, U16: u16, I32: i32, U32: u32, I64: i64,
            U64: u64, F8E4M3: symheap::F8E4M3, F8E5M2: symheap::F8E5M2)
    };
    ($dtype:expr, $function:ident $arguments:tt for matmuls) => {
        typed!($dtype, $function $arguments for F32: f32, F16: symheap::F16, Bf16: symheap::Bf16)
    };
    ($dtype:expr, $function:ident $arguments:tt for $($name:ident: $type:ty),+) => {
        match $dtype {
            $(symheap::DType::$name => $function::<$type> $arguments,)+
            other => unreachable!("the suite has no element type for {other}"),
        }
    };
}

pub(super) use typed;

pub fn pack_all<T: Bits>(bits: &[u64]) -> Vec<T> {
    bits.iter().copied().map(T::pack).collect()
}

pub fn unpack_all<T: Bits>(elements: &[T]) -> Vec<u64> {
    elements.iter().copied().map(T::unpack).collect()
}

/// All bits of an element.
pub fn mask(dtype: DType) -> u64 {
    u64::MAX >> (64 - 8 * dtype.size())
}

pub fn top_bit(dtype: DType) -> u64 {
    1 << (8 * dtype.size() - 1)
}

pub fn poison(dtype: DType) -> u64 {
    POISON & mask(dtype)
}

/// The stored bits of a float's significand.
pub fn fraction_bits(dtype: DType) -> u32 {
    match dtype {
        DType::F64 => 52,
        DType::F32 => 23,
        DType::F16 => 10,
        _ => 7,
    }
}

pub fn infinity(dtype: DType) -> u64 {
    (top_bit(dtype) - 1) >> fraction_bits(dtype) << fraction_bits(dtype)
}

pub fn canonical_nan(dtype: DType) -> u64 {
    infinity(dtype) | 1 << (fraction_bits(dtype) - 1)
}

pub fn to_float(dtype: DType, bits: u64) -> f64 {
    match dtype {
        DType::F64 => f64::pack(bits),
        DType::F32 => f32::pack(bits).into(),
        DType::F16 => F16::pack(bits).to_f32().into(),
        DType::F8E4M3 | DType::F8E5M2 => fp8::decode(dtype, bits),
        _ => Bf16::pack(bits).to_f32().into(),
    }
}

/// Narrow types are rounded through f32, as their accumulators are.
pub fn from_float(dtype: DType, value: f64) -> u64 {
    match dtype {
        _ if value.is_nan() => canonical_nan(dtype),
        DType::F64 => value.unpack(),
        DType::F8E4M3 | DType::F8E5M2 => fp8::encode(dtype, value),
        DType::F32 => (value as f32).unpack(),
        DType::F16 => F16::from_f32(value as f32).unpack(),
        _ => Bf16::from_f32(value as f32).unpack(),
    }
}

pub fn to_integer(dtype: DType, bits: u64) -> i128 {
    let is_signed = matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
    let sign = if is_signed { bits & top_bit(dtype) } else { 0 };
    i128::from(bits) - 2 * i128::from(sign)
}

pub fn show(dtype: DType, bits: u64) -> String {
    match dtype.is_float() {
        true => format!("{:?} ({bits:#x})", to_float(dtype, bits)),
        false => to_integer(dtype, bits).to_string(),
    }
}
