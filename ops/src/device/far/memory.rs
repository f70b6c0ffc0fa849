//! Memory that both a kernel and a link reach.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use symheap_core::{Fault, MemoryKind, Rank, Result, Span, lock};
use symheap_gpu::HostMapping;
use symheap_heap::{Block, Heap};

use crate::device::Accelerator;

/// The heap that far memory is taken from, and the parts of it that have been mapped for the GPU.
pub struct FarMemory {
    kind: MemoryKind,
    /// Unmapping would wait for every kernel of the GPU, so these last as long as the world.
    mappings: Mutex<Vec<(Span, HostMapping)>>,
}

impl FarMemory {
    /// The heap of `kind`, which is the same on all ranks.
    pub fn new(kind: MemoryKind) -> Self {
        Self { kind, mappings: Mutex::default() }
    }
}

impl Accelerator {
    /// The heap that far memory is in.
    pub fn far_heap(&self) -> &Arc<Heap> {
        match self.far.kind {
            MemoryKind::Host => self.lanes.host().heap(),
            _ => self.lanes.heap(),
        }
    }

    /// A block of far memory, at any offset. It is all zero.
    pub fn allocate_far(&self, bytes: usize) -> Result<Block> {
        self.lanes.host().reclaim();
        self.far_heap().allocate(bytes, bytes)
    }

    /// Maps a rank's block of far memory if it shares this host, since the proxy must not wait.
    pub fn reach_far(
        &self,
        rank: Rank,
        offset: usize,
        bytes: usize,
        timeout: Duration,
    ) -> Result<()> {
        match self.far.kind {
            MemoryKind::Host => self.lanes.host().address(rank, offset, bytes, timeout).map(drop),
            _ => Ok(()),
        }
    }

    /// Where kernels find `span`. The first time for some host memory, this is slow.
    ///
    /// # Safety
    /// `span` is within a block from [`Self::allocate_far`].
    pub unsafe fn far_address(&self, span: Span) -> Result<usize, Fault> {
        if self.far.kind != MemoryKind::Host {
            return Ok(span.address);
        }
        let mut mappings = lock(&self.far.mappings);
        let within = |(mapped, mapping): &(Span, HostMapping)| {
            let offset = span.address.checked_sub(mapped.address)?;
            (offset + span.bytes <= mapped.bytes).then(|| mapping.device() + offset)
        };
        if let Some(address) = mappings.iter().find_map(within) {
            return Ok(address);
        }
        self.far_heap().driver().keep_pages(span);
        // SAFETY: clearing the block has committed it, and the heap keeps its pages.
        let mapping = unsafe { self.gpu.map_host(span) }?;
        let address = mapping.device();
        mappings.push((span, mapping));
        Ok(address)
    }
}
