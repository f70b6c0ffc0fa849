//! Matrices of a type that is chosen at run time, with filler between their rows.

use symheap::{Bf16, DType, F8E4M3, F8E5M2, F16, RawSlice};

const FILLER: u8 = 0x5a;

/// The bits of `value`, rounded to `dtype`.
pub fn encode(dtype: DType, value: f32) -> u32 {
    match dtype {
        DType::F16 => F16::from_f32(value).to_bits().into(),
        DType::Bf16 => Bf16::from_f32(value).to_bits().into(),
        DType::F8E4M3 => F8E4M3::from_f32(value).to_bits().into(),
        DType::F8E5M2 => F8E5M2::from_f32(value).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// The value of an output's `bits`.
pub fn decode(dtype: DType, bits: u32) -> f32 {
    match dtype {
        DType::F16 => F16::from_bits(bits as u16).to_f32(),
        DType::Bf16 => Bf16::from_bits(bits as u16).to_f32(),
        _ => f32::from_bits(bits),
    }
}

pub struct Array {
    words: Vec<u32>,
    dtype: DType,
    rows: usize,
    cols: usize,
    pub stride: usize,
}

impl Array {
    /// Nothing but filler, with `gap` elements after each row.
    pub fn blank(dtype: DType, [rows, cols]: [usize; 2], gap: usize) -> Self {
        let words = (rows * (cols + gap) * dtype.size()).div_ceil(4);
        Self {
            words: vec![u32::from_ne_bytes([FILLER; 4]); words],
            dtype,
            rows,
            cols,
            stride: cols + gap,
        }
    }

    pub fn filled(mut self, element: &dyn Fn(usize, usize) -> f32) -> Self {
        let Self { dtype, rows, cols, stride, .. } = self;
        for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
            let (size, bytes) = (dtype.size(), encode(dtype, element(row, col)).to_le_bytes());
            self.bytes()[(row * stride + col) * size..][..size].copy_from_slice(&bytes[..size]);
        }
        self
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: any bytes are a word's, and the other way round.
        unsafe { self.words.align_to_mut().1 }
    }

    pub fn raw(&mut self) -> RawSlice {
        RawSlice::new(self.words.as_mut_ptr().cast(), self.rows * self.stride, self.dtype)
    }

    /// The bits of the elements. The gaps must be as they were.
    pub fn bits(mut self) -> Vec<u32> {
        let (rows, cols, stride, size) = (self.rows, self.cols, self.stride, self.dtype.size());
        let mut bits = Vec::new();
        for row in 0..rows {
            let (elements, gap) =
                self.bytes()[row * stride * size..][..stride * size].split_at(cols * size);
            assert!(gap.iter().all(|&byte| byte == FILLER), "the gap after row {row} was written");
            let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &it| word << 8 | u32::from(it));
            bits.extend(elements.chunks(size).map(word));
        }
        bits
    }
}
