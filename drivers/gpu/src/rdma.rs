//! How a NIC gets at device memory.

use std::ffi::c_int;
use std::os::fd::OwnedFd;

use symheap_core::{Chunk, Fault, Span};

use crate::allocation::adopt_descriptor;
use crate::sys::{self, Calls};
use crate::{Failure, Gpu, output};

/// What a GPU offers to NICs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rdma {
    /// Whether virtual memory can be created for a NIC to reach, and otherwise is out of reach.
    pub has_capable_flag: bool,
    /// Whether ranges of addresses can be exported as dma-bufs.
    pub exports_ranges: bool,
    /// Whether the descriptor by which processes share an allocation is a dma-buf.
    pub shares_dma_bufs: bool,
    /// See [`Driver::orders_remote_writes`](symheap_core::Driver::orders_remote_writes).
    pub orders_writes: bool,
}

impl Calls {
    /// The dma-buf that the driver gives for `span`. Needs the context bound.
    pub fn export_dma_buf(&self, span: Span) -> Result<OwnedFd, Failure> {
        // SAFETY: this type of handle is an `int`: a new descriptor, which is ours to close.
        unsafe {
            let export = |descriptor: *mut c_int| {
                self.export_range(descriptor.cast(), span.address, span.bytes, sys::DMA_BUF, 0)
            };
            Ok(adopt_descriptor(output(export)?))
        }
    }
}

impl Gpu {
    pub(crate) fn find_dma_buf(&self, span: Span) -> Result<Option<OwnedFd>, Fault> {
        let rdma = self.shared.rdma;
        if rdma.shares_dma_bufs
            && let Some(own) = self.shared.reservations.mapping_at(span.address)
            && own.span.address == span.address
            && own.span.bytes >= span.bytes
            && let Some(descriptor) = own.allocation.export()?.descriptor
        {
            return Ok(Some(descriptor));
        }
        if !rdma.exports_ranges {
            return Ok(None);
        }
        self.context().call("export a dma-buf", |_| self.api().dma_buf(span))
    }
}
