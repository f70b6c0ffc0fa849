//! Memory that both a kernel and a link reach.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use symheap_core::{Fault, MemoryKind, Rank, Result, Span, lock};
use symheap_device::nic::Nic;
use symheap_gpu::{Gpu, HostMapping};
use symheap_heap::{Block, Heap};
use symheap_lanes::DeviceLanes;

use crate::device::Accelerator;
use crate::device::nic::Driven;

/// The heap that far memory is taken from, and the parts of it that have been mapped for the GPU.
pub struct FarMemory {
    kind: MemoryKind,
    driven: Option<Arc<Driven>>,
    /// Unmapping would wait for every kernel of the GPU, so these last as long as the world.
    mappings: Mutex<Vec<(Span, HostMapping)>>,
}

impl FarMemory {
    /// The heap of `kind`, which is the same on all ranks.
    pub fn new(kind: MemoryKind) -> Self {
        Self { kind, driven: None, mappings: Mutex::default() }
    }

    /// The GPU's heap, which kernels have `nic` read and write. The lanes have their porter.
    pub fn driven_by(gpu: &Arc<Gpu>, lanes: &DeviceLanes, nic: Arc<dyn Nic>) -> Result<Self> {
        let driven = Some(Arc::new(Driven::new(gpu, lanes, nic)?));
        Ok(Self { driven, ..Self::new(MemoryKind::Device) })
    }

    /// `None` unless kernels drive the NIC.
    pub fn driven(&self) -> Option<&Arc<Driven>> {
        self.driven.as_ref()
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

    /// A block of far memory, at any offset. It is all zero, and a NIC has one key for it.
    pub fn allocate_far(&self, bytes: usize) -> Result<Block> {
        self.lanes.host().reclaim();
        match self.far.driven {
            Some(_) => self.far_heap().allocate_whole(bytes),
            None => self.far_heap().allocate(bytes, bytes),
        }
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
