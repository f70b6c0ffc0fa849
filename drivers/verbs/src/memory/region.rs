//! Memory under a key.

use std::io;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::Arc;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::param::page_size;
use symheap_core::{Context, Driver, Fault, MemoryKind, Span};

use crate::library::{Object, warn_of_leak};
use crate::nic::Nic;
use crate::queue_pair::Far;
use crate::sys::{self, ibv_sge};

/// A registration. The NIC knows its bytes by the addresses that they have in this process.
///
/// None asks for relaxed ordering, under which a signal could land before its data.
pub struct Region {
    /// Its bytes.
    pub span: Span,
    pub(crate) kind: MemoryKind,
    local_key: u32,
    remote_key: u32,
    handle: Object<sys::ibv_mr>,
    nic: Arc<Nic>,
}

impl Region {
    /// # Safety
    /// `span` stays mapped while the region lives, and whatever `access` allows may happen to it.
    pub(crate) unsafe fn of_host(nic: &Arc<Nic>, span: Span, access: u32) -> Result<Self, Fault> {
        // SAFETY: passed on to the caller.
        let handle = unsafe { pin(nic, span, access) }
            .map_err(|error| nic.refusal(&format!("pin {} bytes", span.bytes), error))?;
        Ok(Self::new(nic, span, MemoryKind::Host, handle))
    }

    /// By dma-buf, or else through the kernel's peer-memory module, whose absence shows as an error.
    ///
    /// # Safety
    /// As for `of_host`, and `span` is within one allocation of `driver`.
    pub(crate) unsafe fn of_device(
        nic: &Arc<Nic>,
        (span, driver): (Span, &dyn Driver),
        access: u32,
    ) -> io::Result<Self> {
        let skipped = span.address % page_size();
        let bytes = (skipped + span.bytes).next_multiple_of(page_size());
        let by_dma_buf = nic.calls.ibv_reg_dmabuf_mr.and_then(|register| {
            let buffer = driver.dma_buf(Span { address: span.address - skipped, bytes })?;
            let (domain, offset, address) = (nic.domain.get(), skipped as u64, span.address as u64);
            // SAFETY: the buffer has those bytes, and the kernel keeps its own hold on it.
            Object::new(unsafe {
                register(domain, offset, span.bytes, address, buffer.as_raw_fd(), access)
            })
            .ok()
        });
        // SAFETY: passed on to the caller.
        let handle = by_dma_buf.map_or_else(|| unsafe { pin(nic, span, access) }, Ok)?;
        Ok(Self::new(nic, span, MemoryKind::Device, handle))
    }

    fn new(nic: &Arc<Nic>, span: Span, kind: MemoryKind, handle: Object<sys::ibv_mr>) -> Self {
        // SAFETY: the registration was just made.
        let (local_key, remote_key) = unsafe { ((*handle.get()).lkey, (*handle.get()).rkey) };
        Self { span, kind, local_key, remote_key, handle, nic: nic.clone() }
    }

    /// How a request names `part` of it, which is no longer than a message.
    #[inline]
    pub fn entry(&self, part: Span) -> ibv_sge {
        ibv_sge { addr: part.address as u64, length: part.bytes as u32, lkey: self.local_key }
    }

    /// How peers name its start.
    pub fn far(&self) -> Far {
        Far { address: self.span.address as u64, key: self.remote_key }
    }

    /// The key by which this rank's requests name it.
    pub fn local_key(&self) -> u32 {
        self.local_key
    }

    /// The address after its last byte.
    pub fn end(&self) -> usize {
        self.span.address + self.span.bytes
    }
}

/// # Safety
/// As for [`Region::of_host`].
unsafe fn pin(nic: &Nic, span: Span, access: u32) -> io::Result<Object<sys::ibv_mr>> {
    let (domain, address) = (nic.domain.get(), span.address as *mut _);
    // SAFETY: passed on to the caller.
    Object::new(unsafe { (nic.calls.ibv_reg_mr)(domain, address, span.bytes, access) })
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: requests and indirect keys keep their regions alive, so none is left.
        warn_of_leak("a key", unsafe { (self.nic.calls.ibv_dereg_mr)(self.handle.get()) });
    }
}

struct Mapping(Span);

/// Zeroed pages of the link's own. They are shared ones, which no fork can take from the NIC.
pub struct Pinned {
    pub region: Region,
    _mapping: Mapping,
}

impl Pinned {
    pub fn new(nic: &Arc<Nic>, bytes: usize, access: u32) -> Result<Self, Fault> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks addresses that are not in use.
        let start = unsafe { mmap_anonymous(null_mut(), bytes, protection, MapFlags::SHARED) };
        let address = start.action(format_args!("map {bytes} bytes for RDMA"))? as usize;
        let mapping = Mapping(Span { address, bytes });
        // SAFETY: the region is dropped first, and no reference to the pages is ever made.
        Ok(Self { region: unsafe { Region::of_host(nic, mapping.0, access) }?, _mapping: mapping })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we mapped it, and its region has gone. If this fails, the pages merely stay.
        let _ = unsafe { munmap(self.0.address as *mut _, self.0.bytes) };
    }
}
