//! What the result checks need of an element type.

use symheap::{Bf16, Element, F16};

pub trait Number: Element {
    /// For a float, a magnitude up to which it holds every integer, and f32 does too.
    const EXACT_UP_TO: Option<u64>;

    /// Integers wrap, and floats round to nearest.
    fn from_integer(value: i128) -> Self;

    fn to_integer(self) -> i128;

    /// What `Op::Avg` makes of this sum.
    fn average(sum: i128, ranks: usize) -> Self;

    /// A value that is not equal to this one.
    fn poison(self) -> Self;
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Number for $type {
            const EXACT_UP_TO: Option<u64> = None;

            fn from_integer(value: i128) -> Self {
                value as Self
            }

            fn to_integer(self) -> i128 {
                self.into()
            }

            fn average(sum: i128, ranks: usize) -> Self {
                (i128::from(sum as Self) / ranks as i128) as Self
            }

            fn poison(self) -> Self {
                !self
            }
        }
    )+};
}

macro_rules! floats {
    ($($type:ty: $exact:expr, $accumulator:ty, $narrow:path, $widen:path;)+) => {$(
        impl Number for $type {
            const EXACT_UP_TO: Option<u64> = Some($exact);

            fn from_integer(value: i128) -> Self {
                $narrow(value as i64 as $accumulator)
            }

            fn to_integer(self) -> i128 {
                ($widen(self) as i64).into()
            }

            fn average(sum: i128, ranks: usize) -> Self {
                $narrow(sum as i64 as $accumulator / ranks as $accumulator)
            }

            fn poison(self) -> Self {
                $narrow(<$accumulator>::NAN)
            }
        }
    )+};
}

integers!(i8, u8, i16, u16, i32, u32, i64, u64);
floats! {
    f64: 1 << 24, f64, f64::from, f64::from;
    f32: 1 << 24, f32, f32::from, f32::from;
    F16: 1 << 11, f32, F16::from_f32, F16::to_f32;
    Bf16: 1 << 8, f32, Bf16::from_f32, Bf16::to_f32;
}

pub fn count_wrong<T: Number>(output: &[T], expected: &dyn Fn(usize) -> T) -> u64 {
    output.iter().enumerate().filter(|&(at, &element)| element != expected(at)).count() as u64
}
