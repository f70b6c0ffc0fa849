//! Copies and conversions, which are reductions of one operand.

use std::ptr;

use symheap_core::{DType, Op};

use crate::{Form, Isa, Reducer, Store};

/// Copies `bytes` bytes.
///
/// # Safety
/// They are readable at `from` and writable at `to`, without overlap. Any alignment will do.
#[inline]
pub unsafe fn copy(isa: Isa, from: *const u8, to: *mut u8, bytes: usize, store: Store) {
    // SAFETY: the caller's promise.
    unsafe {
        match store {
            Store::Cached => ptr::copy_nonoverlapping(from, to, bytes),
            Store::Streaming => {
                sum(isa, DType::U8).reduce(&[from], Form::Element, to, Form::Element, bytes, store)
            }
        }
    }
}

/// Converts `count` values of `dtype` to f32, exactly. An f16 or bf16 NaN becomes the canonical
/// one; f32 is copied bit for bit.
///
/// # Safety
/// `count` aligned values are readable at `from` and writable at `to`, without overlap.
///
/// # Panics
/// If `dtype` is not f32, f16 or bf16.
pub unsafe fn widen(isa: Isa, dtype: DType, from: *const u8, to: *mut f32, count: usize) {
    // SAFETY: the caller's promise.
    unsafe { convert(isa, dtype, (from, Form::Element), (to.cast(), Form::Partial), count) }
}

/// Rounds `count` values of f32 to `dtype`, ties to even. Subnormals are kept and a NaN becomes the
/// canonical one, except that f32 is copied bit for bit.
///
/// # Safety
/// `count` aligned values are readable at `from` and writable at `to`, without overlap.
///
/// # Panics
/// If `dtype` is not f32, f16 or bf16.
pub unsafe fn narrow(isa: Isa, dtype: DType, from: *const f32, to: *mut u8, count: usize) {
    // SAFETY: the caller's promise.
    unsafe { convert(isa, dtype, (from.cast(), Form::Partial), (to, Form::Element), count) }
}

/// # Safety
/// As for [`widen`] and [`narrow`].
#[inline]
unsafe fn convert(
    isa: Isa,
    dtype: DType,
    (input, from): (*const u8, Form),
    (out, to): (*mut u8, Form),
    count: usize,
) {
    assert!(dtype.accumulator() == DType::F32, "{dtype} does not convert to or from f32");
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F32 => copy(isa, input, out, count * dtype.size(), Store::Cached),
            _ => sum(isa, dtype).reduce(&[input], from, out, to, count, Store::Cached),
        }
    }
}

fn sum(isa: Isa, dtype: DType) -> Reducer {
    Reducer::new(isa, dtype, Op::Sum, 1).expect("every dtype has a sum")
}
