//! The input types, and how they become f32 vectors.

use std::ptr;

use symheap_core::{Bf16, F8E4M3, F8E5M2, F16};

use crate::vector::{MAX_LANES, Vector};

/// An input type.
pub trait Element: Copy + Default {
    /// Widens one vector's worth of elements, on the terms of [`Vector`].
    unsafe fn load<V: Vector>(from: *const Self) -> V;

    /// Widens the first `count` elements, or a vector's worth if that is less. Other lanes are zero.
    #[inline(always)]
    unsafe fn load_at_most<V: Vector>(from: *const Self, count: usize) -> V {
        // SAFETY: no more than `count` elements are read, and `padded` spans any vector.
        unsafe {
            if count >= V::LANES {
                return Self::load(from);
            }
            let mut padded = [Self::default(); MAX_LANES];
            let bytes = count * size_of::<Self>();
            ptr::copy_nonoverlapping(from.cast::<u8>(), padded.as_mut_ptr().cast(), bytes);
            Self::load(padded.as_ptr())
        }
    }
}

macro_rules! element {
    ($type:ty, $load:ident) => {
        impl Element for $type {
            #[inline(always)]
            unsafe fn load<V: Vector>(from: *const Self) -> V {
                // SAFETY: the terms are the same.
                unsafe { V::$load(from.cast()) }
            }
        }
    };
}

element!(f32, load);
element!(F16, load_f16);
element!(Bf16, load_bf16);
element!(F8E4M3, load_e4m3);
element!(F8E5M2, load_e5m2);
