//! The memory behind a window, and what keeps it in place.

use symheap_lanes::Lease;
use symheap_ops::device::DeviceWindow;

pub(crate) struct Backing {
    /// Of this rank's elements.
    pub address: usize,
    /// In the heap.
    pub offset: usize,
    /// `None` in host memory.
    pub device: Option<DeviceWindow>,
    pub _lease: Lease,
}

impl Backing {
    #[inline]
    pub fn is_registered(&self) -> bool {
        false
    }
}
