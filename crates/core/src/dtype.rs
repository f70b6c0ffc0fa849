use crate::named_enum;

named_enum! {
    /// The type of a buffer's elements.
    #[non_exhaustive]
    pub enum DType as "dtype" {
        /// IEEE binary64.
        F64 = "f64",
        /// IEEE binary32.
        F32 = "f32",
        /// IEEE binary16. Reductions accumulate in f32.
        F16 = "f16",
        /// bfloat16. Reductions accumulate in f32.
        Bf16 = "bf16",
        /// Signed, 8 bits.
        I8 = "i8",
        /// Unsigned, 8 bits.
        U8 = "u8",
        /// Signed, 16 bits.
        I16 = "i16",
        /// Unsigned, 16 bits.
        U16 = "u16",
        /// Signed, 32 bits.
        I32 = "i32",
        /// Unsigned, 32 bits.
        U32 = "u32",
        /// Signed, 64 bits.
        I64 = "i64",
        /// Unsigned, 64 bits.
        U64 = "u64",
        /// OCP FP8 with 4 bits of exponent and 3 of fraction. It cannot be reduced.
        F8E4M3 = "f8e4m3",
        /// OCP FP8 with 5 bits of exponent and 2 of fraction. It cannot be reduced.
        F8E5M2 = "f8e5m2",
    }
}

impl DType {
    /// The bytes of one element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::F32 | Self::F16 | Self::Bf16) || self.is_fp8()
    }

    /// Whether this is an 8-bit float, which can be moved and multiplied but not reduced.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2)
    }

    /// The type in which sums of this type accumulate.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 | Self::F8E4M3 | Self::F8E5M2 => Self::F32,
            other => other,
        }
    }
}

named_enum! {
    /// How a reduction combines the ranks' elements.
    #[non_exhaustive]
    pub enum Op as "op" {
        /// The sum. Integers wrap.
        Sum = "sum",
        /// The sum divided by the team's size, before rounding. Integers round toward zero.
        Avg = "avg",
        /// The product. Integers wrap.
        Product = "product",
        /// The least, with -0.0 below +0.0; NaN if any is NaN.
        Min = "min",
        /// The greatest, with +0.0 above -0.0; NaN if any is NaN.
        Max = "max",
        /// Bitwise and, of integers.
        And = "and",
        /// Bitwise or, of integers.
        Or = "or",
        /// Bitwise exclusive or, of integers.
        Xor = "xor",
    }
}

impl Op {
    /// Whether elements of `dtype` can be combined this way.
    pub const fn supports(self, dtype: DType) -> bool {
        let is_bitwise = matches!(self, Self::And | Self::Or | Self::Xor);
        !(dtype.is_fp8() || dtype.is_float() && is_bitwise)
    }
}
