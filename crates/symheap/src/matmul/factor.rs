//! What a fused matmul accepts as A and B: plain elements, packed weights, or either with scales.

use symheap_core::Result;
use symheap_ops::Scaling;

use super::packed::Packing;
use crate::RawSlice;

pub(crate) mod sealed {
    use super::{RawFactor, Result};

    pub trait Untyped {
        fn factor(&self) -> Result<RawFactor>;
    }
}

use sealed::Untyped;

/// A matrix in a product whose output holds `T`: any [`Input`](crate::Input) of `T`,
/// [`PackedWeights`](crate::PackedWeights), [`Scaled`] FP8 elements, or a reference, `Box` or `Arc`
/// of those.
pub trait Factor<T>: Untyped {}

/// FP8 elements, and the `f32` scales by which they are multiplied.
///
/// A and B are both scaled, or neither is. A sum of their products is taken in f32, and then
/// multiplied by the two scales of its row and column. The output and the bias hold `f32`,
/// [`F16`](crate::F16) or [`Bf16`](crate::Bf16).
///
/// Scales describe the rank's own input and weights, and may differ between ranks. But in an
/// all-gather-matmul those of A describe the gathered matrix, and all ranks pass the same.
///
/// ```
/// # use symheap::{Config, F8E4M3, Matmul, Product, Scaled, Scaling, World};
/// # World::threads(2, Config::new(), |world| {
/// let (a, b) = ([1.0, 2.0].map(F8E4M3::from_f32), [3.0].map(F8E4M3::from_f32));
/// let input = Scaled::new(a, [1.0_f32, 10.0], Scaling::PerRow);
/// let (weights, mut c) = (Scaled::new(b, [0.5_f32], Scaling::PerTensor), [0.0_f32; 2]);
/// world.matmul_all_reduce(&Matmul::new(2, 1), &input, &mut Product::new(weights, &mut c, 1))?;
/// assert_eq!(c, [3.0, 60.0]);
/// # Ok(()) })?; Ok::<(), symheap::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Scaled<V, S> {
    /// The elements, or [`PackedWeights`](crate::PackedWeights) of them.
    pub values: V,
    /// One scale, or one for each row of A, counted through its batches, or for each column of B.
    pub scales: S,
    scaling: Scaling,
}

impl<V, S> Scaled<V, S> {
    /// `values`, of which `scaling` says how they share `scales`.
    pub fn new(values: V, scales: S, scaling: Scaling) -> Self {
        Self { values, scales, scaling }
    }
}

impl<V: Untyped, S: crate::Input<f32>> Untyped for Scaled<V, S> {
    fn factor(&self) -> Result<RawFactor> {
        Ok(self.values.factor()?.scaled(self.scales.readable()?, self.scaling))
    }
}

impl<T, V: Untyped, S: crate::Input<f32>> Factor<T> for Scaled<V, S> {}

/// A [`Factor`] of a raw call, from a [`RawSlice`] or a reference to
/// [`PackedWeights`](crate::PackedWeights). It owns and borrows nothing.
#[derive(Clone, Copy, Debug)]
pub struct RawFactor {
    pub(super) values: RawSlice,
    pub(super) packing: Option<Packing>,
    pub(super) scales: Option<(RawSlice, Scaling)>,
    pub(super) is_scaled_twice: bool,
}

impl RawFactor {
    /// The same FP8 elements with `f32` scales, as in [`Scaled`].
    #[must_use]
    pub fn scaled(self, scales: RawSlice, scaling: Scaling) -> Self {
        Self { scales: Some((scales, scaling)), is_scaled_twice: self.scales.is_some(), ..self }
    }

    pub(super) fn scaling(&self) -> Option<Scaling> {
        self.scales.map(|(_, scaling)| scaling)
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = RawSlice> + use<> {
        [self.values].into_iter().chain(self.scales.map(|(scales, _)| scales))
    }
}

impl From<RawSlice> for RawFactor {
    fn from(values: RawSlice) -> Self {
        Self { values, packing: None, scales: None, is_scaled_twice: false }
    }
}

/// Makes a type that is `Readable<T>` a factor.
macro_rules! plain_factor {
    ([$($generics:tt)*] $type:ty) => {
        impl<T: Element, $($generics)*> $crate::matmul::Untyped for $type {
            fn factor(&self) -> Result<$crate::RawFactor> {
                self.readable().map(Into::into)
            }
        }

        impl<T: Element, $($generics)*> $crate::Factor<T> for $type {}
    };
}

pub(crate) use plain_factor;
