//! What calls accept as their buffers.

use std::sync::Arc;

use symheap_core::{MemoryKind, Result};

use crate::matmul::{Untyped, plain_factor};
use crate::{Element, Factor, RawFactor, RawSlice};

pub(crate) mod sealed {
    use super::{Factor, RawSlice, Result};

    pub trait Readable<T>: Factor<T> {
        fn readable(&self) -> Result<RawSlice>;
    }

    pub trait Writable<T> {
        fn writable(&mut self) -> Result<RawSlice>;
    }
}

use sealed::{Readable, Writable};

/// Elements that a call reads: a slice, array or `Vec`, a [`Buffer`](crate::Buffer) or a part of
/// one, or a reference, `Box` or `Arc` of those.
pub trait Input<T: Element>: Readable<T> {}

impl<T: Element, I: Readable<T> + ?Sized> Input<T> for I {}

/// Elements that a call writes: any [`Input`] that is held exclusively.
pub trait Output<T: Element>: Writable<T> {}

impl<T: Element, O: Writable<T> + ?Sized> Output<T> for O {}

fn ordinary<T: Element>(address: *const T, len: usize) -> Result<RawSlice> {
    Ok(RawSlice {
        address: address as usize,
        len,
        dtype: T::DTYPE,
        is_lent: false,
        memory: Some(MemoryKind::Host),
    })
}

macro_rules! slices {
    ($([$($generics:tt)*] $type:ty),+) => {$(
        impl<T: Element, $($generics)*> Readable<T> for $type {
            #[inline]
            fn readable(&self) -> Result<RawSlice> {
                ordinary(self.as_ptr(), self.len())
            }
        }

        plain_factor!([$($generics)*] $type);

        impl<T: Element, $($generics)*> Writable<T> for $type {
            #[inline]
            fn writable(&mut self) -> Result<RawSlice> {
                ordinary(self.as_mut_ptr(), self.len())
            }
        }
    )+};
}

slices!([] [T], [] Vec<T>, [const N: usize] [T; N]);

macro_rules! pointers {
    (shared: $($shared:ty),+; exclusive: $($exclusive:ty),+) => {
        $(impl<T, Inner: Readable<T> + ?Sized> Readable<T> for $shared {
            #[inline]
            fn readable(&self) -> Result<RawSlice> {
                Inner::readable(self)
            }
        }

        impl<Inner: Untyped + ?Sized> Untyped for $shared {
            fn factor(&self) -> Result<RawFactor> {
                Inner::factor(self)
            }
        }

        impl<T, Inner: Factor<T> + ?Sized> Factor<T> for $shared {})+

        $(impl<T, Inner: Writable<T> + ?Sized> Writable<T> for $exclusive {
            #[inline]
            fn writable(&mut self) -> Result<RawSlice> {
                Inner::writable(self)
            }
        })+
    };
}

pointers!(shared: &Inner, &mut Inner, Box<Inner>, Arc<Inner>; exclusive: &mut Inner, Box<Inner>);
