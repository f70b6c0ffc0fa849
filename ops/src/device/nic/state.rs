//! What kernels keep of some queue pairs, on the GPU.

use bytemuck::Zeroable;
use symheap_core::Result;
use symheap_device::queue::{BATCH, NicState, Queue, Site};
use symheap_heap::Block;
use symheap_lanes::DeviceLanes;

/// Kernels count in 48 bits, and a new queue pair's 16 are zero.
const FIRST_INDEX_BITS: u64 = (1 << 47) - (1 << 16);

/// A [`Queue`] for each, a [`NicState`], and their marks.
pub struct QueueStates {
    block: Block,
    count: usize,
}

impl QueueStates {
    /// The indexes start at or a little below `first_count`.
    pub fn new(lanes: &DeviceLanes, sites: &[Site], first_count: u64) -> Result<Self> {
        let marks_at = sites.len() * size_of::<Queue>() + size_of::<NicState>();
        let mark_bytes = |site: &Site| site.depth as usize / BATCH * size_of::<u64>();
        let bytes = marks_at + sites.iter().map(mark_bytes).sum::<usize>();
        let (block, first) = (lanes.allocate(bytes, bytes)?, first_count & FIRST_INDEX_BITS);
        let mut next_marks = block.address() + marks_at;
        let queue = |site: &Site| {
            let marks = next_marks;
            next_marks += mark_bytes(site);
            Queue {
                site: *site,
                marks,
                reserved: first,
                progress: first << 16,
                demands: first_count,
                met: first_count,
                rung: first,
                doorbells: first,
                flushed: first,
                ..Queue::zeroed()
            }
        };
        block.write(0, &Vec::from_iter(sites.iter().map(queue)))?;
        Ok(Self { block, count: sites.len() })
    }

    /// Where kernels find queue `index`.
    pub fn queue(&self, index: usize) -> usize {
        self.block.address() + index * size_of::<Queue>()
    }

    /// Where they find the [`NicState`].
    pub fn nic_state(&self) -> usize {
        self.queue(self.count)
    }

    pub fn set_nic_state(&self, state: NicState) -> Result<()> {
        self.block.write(self.count * size_of::<Queue>(), &[state])
    }

    pub fn read(&self) -> Result<Vec<Queue>> {
        let mut queues = vec![Queue::zeroed(); self.count];
        self.block.read(0, &mut queues).map(|()| queues)
    }
}
