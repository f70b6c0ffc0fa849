//! A NIC that kernels drive: the host gives them queues and keys, and explains what goes wrong.

mod complaint;
mod job;
mod keys;
mod quiet;
mod state;
mod team;
mod trial;

use std::sync::Arc;

use symheap_core::{Fault, Result};
use symheap_device::nic::Nic;
use symheap_gpu::{Gpu, Kernel};
use symheap_lanes::DeviceLanes;

use super::Program;

pub use job::NicTransfer;
use keys::HeapKeys;
pub use keys::{Keyed, Keys};
pub use team::{NicCounts, TeamNic, Wiring};
pub use trial::Trial;

/// What all teams of a rank share.
pub struct Driven {
    nic: Arc<dyn Nic>,
    heap: HeapKeys,
    /// Whether some GPU of the world may show a NIC's writes out of order.
    is_unordered: bool,
    pub(super) transfer: Kernel,
    pub(super) atomic: Kernel,
}

impl Driven {
    pub fn new(gpu: &Arc<Gpu>, lanes: &DeviceLanes, nic: Arc<dyn Nic>) -> Result<Self> {
        let load = |name| kernel(gpu, name).map_err(|fault| fault.on(lanes.host().rank()));
        Ok(Self {
            heap: HeapKeys::new(lanes, &*nic)?,
            is_unordered: !lanes.all_order_remote_writes(),
            transfer: load("symheap_nic_transfer")?,
            atomic: load("symheap_nic_atomic")?,
            nic,
        })
    }
}

fn kernel(gpu: &Arc<Gpu>, name: &str) -> Result<Kernel, Fault> {
    let program = Program::nic();
    gpu.module(&program.name, &program.source)?.kernel(name)
}
