//! What the results must be, one value at a time. Values are held as their bits.

use symheap_core::{DType, Op};
use symheap_simd::Form;

/// The type of a dtype's values in `form`.
pub fn held_as(dtype: DType, form: Form) -> DType {
    if form == Form::Element { dtype } else { dtype.accumulator() }
}

/// A binary floating-point format.
#[derive(Clone, Copy)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Format {
    pub fn of(dtype: DType) -> Self {
        let (exponent_bits, fraction_bits) = match dtype {
            DType::F64 => (11, 52),
            DType::F32 => (8, 23),
            DType::F16 => (5, 10),
            DType::Bf16 => (8, 7),
            other => panic!("{other} is no float"),
        };
        Self { exponent_bits, fraction_bits }
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    pub fn least_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    pub fn infinity(self) -> u64 {
        self.sign() - self.least_normal()
    }

    pub fn nan(self) -> u64 {
        self.infinity() + self.least_normal() / 2
    }

    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    pub fn decode(self, bits: u64) -> f64 {
        if self.fraction_bits == 52 {
            return f64::from_bits(bits);
        }
        let (magnitude, fraction) = (bits % self.sign(), bits % self.least_normal());
        let unit = |exponent| power_of_two(exponent - self.bias() - self.fraction_bits as i32);
        let value = match (magnitude >> self.fraction_bits) as i32 {
            _ if magnitude > self.infinity() => f64::NAN,
            _ if magnitude == self.infinity() => f64::INFINITY,
            0 => fraction as f64 * unit(1),
            exponent => (self.least_normal() + fraction) as f64 * unit(exponent),
        };
        if bits == magnitude { value } else { -value }
    }

    /// Rounds to nearest, ties to even.
    pub fn encode(self, value: f64) -> u64 {
        if value.is_nan() {
            return self.nan();
        }
        if self.fraction_bits == 52 {
            return value.to_bits();
        }
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(1 - self.bias());
        if exponent > self.bias() {
            return sign | self.infinity();
        }
        let units = value.abs() / power_of_two(exponent - self.fraction_bits as i32);
        let below = ((exponent + self.bias() - 1) as u64) << self.fraction_bits;
        sign | (below + units.round_ties_even() as u64)
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// One kind of call to `Reducer::reduce`.
#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    pub dtype: DType,
    pub op: Op,
    pub ranks: usize,
    pub from: Form,
    pub to: Form,
}

impl Reduction {
    pub fn input(self) -> DType {
        held_as(self.dtype, self.from)
    }

    pub fn output(self) -> DType {
        held_as(self.dtype, self.to)
    }

    /// The result for one value of each operand.
    pub fn expect(self, values: impl Iterator<Item = u64>) -> u64 {
        let divides = self.op == Op::Avg && self.to == Form::Element;
        let divisor = if divides { self.ranks } else { 1 };
        if self.dtype.is_float() {
            self.floats(values, divisor)
        } else {
            self.integers(values, divisor)
        }
    }

    fn floats(self, values: impl Iterator<Item = u64>, divisor: usize) -> u64 {
        // f64 has over twice f32's precision, so rounding its result gives f32's own.
        let round = |x: f64| if self.dtype == DType::F64 { x } else { f64::from(x as f32) };
        let input = Format::of(self.input());
        let total = tree(values.map(|bits| input.decode(bits)).collect(), |a, b| match self.op {
            _ if a.is_nan() || b.is_nan() => f64::NAN,
            Op::Sum | Op::Avg => round(a + b),
            Op::Product => round(a * b),
            Op::Min => std::cmp::min_by(a, b, f64::total_cmp),
            Op::Max => std::cmp::max_by(a, b, f64::total_cmp),
            other => panic!("floats have no {other}"),
        });
        Format::of(self.output()).encode(round(total / round(divisor as f64)))
    }

    fn integers(self, values: impl Iterator<Item = u64>, divisor: usize) -> u64 {
        let spare = 128 - 8 * self.dtype.size();
        let signed = matches!(self.dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
        let unsigned = |x: i128| (x as u128) << spare >> spare;
        let wrap = |x: i128| if signed { x << spare >> spare } else { unsigned(x) as i128 };
        let total = tree(values.map(|bits| wrap(bits.into())).collect(), |a, b| {
            wrap(match self.op {
                Op::Sum | Op::Avg => a + b,
                Op::Product => a.wrapping_mul(b),
                Op::Min => a.min(b),
                Op::Max => a.max(b),
                Op::And => a & b,
                Op::Or => a | b,
                Op::Xor => a ^ b,
                other => panic!("the reference lacks {other}"),
            })
        });
        unsigned(total / divisor as i128) as u64
    }
}

/// Neighbours pair up, and an odd one out moves up a level unchanged.
fn tree<T: Copy>(mut level: Vec<T>, combine: impl Fn(T, T) -> T) -> T {
    while level.len() > 1 {
        let next = level.len().div_ceil(2);
        for index in 0..next {
            let left = level[2 * index];
            level[index] = level.get(2 * index + 1).map_or(left, |&right| combine(left, right));
        }
        level.truncate(next);
    }
    level[0]
}
