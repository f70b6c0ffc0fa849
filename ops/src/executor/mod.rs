//! Runs a plan on the CPU.

pub(crate) mod eager;
mod geometry;
mod lending;
pub(crate) mod pair;
pub(crate) mod post;
pub(crate) mod prepared;
pub(crate) mod race;
mod run;

use std::time::Duration;

use symheap_core::{DType, Op, Remote};
use symheap_simd::Store;

use crate::header::Kind;
use crate::partition::Partition;
use crate::plan::Algorithm;

pub(crate) use geometry::Geometry;
pub(crate) use run::{Buffers, Progress, Run};

/// Announced in place of a packed key: the data passes through the team's scratch.
const STAGED: u64 = Remote::NOWHERE;

/// An output this large would only push everything else out of the cache.
const STREAMING_BYTES: usize = 16 << 20;

/// How to write an output of `bytes`, unless its lines are wanted in the cache, or there already.
#[inline]
pub fn store_for(bytes: usize, stays_cached: bool) -> Store {
    if bytes >= STREAMING_BYTES && !stays_cached { Store::Streaming } else { Store::Cached }
}

/// The lengths of a call's blocks, in elements.
#[derive(Clone, Copy, Debug)]
pub enum Counts<'a> {
    /// That of each block, or of the whole buffer if the collective has no blocks.
    Even(usize),
    /// Each rank's block of an all-gather or a reduce-scatter.
    Uneven(&'a Partition),
    /// This rank's blocks in an all-to-all.
    Pairwise {
        /// Its input's.
        send: &'a Partition,
        /// Its output's.
        receive: &'a Partition,
    },
}

impl Counts<'_> {
    /// The longest block that this rank knows of, and the count and the digest of a header.
    #[inline]
    pub(crate) fn as_announced(&self) -> (usize, usize, u64) {
        match *self {
            Self::Even(count) => (count, count, 0),
            Self::Uneven(all) if all.digest() == 0 => (all.longest(), all.longest(), 0),
            Self::Uneven(all) => (all.longest(), all.total(), all.digest()),
            Self::Pairwise { send, .. } => (send.longest(), 0, 0),
        }
    }
}

/// One rank's arguments to a collective.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The collective.
    pub kind: Kind,
    /// Its elements' type.
    pub dtype: DType,
    /// How it reduces, if it does.
    pub op: Op,
    /// Its root, or 0.
    pub root: usize,
    /// Its blocks' lengths.
    pub counts: Counts<'a>,
    /// The input's address.
    pub input: usize,
    /// The output's address.
    pub output: usize,
    /// Whether peers may write the output, if it is in the heap.
    pub lends_output: bool,
    /// `None` leaves the choice to the selector.
    pub algorithm: Option<Algorithm>,
    /// The limit of each wait.
    pub timeout: Duration,
}

impl Call<'_> {
    pub(crate) fn operands(&self) -> prepared::Operands {
        let Self { input, output, lends_output, timeout, .. } = *self;
        prepared::Operands { input, output, lends_output, timeout }
    }

    /// Whether the output replaces the input, element for element.
    #[inline]
    pub(crate) fn is_in_place(&self) -> bool {
        self.input == self.output && !matches!(self.counts, Counts::Even(0))
    }
}
