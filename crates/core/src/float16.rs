use std::fmt;

macro_rules! float16 {
    ($(#[$meta:meta])* $name:ident, $half:ty) => {
        $(#[$meta])*
        ///
        /// It has the layout of its `u16` bits, and compares as a float does.
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u16);

        impl $name {
            /// The number with these bits.
            pub const fn from_bits(bits: u16) -> Self {
                Self(bits)
            }

            /// The number's bits.
            pub const fn to_bits(self) -> u16 {
                self.0
            }

            /// The nearest number to `value`, ties to even.
            pub fn from_f32(value: f32) -> Self {
                Self(<$half>::from_f32(value).to_bits())
            }

            /// The same value as an `f32`.
            pub fn to_f32(self) -> f32 {
                <$half>::from_bits(self.0).to_f32()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }
    };
}

float16!(
    /// An IEEE binary16 number.
    F16,
    half::f16
);
float16!(
    /// A bfloat16 number.
    Bf16,
    half::bf16
);
