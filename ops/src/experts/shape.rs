//! What all members of a team agree on about their experts.

use std::ops::Range;

use symheap_core::DType;

use super::Half;
use crate::header::{Kind, Signature};
use crate::partition::even_shard;
use crate::plan::Algorithm;

/// The elements of a token that share a scale. The last block may be shorter.
pub const SCALE_BLOCK: usize = 128;

/// The most experts that a token can go to.
pub const MOST_TOP_K: usize = 32;

/// A layout that has been checked: no dimension is 0, and rows and slots are counted in an `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The members of the team.
    pub size: usize,
    /// The experts of all members.
    pub experts: usize,
    /// The ids that each token has: its *slots*.
    pub top_k: usize,
    /// The elements of a token.
    pub hidden: usize,
    /// The most tokens that a member dispatches at once.
    pub max_tokens: usize,
    /// Of tokens, and of all that is combined: f32, f16 or bf16.
    pub dtype: DType,
    /// The type in which tokens are dispatched, with scales.
    pub fp8: Option<DType>,
    /// Each expert's rows start at a multiple of this.
    pub align: usize,
    /// Whether each expert has room for all tokens of all members, however few it gets.
    pub is_padded: bool,
    /// Tells a team's sets of experts apart.
    pub id: u64,
}

impl Shape {
    /// The experts that `member` has, which may be none.
    pub fn experts_of(&self, member: usize) -> Range<usize> {
        even_shard(self.experts, member, self.size)
    }

    /// The member that has `expert`.
    pub fn owner(&self, expert: usize) -> usize {
        let (each, spare) = (self.experts / self.size, self.experts % self.size);
        if expert < spare * (each + 1) { expert / (each + 1) } else { (expert - spare) / each }
    }

    /// The type of dispatched rows.
    pub fn row_dtype(&self) -> DType {
        self.fp8.unwrap_or(self.dtype)
    }

    /// The scales of a dispatched row.
    pub fn scales(&self) -> usize {
        self.fp8.map_or(0, |_| self.hidden.div_ceil(SCALE_BLOCK))
    }

    /// The rows from the first of an expert that gets `count` to the first of the next.
    pub fn room(&self, count: usize) -> usize {
        let rows = if self.is_padded { self.size * self.max_tokens } else { count };
        rows.next_multiple_of(self.align)
    }

    /// The rows that are enough for `member` whatever the ids.
    pub fn capacity(&self, member: usize) -> usize {
        let (local, tokens) = (self.experts_of(member).len(), self.size * self.max_tokens);
        let packed = tokens * local.min(self.top_k) + local * (self.align - 1);
        let padded = local * self.room(tokens);
        if self.is_padded { padded } else { packed.min(padded) }
    }

    /// For the header of a dispatch or a combine.
    pub(crate) fn signature(&self, kind: Kind, half: Half) -> Signature {
        Signature {
            kind,
            dtype: self.dtype,
            mode: half as u8,
            algorithm: Algorithm::Direct,
            in_place: false,
            root: 0,
            count: self.id,
            digest: 0,
        }
    }
}
