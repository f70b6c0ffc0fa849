//! One rank's arguments to a dispatch or a combine. Arrays are dense, and aligned to their elements.

use std::time::Duration;

use symheap_core::{DType, named_enum};

named_enum! {
    /// How much of a dispatch or a combine a call does.
    pub enum Half as "half" {
        /// Sends, and then receives.
        Both = "both halves",
        /// Waits for no peer, and is done with its inputs when it ends.
        Send = "the send half",
        /// Waits for the peers' send halves.
        Receive = "the receive half",
    }
}

/// What a dispatch sends.
#[derive(Clone, Copy, Debug)]
pub struct Tokens {
    /// At most the shape's `max_tokens`.
    pub count: usize,
    /// `count × hidden` elements: FP8 if there are scales, and else of the shape's `dtype`.
    pub values: usize,
    /// `count × scales()` f32, for tokens that are quantised already.
    pub scales: Option<usize>,
    /// `count × top_k` experts, not checked yet.
    pub ids: usize,
    /// i32 or i64.
    pub id_dtype: DType,
}

/// Where a dispatch leaves the tokens for this rank's experts.
#[derive(Clone, Copy, Debug)]
pub struct Batches {
    /// The rows that there is room for, which may be too few.
    pub capacity: usize,
    /// `capacity × hidden` elements of `row_dtype()`.
    pub rows: usize,
    /// `capacity × scales()` f32, if the shape has FP8.
    pub scales: Option<usize>,
    /// An i32 for each of this rank's experts.
    pub counts: usize,
    /// `capacity` i32: for each row, `(member × max_tokens + token) × top_k + slot`.
    pub sources: Option<usize>,
}

/// What a combine sends: the experts' results, placed as the last dispatch placed their tokens.
#[derive(Clone, Copy, Debug)]
pub struct Results {
    /// The rows that there are, which may be too few.
    pub capacity: usize,
    /// `capacity × hidden` elements of the shape's `dtype`.
    pub rows: usize,
}

/// Where a combine leaves its sums.
#[derive(Clone, Copy, Debug)]
pub struct Sums {
    /// The tokens of this rank's last dispatch.
    pub count: usize,
    /// `count × top_k` f32.
    pub weights: usize,
    /// `count × hidden` elements of the shape's `dtype`.
    pub output: usize,
}

/// A call with one half or both. Its outputs overlap nothing.
#[derive(Clone, Copy, Debug)]
pub struct Halves<S, R> {
    /// The arguments of the send half.
    pub send: Option<S>,
    /// Those of the receive half.
    pub receive: Option<R>,
    /// The limit of each wait.
    pub timeout: Duration,
}

/// One rank's arguments to a dispatch.
pub type Dispatch = Halves<Tokens, Batches>;

/// One rank's arguments to a combine.
pub type Combine = Halves<Results, Sums>;

impl<S, R> Halves<S, R> {
    /// Which it has.
    pub fn half(&self) -> Half {
        match (&self.send, &self.receive) {
            (Some(_), Some(_)) => Half::Both,
            (Some(_), None) => Half::Send,
            (None, _) => Half::Receive,
        }
    }
}
