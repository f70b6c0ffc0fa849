//! `copy`, `widen` and `narrow`.

use fastrand::Rng;
use symheap_core::DType;
use symheap_simd::{Isa, Store, copy, narrow, widen};

use crate::memory::{Buffer, assert_same};
use crate::reference::Format;

fn converted(values: &[u64], from: DType, to: DType) -> Vec<u64> {
    values.iter().map(|&bits| Format::of(to).encode(Format::of(from).decode(bits))).collect()
}

pub fn check_widen(dtype: DType, values: &[u64], expected: &[u64]) {
    let mut from = Buffer::new(dtype, values, 3);
    for isa in Isa::available() {
        let mut to = Buffer::blank(DType::F32, values.len(), 5);
        // SAFETY: both buffers hold that many values.
        unsafe { widen(isa, dtype, from.start(), to.start().cast(), values.len()) };
        assert_same(&to.values(), expected, (isa, dtype));
    }
}

pub fn check_narrow(dtype: DType, values: &[u64], expected: &[u64]) {
    let mut from = Buffer::new(DType::F32, values, 3);
    for isa in Isa::available() {
        let mut to = Buffer::blank(dtype, values.len(), 5);
        // SAFETY: both buffers hold that many values.
        unsafe { narrow(isa, dtype, from.start().cast(), to.start(), values.len()) };
        assert_same(&to.values(), expected, (isa, dtype));
    }
}

#[test]
fn every_short_float_widens_exactly() {
    let all: Vec<u64> = (0..1 << 16).collect();
    for dtype in [DType::F16, DType::Bf16] {
        check_widen(dtype, &all, &converted(&all, dtype, DType::F32));
    }
}

#[test]
fn every_short_float_and_every_tie_between_two_narrows_to_nearest_even() {
    // f16 drops at least 13 bits, so every number and tie of either type ends in 12 zeros.
    let around = |bits: u32| [bits.wrapping_sub(1), bits, bits + 1].map(u64::from);
    let values: Vec<u64> = (0..1 << 20).flat_map(|high| around(high << 12)).collect();
    for dtype in [DType::F16, DType::Bf16] {
        check_narrow(dtype, &values, &converted(&values, DType::F32, dtype));
    }
}

#[test]
fn narrowing_matches_known_encodings() {
    let bits = |values: [f32; 6]| values.map(|x| u64::from(x.to_bits()));
    let f16 = bits([1.0, 65519.0, 65520.0, 6e-8, -2051.0, -f32::NAN]);
    check_narrow(DType::F16, &f16, &[0x3c00, 0x7bff, 0x7c00, 1, 0xe802, 0x7e00]);
    let bf16 = bits([1.0, 257.0, f32::MAX, 1e-40, -259.0, -f32::NAN]);
    check_narrow(DType::Bf16, &bf16, &[0x3f80, 0x4380, 0x7f80, 1, 0xc382, 0x7fc0]);
}

#[test]
fn f32_is_copied_bit_for_bit() {
    let values = [0x8000_0000, 0x8000_0001, 0xffff_ffff, 0x7fc0_0000, 0];
    check_widen(DType::F32, &values, &values);
    check_narrow(DType::F32, &values, &values);
}

#[test]
fn copies_are_exact_at_any_length_and_alignment() {
    let rng = &mut Rng::with_seed(8);
    for bytes in (0..=260).chain([4095, 4096, 70_001]) {
        let values: Vec<u64> = (0..bytes).map(|_| rng.u64(..256)).collect();
        let mut from = Buffer::new(DType::U8, &values, rng.usize(..64));
        for (isa, skew) in
            Isa::available().flat_map(|isa| [0, 1, 16, 37, 63].map(|skew| (isa, skew)))
        {
            for store in [Store::Cached, Store::Streaming] {
                let mut to = Buffer::blank(DType::U8, bytes, skew);
                // SAFETY: both buffers hold that many bytes.
                unsafe { copy(isa, from.start(), to.start(), bytes, store) };
                assert_same(&to.values(), &values, (isa, store, skew));
            }
        }
    }
}
