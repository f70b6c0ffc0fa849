//! The buffers of a dispatch.

use symheap_core::Result;

use crate::{Element, Input, Output, RawSlice};

/// What a rank dispatches. It has as many tokens as there are ids for, which may be none.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Tokens<X, I, S = Vec<f32>> {
    /// `tokens × hidden` elements.
    pub values: X,
    /// `tokens × top_k` experts, as `i32` or `i64`. -1 is none.
    pub ids: I,
    /// `tokens × ⌈hidden / 128⌉` of `f32`, if the values are FP8.
    pub scales: Option<S>,
}

impl<X, I> Tokens<X, I> {
    /// Values of the layout's dtype.
    pub fn new(values: X, ids: I) -> Self {
        Self { values, ids, scales: None }
    }
}

impl RawTokens {
    /// The same in raw memory.
    pub fn raw(values: RawSlice, ids: RawSlice) -> Self {
        Self { values, ids, scales: None }
    }
}

impl<X, I, S> Tokens<X, I, S> {
    /// The values are in the layout's [FP8 format](super::ExpertLayout::fp8), with these scales.
    pub fn scales<Scales>(self, scales: Scales) -> Tokens<X, I, Scales> {
        Tokens { values: self.values, ids: self.ids, scales: Some(scales) }
    }

    pub(super) fn readable<T: Element, Id: Element>(&self) -> Result<RawTokens>
    where
        X: Input<T>,
        I: Input<Id>,
        S: Input<f32>,
    {
        let scales = self.scales.as_ref().map(S::readable).transpose()?;
        Ok(Tokens { values: self.values.readable()?, ids: self.ids.readable()?, scales })
    }
}

/// Where a dispatch leaves the tokens for a rank's experts: one group of rows for each.
///
/// There may be any number of rows, and too few for a dispatch are an error.
/// [`Experts::capacity`](super::Experts::capacity) is always enough. Rows outside the groups are not
/// written.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Batches<R, C, S = Vec<f32>> {
    /// `rows × hidden` elements of the layout's dtype, or of its FP8 format if it has one.
    pub rows: R,
    /// The rows in each group: an `i32` for each of the rank's experts.
    pub counts: C,
    /// `rows × ⌈hidden / 128⌉` of `f32`, if the layout has an FP8 format.
    pub scales: Option<S>,
    /// An `i32` for each row, which says where it came from.
    pub sources: Option<C>,
}

impl<R, C> Batches<R, C> {
    /// Rows without scales.
    pub fn new(rows: R, counts: C) -> Self {
        Self { rows, counts, scales: None, sources: None }
    }
}

impl RawBatches {
    /// The same in raw memory.
    pub fn raw(rows: RawSlice, counts: RawSlice) -> Self {
        Self { rows, counts, scales: None, sources: None }
    }
}

impl<R, C, S> Batches<R, C, S> {
    /// Takes the rows' scales, which a layout with an FP8 format requires.
    pub fn scales<Scales>(self, scales: Scales) -> Batches<R, C, Scales> {
        let Self { rows, counts, sources, .. } = self;
        Batches { rows, counts, scales: Some(scales), sources }
    }

    /// Takes `(rank × max_tokens + token) × top_k + k` for each row, where the `k`th id of that
    /// rank's token is the first to name the row's expert.
    pub fn sources(self, sources: C) -> Self {
        Self { sources: Some(sources), ..self }
    }

    pub(super) fn writable<T: Element>(&mut self) -> Result<RawBatches>
    where
        R: Output<T>,
        C: Output<i32>,
        S: Output<f32>,
    {
        Ok(Batches {
            rows: self.rows.writable()?,
            counts: self.counts.writable()?,
            scales: self.scales.as_mut().map(S::writable).transpose()?,
            sources: self.sources.as_mut().map(C::writable).transpose()?,
        })
    }
}

pub(super) type RawTokens = Tokens<RawSlice, RawSlice, RawSlice>;
pub(super) type RawBatches = Batches<RawSlice, RawSlice, RawSlice>;

/// What a started dispatch gives back.
pub type DispatchOperands<X, I, S, R, C, Z> = (Tokens<X, I, S>, Batches<R, C, Z>);
