//! What becomes of a product's f32 sums: scales, bias, activation and the one rounding.

use std::mem::MaybeUninit;
use std::slice;

use symheap_core::{Activation, DType, Op};
use symheap_simd::{Form, Isa, Reducer, Store, vectorized, widen};

use crate::activation::{gelu, gelu_tanh, silu};
use crate::blocking::pieces;
use crate::operands::Matrix;

/// The columns that are taken at a time. They and their bias stay in the L1 cache between steps.
const SPAN: usize = 1024;

/// The factors of the rows of a product, or of its columns.
#[derive(Clone, Copy, Debug)]
pub enum Scales {
    /// None.
    One,
    /// One for all.
    Tensor(*const f32),
    /// One for each.
    Each(*const f32),
}

/// `round(activation(sum × row scale × column scale + bias))`, with each step rounded to f32.
///
/// All instruction sets give the same bits, and a NaN is written as the canonical one. An activation
/// of `x` is within `2⁻²¹ · |x|` of the exact value, and if that is above 10⁻³⁰ in size, also within
/// 2 · 10⁻⁵ of it in proportion.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue {
    /// A's.
    pub row_scales: Scales,
    /// B's.
    pub col_scales: Scales,
    /// An element for each column, and their type: f32, f16 or bf16.
    pub bias: Option<(*const u8, DType)>,
    /// What comes last.
    pub activation: Option<Activation>,
}

#[repr(align(64))]
struct Floats(MaybeUninit<[f32; SPAN]>);

impl Scales {
    fn at(self, index: usize) -> Self {
        match self {
            Self::Each(first) => Self::Each(first.wrapping_add(index)),
            same => same,
        }
    }

    /// # Safety
    /// There is a first, and it is readable.
    unsafe fn first(self) -> f32 {
        match self {
            Self::One => 1.0,
            // SAFETY: the caller's promise.
            Self::Tensor(scale) | Self::Each(scale) => unsafe { scale.read() },
        }
    }
}

impl Epilogue {
    /// It only rounds.
    pub const NONE: Self =
        Self { row_scales: Scales::One, col_scales: Scales::One, bias: None, activation: None };

    /// Whether it only rounds.
    pub fn is_none(&self) -> bool {
        !self.scales() && self.bias.is_none() && self.activation.is_none()
    }

    /// That of the part of the product from `row` and `col` on.
    #[must_use]
    pub fn at(self, row: usize, col: usize) -> Self {
        Self {
            row_scales: self.row_scales.at(row),
            col_scales: self.col_scales.at(col),
            bias: self.bias.map(|(bias, dtype)| (bias.wrapping_add(col * dtype.size()), dtype)),
            ..self
        }
    }

    /// Writes the results for `sums` as rows of `dtype` that are `stride` elements apart.
    ///
    /// # Safety
    /// `sums` is row-major f32. It, the scales and the bias are aligned and readable, and `out` is
    /// aligned and writable. `out` overlaps none of them, except that f32 may replace its own sum.
    ///
    /// # Panics
    /// If `dtype` or the bias's is not f32, f16 or bf16.
    pub unsafe fn apply(&self, isa: Isa, sums: Matrix, out: *mut u8, dtype: DType, stride: usize) {
        let rounder = Reducer::new(isa, dtype, Op::Sum, 1);
        let rounder = rounder.filter(|_| dtype.accumulator() == DType::F32);
        let rounder = rounder.expect("an output is f32, f16 or bf16");
        let mut room = [const { Floats(MaybeUninit::uninit()) }; 2];
        let [values, wide_bias] = room.each_mut().map(|floats| floats.0.as_mut_ptr().cast::<f32>());
        let span = if self.is_none() { sums.cols.max(1) } else { SPAN };
        for cols in pieces(0..if sums.rows == 0 { 0 } else { sums.cols }, span) {
            let len = cols.len();
            // SAFETY: the caller's promise, and `values` and `wide_bias` are used only for a span.
            unsafe {
                let bias = self.at(0, cols.start).bias.map(|(bias, dtype)| {
                    widen(isa, dtype, bias, wide_bias, len);
                    slice::from_raw_parts(wide_bias, len)
                });
                for row in 0..sums.rows {
                    let mut from = sums.address(row, cols.start);
                    if !self.is_none() {
                        values.copy_from_nonoverlapping(from.cast(), len);
                        let values = slice::from_raw_parts_mut(values, len);
                        self.at(row, cols.start).transform(isa, values, bias);
                        from = values.as_ptr().cast();
                    }
                    let to = out.add((row * stride + cols.start) * dtype.size());
                    rounder.reduce(&[from], Form::Partial, to, Form::Element, len, Store::Cached);
                }
            }
        }
    }

    fn scales(&self) -> bool {
        !matches!((self.row_scales, self.col_scales), (Scales::One, Scales::One))
    }

    /// # Safety
    /// The scales are readable for a row of `values`, which is not empty.
    unsafe fn transform(&self, isa: Isa, values: &mut [f32], bias: Option<&[f32]>) {
        // SAFETY: the caller's promise.
        let (of_row, of_col) = unsafe { (self.row_scales.first(), self.col_scales.first()) };
        vectorized(
            isa,
            #[inline(always)]
            || {
                if let Scales::Each(scales) = self.col_scales {
                    for (col, value) in values.iter_mut().enumerate() {
                        // SAFETY: the caller's promise.
                        *value = *value * of_row * unsafe { scales.add(col).read() };
                    }
                } else if self.scales() {
                    for value in &mut *values {
                        *value = *value * of_row * of_col;
                    }
                }
                for (value, bias) in values.iter_mut().zip(bias.unwrap_or_default()) {
                    *value += bias;
                }
                macro_rules! each {
                    ($function:ident) => {
                        for value in values {
                            *value = $function(*value);
                        }
                    };
                }
                match self.activation {
                    None => {}
                    Some(Activation::Gelu) => each!(gelu),
                    Some(Activation::GeluTanh) => each!(gelu_tanh),
                    Some(Activation::Silu) => each!(silu),
                    Some(other) => unreachable!("{other} has no kernel"),
                }
            },
        );
    }
}
