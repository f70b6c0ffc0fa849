//! An array whose type is known only at run time, with its elements seen as f64.

use std::ops::Range;

use symheap::{Bf16, DType, F8E4M3, F8E5M2, F16, RawSlice, World};

use super::args::Buffers;
use super::memory::{Array, pieces};
use crate::stop::{Stop, together};

/// What an element must be, and by how much it may miss that.
pub type Expectation<'a> = dyn Fn(usize) -> (f64, f64) + 'a;

/// It holds a float of up to 32 bits, or `i32`.
pub struct Tensor<'a> {
    bytes: Array<'a, u8>,
    pub dtype: DType,
    pub len: usize,
}

impl<'a> Tensor<'a> {
    /// All ranks call it, with the same `len`.
    pub fn new(world: &'a World, kind: Buffers, dtype: DType, len: usize) -> Result<Self, Stop> {
        Ok(Self { bytes: Array::new(world, kind, len * dtype.size())?, dtype, len })
    }

    /// All ranks call it.
    pub fn with(self, value: &dyn Fn(usize) -> f64) -> Result<Self, Stop> {
        self.fill(value).map(|()| self)
    }

    pub fn address(&self) -> usize {
        self.bytes.as_ptr() as usize
    }

    pub fn raw(&self) -> RawSlice {
        self.first(self.len)
    }

    pub fn first(&self, len: usize) -> RawSlice {
        assert!(len <= self.len);
        RawSlice::new(self.bytes.as_ptr().cast(), len, self.dtype)
    }

    /// All ranks call it, while no call is using the tensor.
    pub fn fill(&self, value: &dyn Fn(usize) -> f64) -> Result<(), Stop> {
        let size = self.dtype.size();
        let filled = pieces(self.len).try_for_each(|piece| {
            let mut bytes = Vec::with_capacity(piece.len() * size);
            for index in piece.clone() {
                bytes.extend(&encode(self.dtype, value(index)).to_le_bytes()[..size]);
            }
            self.bytes.write(piece.start * size, &bytes)
        });
        together(self.bytes.world, filled)
    }

    /// Makes every element wrong, so that one that a call leaves alone is counted.
    pub fn poison(&self) -> Result<(), Stop> {
        self.fill(&|_| if self.dtype == DType::I32 { -1.0 } else { f64::NAN })
    }

    pub fn read(&self, range: Range<usize>) -> Result<Vec<f64>, Stop> {
        let size = self.dtype.size();
        let bytes = self.bytes.read(range.start * size..range.end * size)?;
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        Ok(bytes.chunks(size).map(|bytes| decode(self.dtype, word(bytes))).collect())
    }

    /// Among the first `len` elements.
    pub fn count_wrong(&self, len: usize, expected: &Expectation) -> Result<u64, Stop> {
        let wrong_in = |piece: Range<usize>| {
            let found = self.read(piece.clone())?;
            Ok(piece.zip(found).filter(|&(at, found)| !meets(found, expected(at))).count() as u64)
        };
        pieces(len).map(wrong_in).sum()
    }
}

fn meets(found: f64, (expected, tolerance): (f64, f64)) -> bool {
    found == expected || (found - expected).abs() <= tolerance
}

/// The nearest value that `dtype` holds.
pub fn round(dtype: DType, value: f64) -> f64 {
    decode(dtype, encode(dtype, value))
}

/// No less than the distance from `value` to the next value of `dtype`.
pub fn spacing(dtype: DType, value: f64) -> f64 {
    let magnitude = encode(dtype, value.abs()).max(1);
    2.0 * (decode(dtype, magnitude) - decode(dtype, magnitude - 1))
}

fn encode(dtype: DType, value: f64) -> u32 {
    match dtype {
        DType::I32 => (value as i32).cast_unsigned(),
        DType::F16 => F16::from_f32(value as f32).to_bits().into(),
        DType::Bf16 => Bf16::from_f32(value as f32).to_bits().into(),
        DType::F8E4M3 => F8E4M3::from_f32(value as f32).to_bits().into(),
        DType::F8E5M2 => F8E5M2::from_f32(value as f32).to_bits().into(),
        _ => (value as f32).to_bits(),
    }
}

fn decode(dtype: DType, bits: u32) -> f64 {
    match dtype {
        DType::I32 => bits.cast_signed().into(),
        DType::F16 => F16::from_bits(bits as u16).to_f32().into(),
        DType::Bf16 => Bf16::from_bits(bits as u16).to_f32().into(),
        DType::F8E4M3 => F8E4M3::from_bits(bits as u8).to_f32().into(),
        DType::F8E5M2 => F8E5M2::from_bits(bits as u8).to_f32().into(),
        _ => f32::from_bits(bits).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn poison_and_a_far_value_miss_an_expectation_and_a_neighbour_meets_it() {
        let expectation = (3.0, spacing(DType::Bf16, 3.0));
        assert!(meets(3.0 + 1.0 / 64.0, expectation));
        assert!(!meets(3.0 + 3.0 / 64.0, expectation));
        for dtype in [DType::F32, DType::F16, DType::Bf16, DType::F8E4M3, DType::F8E5M2] {
            assert!(!meets(round(dtype, f64::NAN), (0.0, f64::MAX)), "{dtype}");
        }
    }
}
