//! The [`Driver`]: reservations, and what is mapped in them.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use symheap_core::{Chunk, Driver, Fault, Handle, MemoryKind, Span};

use crate::allocation::Allocation;
use crate::context::twice;
use crate::sys::{self, Access, Location};
use crate::{Gpu, Memory, Stream, lock, output};

/// GPUs use their large pages only for addresses aligned to them. HIP's granule may be 4 KiB.
const LARGE_PAGE: usize = 2 << 20;

/// Drivers unmap one mapping at a time, and keep no list of them that we could ask for.
#[derive(Default)]
pub(crate) struct Reservations {
    /// Each reservation by its address, with the lock under which it gains mappings.
    reserved: Mutex<BTreeMap<usize, Reservation>>,
    /// Never held during a call to the driver, so that looking an address up does not wait.
    mapped: RwLock<BTreeMap<usize, Mapping>>,
}

#[derive(Clone)]
struct Reservation {
    span: Span,
    changing: Arc<Mutex<()>>,
}

#[derive(Clone)]
pub(crate) struct Mapping {
    pub span: Span,
    pub allocation: Allocation,
}

fn end(span: Span) -> usize {
    span.address.saturating_add(span.bytes)
}

impl Reservations {
    pub fn mapping_at(&self, address: usize) -> Option<Mapping> {
        let mapped = self.mapped.read().unwrap_or_else(PoisonError::into_inner);
        let (_, mapping) = mapped.range(..=address).next_back()?;
        (address < end(mapping.span)).then(|| mapping.clone())
    }

    fn around(&self, span: Span) -> Option<Reservation> {
        let reserved = lock(&self.reserved);
        let (_, reservation) = reserved.range(..=span.address).next_back()?;
        (end(span) <= end(reservation.span)).then(|| reservation.clone())
    }

    /// `span`, widened by the mappings of `reservation` that adjoin it without a gap.
    fn run_around(&self, span: Span, reservation: Span) -> Span {
        let inside = |address: usize| (reservation.address..end(reservation)).contains(&address);
        let neighbour = |address| self.mapping_at(address).filter(|_| inside(address));
        let (mut first, mut last) = (span.address, end(span));
        while let Some(before) = neighbour(first.wrapping_sub(1)) {
            first = before.span.address;
        }
        while let Some(after) = neighbour(last) {
            last = end(after.span);
        }
        Span { address: first, bytes: last - first }
    }

    fn insert(&self, mapping: Mapping) {
        let mut mapped = self.mapped.write().unwrap_or_else(PoisonError::into_inner);
        mapped.insert(mapping.span.address, mapping);
    }

    fn remove(&self, reservation: Span) -> Vec<Mapping> {
        lock(&self.reserved).remove(&reservation.address);
        let mut mapped = self.mapped.write().unwrap_or_else(PoisonError::into_inner);
        let inside = mapped.extract_if(reservation.address..end(reservation), |_, _| true);
        inside.map(|(_, mapping)| mapping).collect()
    }
}

impl Gpu {
    /// Maps an allocation for this GPU, or leaves nothing mapped.
    ///
    /// # Safety
    /// `span` is unmapped, and as long as the allocation.
    unsafe fn map(&self, action: &str, span: Span, allocation: Allocation) -> Result<(), Fault> {
        let reservations = &self.shared.reservations;
        let reservation = reservations.around(span);
        let reservation = reservation.ok_or_else(|| Fault::new(action, "it is not reserved"))?;
        let _changing = lock(&reservation.changing);
        let granted = match self.api().quirks().sets_access_from_base {
            true => reservations.run_around(span, reservation.span),
            false => span,
        };
        let location = Location { kind: sys::LOCATION_DEVICE, id: self.context().device };
        let access = Access { location, flags: sys::ACCESS_READ_WRITE };
        // SAFETY: the span is reserved and unmapped, and `granted` is made of whole mappings.
        self.context().call(action, |calls| unsafe {
            calls.map(span.address, span.bytes, 0, allocation.raw(), 0)?;
            calls.set_access(granted.address, granted.bytes, &access, 1).inspect_err(|_| {
                let _ = calls.unmap(span.address, span.bytes);
            })
        })?;
        reservations.insert(Mapping { span, allocation });
        Ok(())
    }

    /// Runs `enqueue` on the private stream, and waits for that stream.
    fn run_and_wait(&self, enqueue: impl FnOnce(Stream) -> Result<(), Fault>) -> Result<(), Fault> {
        let stream = self.shared.stream.handle;
        // Copies of pageable memory wait inside the call, so all of this needs the relaxed mode.
        self.context().call("wait for a copy", |calls| {
            let enqueued = enqueue(Stream(stream));
            // SAFETY: the stream is ours. The caller's memory is in use until this has succeeded.
            twice(|| unsafe { calls.stream_synchronize(stream) })?;
            Ok(enqueued)
        })?
    }
}

// SAFETY: `map` records a mapping only once it is accessible and undoes it otherwise, and only
// `release` removes it.
unsafe impl Driver for Gpu {
    fn name(&self) -> &'static str {
        self.device().vendor.name()
    }

    fn memory_kind(&self) -> MemoryKind {
        MemoryKind::Device
    }

    fn granularity(&self) -> usize {
        self.shared.format.granularity
    }

    fn reserve(&self, bytes: usize) -> Result<Span, Fault> {
        let action = format!("reserve {bytes} bytes of addresses");
        let alignment = self.granularity().max(LARGE_PAGE);
        let reserved = self.context().call(&action, |calls| {
            // SAFETY: the output is valid.
            match output(|address| unsafe { calls.reserve(address, bytes, alignment, 0, 0) }) {
                Err(failure) if failure.is(sys::OUT_OF_MEMORY) => Ok(None),
                address => address.map(Some),
            }
        })?;
        let cause = "the address space is full; lower SYMHEAP_HEAP_LIMIT or raise `ulimit -v`";
        let span = Span { address: reserved.ok_or_else(|| Fault::new(action, cause))?, bytes };
        let reservation = Reservation { span, changing: Arc::default() };
        lock(&self.shared.reservations.reserved).insert(span.address, reservation);
        Ok(span)
    }

    unsafe fn release(&self, reservation: Span) -> Result<(), Fault> {
        let released = self.context().clean_up("release memory", |calls| {
            let mut result = Ok(());
            for Mapping { span, allocation: _released_next } in
                self.shared.reservations.remove(reservation)
            {
                // SAFETY: we mapped it, and the caller promises that it is not in use.
                result = result.and(unsafe { calls.unmap(span.address, span.bytes) });
            }
            // SAFETY: we reserved it.
            result.and(unsafe { calls.unreserve(reservation.address, reservation.bytes) })
        });
        released.map(drop)
    }

    unsafe fn create(&self, span: Span) -> Result<Box<dyn Chunk>, Fault> {
        let (context, action) = (self.context(), format!("allocate {} bytes", span.bytes));
        let created = context.call(&action, |calls| {
            let created = Allocation::create(context, &self.shared.format, span.bytes);
            Ok(created.map_err(|failure| {
                let mut fault = context.fault(&action, failure);
                let (mut free, mut total) = (0, 0);
                // SAFETY: the outputs are valid.
                let mut ask = || unsafe { calls.free_memory(&mut free, &mut total) };
                if failure.is(sys::OUT_OF_MEMORY) && ask().is_ok() {
                    fault.cause = format!("{free} of its {total} bytes are free: {}", fault.cause);
                }
                fault
            }))
        })??;
        // SAFETY: the caller's promise.
        unsafe { self.map(&action, span, created.clone()) }?;
        Ok(Box::new(created))
    }

    unsafe fn import(&self, handle: Handle, span: Span) -> Result<(), Fault> {
        let (context, action) = (self.context(), "map a peer's memory");
        let with_remedy = |Fault { action, cause }| {
            let variable = self.device().vendor.visibility_variable();
            let remedy = format!(
                "the two GPUs need peer access or a common fabric, and {variable} must list both \
                 if they are on one host"
            );
            Fault::new(action, format!("{cause}; {remedy}"))
        };
        let imported = context.call(action, |_| Allocation::import(context, &handle));
        let neither = || Fault::new(action, "it came with no descriptor and no fabric handle");
        let allocation = imported.and_then(|found| found.ok_or_else(neither));
        // SAFETY: the caller's promise.
        let mapped =
            allocation.and_then(|allocation| unsafe { self.map(action, span, allocation) });
        mapped.map_err(with_remedy)
    }

    unsafe fn clear(&self, span: Span) -> Result<(), Fault> {
        if span.bytes == 0 {
            return Ok(());
        }
        if let Memory::Pageable | Memory::Pinned { .. } = self.locate(span.address)? {
            // SAFETY: it is host memory, which the caller promises that nothing else uses.
            unsafe { std::ptr::write_bytes(span.address as *mut u8, 0, span.bytes) };
            return Ok(());
        }
        // SAFETY: the caller's promise, which lasts until we have waited.
        self.run_and_wait(|stream| unsafe { self.clear_async(span, stream) })
    }

    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<(), Fault> {
        // SAFETY: the caller's promise, which lasts until we have waited.
        self.run_and_wait(|stream| unsafe { self.copy_async(from, to, bytes, stream) })
    }

    fn dma_buf(&self, span: Span) -> Option<OwnedFd> {
        self.find_dma_buf(span).inspect_err(|fault| tracing::debug!(%fault, "no dma-buf")).ok()?
    }

    fn orders_remote_writes(&self) -> bool {
        self.shared.rdma.orders_writes
    }
}
