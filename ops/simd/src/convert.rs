//! Copies and conversions. Most are reductions of one operand.

use symheap_core::{DType, F8E4M3, F8E5M2, Op, copy_shared};

use crate::{Form, Isa, Reducer, Store, vectorized};

/// Copies `bytes` bytes.
///
/// # Safety
/// They are readable at `from` and writable at `to`, without overlap. Any alignment will do.
#[inline]
pub unsafe fn copy(isa: Isa, from: *const u8, to: *mut u8, bytes: usize, store: Store) {
    // SAFETY: the caller's promise.
    unsafe {
        match store {
            Store::Cached => copy_shared(from as usize, to as usize, bytes),
            Store::Streaming => {
                sum(isa, DType::U8).reduce(&[from], Form::Element, to, Form::Element, bytes, store)
            }
        }
    }
}

/// Converts `count` values of `dtype` to f32, exactly. A narrower NaN becomes the canonical
/// one; f32 is copied bit for bit.
///
/// # Safety
/// `count` aligned values are readable at `from` and writable at `to`, without overlap.
///
/// # Panics
/// If `dtype` is not f32, f16, bf16 or FP8.
pub unsafe fn widen(isa: Isa, dtype: DType, from: *const u8, to: *mut f32, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F8E4M3 => map(isa, from.cast(), to, count, F8E4M3::to_f32),
            DType::F8E5M2 => map(isa, from.cast(), to, count, F8E5M2::to_f32),
            _ => convert(isa, dtype, (from, Form::Element), (to.cast(), Form::Partial), count),
        }
    }
}

/// Rounds `count` values of f32 to `dtype`, ties to even. Subnormals are kept and a NaN becomes the
/// canonical one, except that f32 is copied bit for bit. FP8 saturates.
///
/// # Safety
/// `count` aligned values are readable at `from` and writable at `to`, without overlap.
///
/// # Panics
/// If `dtype` is not f32, f16, bf16 or FP8.
pub unsafe fn narrow(isa: Isa, dtype: DType, from: *const f32, to: *mut u8, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F8E4M3 => map(isa, from, to.cast(), count, F8E4M3::from_f32),
            DType::F8E5M2 => map(isa, from, to.cast(), count, F8E5M2::from_f32),
            _ => convert(isa, dtype, (from.cast(), Form::Partial), (to, Form::Element), count),
        }
    }
}

/// # Safety
/// As for [`widen`] and [`narrow`].
unsafe fn map<A, B>(isa: Isa, from: *const A, to: *mut B, count: usize, each: impl Fn(A) -> B) {
    vectorized(
        isa,
        #[inline(always)]
        move || {
            for index in 0..count {
                // SAFETY: the caller's promise.
                unsafe { to.add(index).write(each(from.add(index).read())) };
            }
        },
    );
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
    Reducer::new(isa, dtype, Op::Sum, 1).expect("every dtype but FP8 has a sum")
}
