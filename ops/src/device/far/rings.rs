//! The way to far members when kernels do not drive the NIC.

use std::sync::{Arc, Mutex};

use symheap_core::{Fault, MemoryKind};
use symheap_gpu::Gpu;
use symheap_lanes::Lease;

use super::accesses::Accesses;
use super::ring::Ring;

/// A team's two rings in pinned memory.
pub struct Rings {
    /// For the library's calls.
    pub(super) calls: Mutex<Ring>,
    /// For one-sided operations.
    pub(super) accesses: Mutex<Accesses>,
    /// Those of dropped windows, each with the mark up to which accesses must land first.
    pub(super) leases: Mutex<Vec<(u64, Lease)>>,
}

impl Rings {
    /// `payloads` is this process's address of them, and their kind of memory.
    pub fn new(gpu: &Arc<Gpu>, payloads: (usize, MemoryKind)) -> Result<Self, Fault> {
        let (calls, accesses) = (Ring::new(gpu)?.into(), Accesses::new(gpu, payloads)?.into());
        Ok(Self { calls, accesses, leases: Mutex::default() })
    }
}
