//! What a set of experts on the host keeps between calls.

use std::sync::Arc;

use symheap_core::{Fault, Result};
use symheap_simd::{Isa, Store};

use super::Shape;
use super::areas::Areas;
use super::arithmetic::Arithmetic;
use super::exchange::Exchange;
use super::routes::{Routes, with_room};
use crate::group::{Group, Layout};

/// So many bytes of rows leave the cache before they are read, and are written twice as fast past it.
const STREAMING_BYTES: usize = 4 << 20;

/// Each copy past the cache ends with a fence, which a shorter row does not pay for.
const SHORTEST_STREAMED_ROW: usize = 2 << 10;

/// How to write so many `rows`, one or a few at a time.
pub(super) fn store_for(rows: usize, row_bytes: usize) -> Store {
    match row_bytes >= SHORTEST_STREAMED_ROW && rows * row_bytes >= STREAMING_BYTES {
        true => Store::Streaming,
        false => Store::Cached,
    }
}

/// One member's rows for one of our experts.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    /// Where they start among our rows.
    pub row: usize,
    /// Where they start in the member's list.
    pub position: usize,
    pub len: usize,
}

/// One rank's state of a set of experts in host memory.
pub struct HostExperts {
    pub(super) shape: Shape,
    pub(super) isa: Isa,
    pub(super) exchange: Exchange,
    pub(super) arithmetic: Arithmetic,
    /// The member that has each expert, and which of its experts that is.
    pub(super) owners: Vec<[u32; 2]>,
    /// Those of the last dispatch.
    pub(super) routes: Routes,
    /// What the last dispatch brought: by member, and then by our expert.
    pub(super) runs: Vec<Run>,
    /// Where its last row ends.
    pub(super) rows_used: usize,
    /// Room for the slot and the row of each of one member's rows here.
    pub(super) deliveries: Vec<[u32; 2]>,
}

impl HostExperts {
    /// The bytes that each member of a team with this `layout` must share with the others.
    pub fn workspace_bytes(shape: &Shape, layout: &Layout) -> usize {
        Areas::new(shape, layout).total()
    }

    /// Experts whose workspace is at `offset` of every member's heap.
    ///
    /// # Safety
    /// Each member's has [`Self::workspace_bytes`], is cleared, has been reached, and is leased to
    /// these experts alone for as long as they live.
    pub unsafe fn new(group: Arc<Group>, isa: Isa, shape: Shape, offset: usize) -> Result<Self> {
        let local = shape.experts_of(group.me()).len();
        let owner = |expert| {
            let member = shape.owner(expert);
            [member as u32, (expert - shape.experts_of(member).start) as u32]
        };
        let rank = group.lanes().rank();
        let blame = |fault: Fault| fault.on(rank);
        Ok(Self {
            // SAFETY: passed on to the caller.
            exchange: unsafe { Exchange::new(group, &shape, offset) }?,
            arithmetic: Arithmetic::new(isa, shape),
            owners: (0..shape.experts).map(owner).collect(),
            routes: Routes::new(shape).map_err(blame)?,
            runs: vec![Run::default(); shape.size * local],
            rows_used: 0,
            deliveries: with_room(shape.max_tokens * shape.top_k.min(local)).map_err(blame)?,
            shape,
            isa,
        })
    }

    /// The rows that the last dispatch brought.
    pub(super) fn rows(&self) -> usize {
        self.runs.iter().map(|run| run.len).sum()
    }

    /// The runs of `member`, one for each of our experts.
    pub(super) fn runs_of(&self, member: usize) -> &[Run] {
        let local = self.runs.len() / self.shape.size;
        &self.runs[member * local..][..local]
    }
}
