//! The types that buffers can hold.

use std::fmt::Debug;

use symheap_core::{Bf16, DType, F8E4M3, F8E5M2, F16};

mod sealed {
    pub trait Plain {}

    pub trait Word {
        fn to_word(self) -> u64;
        fn from_word(word: u64) -> Self;
    }
}

pub(crate) use sealed::Word;

/// A number that can travel between ranks. Every bit pattern is a valid one.
pub trait Element:
    sealed::Plain + Copy + Default + PartialEq + Debug + Send + Sync + 'static
{
    /// The type's name at run time.
    const DTYPE: DType;
}

/// An integer that can be changed atomically, and waited on.
pub trait Atomic: Element + Ord + Word {}

macro_rules! elements {
    ($($type:ty => $dtype:ident),+) => {$(
        impl sealed::Plain for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}

elements!(f64 => F64, f32 => F32, F16 => F16, Bf16 => Bf16, F8E4M3 => F8E4M3, F8E5M2 => F8E5M2);
elements!(i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64);

macro_rules! atomics {
    ($($type:ty),+) => {$(
        impl Word for $type {
            fn to_word(self) -> u64 {
                self as u64
            }

            fn from_word(word: u64) -> Self {
                word as Self
            }
        }

        impl Atomic for $type {}
    )+};
}

atomics!(i32, u32, i64, u64);
