use std::os::fd::OwnedFd;

use crate::{Fault, named_enum};

named_enum! {
    /// Where memory lives.
    #[non_exhaustive]
    pub enum MemoryKind as "memory kind" {
        /// Memory that the CPU loads from and stores to.
        Host = "host",
        /// A GPU's memory, which the CPU cannot touch.
        Device = "device",
    }
}

/// A range of addresses. They are numbers, because the CPU may be unable to follow them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first address.
    pub address: usize,
    /// The length.
    pub bytes: usize,
}

impl Span {
    /// Whether the two have a byte in common.
    pub fn overlaps(self, other: Self) -> bool {
        self.address.max(other.address)
            < (self.address + self.bytes).min(other.address + other.bytes)
    }
}

/// What another process needs to map a [`Chunk`].
#[derive(Debug)]
pub struct Handle {
    /// A descriptor, which only a Unix socket can carry.
    pub descriptor: Option<OwnedFd>,
    /// Bytes that only the driver understands.
    pub data: Vec<u8>,
}

/// Physical memory. It lives until this is dropped and no process maps it.
pub trait Chunk: Send + Sync {
    /// A new handle to the memory.
    fn export(&self) -> Result<Handle, Fault>;
}

/// Memory that can be reserved, mapped and shared with other processes.
///
/// All lengths and addresses given to `reserve`, `create` and `import` are multiples of
/// [`Driver::granularity`].
///
/// # Safety
/// After `create` or `import` returns `Ok`, the span must show the chunk's bytes until `release`.
/// After `Err` it must still be reserved, with nothing mapped.
pub unsafe trait Driver: Send + Sync {
    /// The name used by `--driver`.
    fn name(&self) -> &'static str;

    /// The kind of memory that this driver maps.
    fn memory_kind(&self) -> MemoryKind;

    /// The unit of reservations and chunks, a power of two.
    fn granularity(&self) -> usize;

    /// Reserves addresses, with no memory behind them.
    fn reserve(&self, bytes: usize) -> Result<Span, Fault>;

    /// Unmaps whatever is mapped in `reservation`, and gives its addresses back.
    ///
    /// # Safety
    /// `reservation` came from `reserve`, and no thread, kernel or NIC still uses it.
    unsafe fn release(&self, reservation: Span) -> Result<(), Fault>;

    /// Creates memory and maps it at `span`.
    ///
    /// # Safety
    /// `span` is an unmapped part of a reservation of this driver.
    unsafe fn create(&self, span: Span) -> Result<Box<dyn Chunk>, Fault>;

    /// Maps another process's chunk at `span`, and closes the handle.
    ///
    /// # Safety
    /// As for `create`, and `span` is as long as the chunk.
    unsafe fn import(&self, handle: Handle, span: Span) -> Result<(), Fault>;

    /// Fills `span` with zeros and makes it ready for use. The span needs no alignment.
    ///
    /// # Safety
    /// `span` is mapped by this driver, and nothing else uses it.
    unsafe fn clear(&self, span: Span) -> Result<(), Fault>;

    /// Copies between this driver's memory and host memory, in either direction, and waits for it.
    ///
    /// # Safety
    /// Both ranges are valid for `bytes`, and do not overlap.
    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<(), Fault>;

    /// Says that a device holds the pages of `span`, so that `clear` must never replace them.
    fn keep_pages(&self, _span: Span) {}

    /// A dma-buf that starts with `span`, which is whole pages of one allocation. `None` if the
    /// driver makes none.
    fn dma_buf(&self, _span: Span) -> Option<OwnedFd> {
        None
    }

    /// Whether a running kernel that sees a NIC's write to this memory sees its earlier ones too.
    fn orders_remote_writes(&self) -> bool {
        false
    }
}
