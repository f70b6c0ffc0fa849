//! The addresses at which one heap is mapped in this process.

use std::sync::Arc;

use symheap_core::{Driver, Fault, Span};

pub struct Reservation {
    pub driver: Arc<dyn Driver>,
    span: Span,
}

impl Reservation {
    pub fn new(driver: Arc<dyn Driver>, bytes: usize) -> Result<Self, Fault> {
        let span = driver.reserve(bytes.next_multiple_of(driver.granularity()))?;
        Ok(Self { driver, span })
    }

    pub fn base(&self) -> usize {
        self.span.address
    }

    /// The addresses of a range of the heap, if it lies within the reservation.
    pub fn span(&self, offset: usize, bytes: usize) -> Result<Span, Fault> {
        match offset.checked_add(bytes) {
            Some(end) if end <= self.span.bytes => {
                Ok(Span { address: self.base() + offset, bytes })
            }
            _ => Err(Fault::new(
                format!("map {bytes} bytes at {offset}"),
                "less is reserved for that heap; raise SYMHEAP_HEAP_LIMIT or `ulimit -v`",
            )),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: we reserved the span. Blocks and calls in flight keep their heap, and so this
        // reservation, alive, so none is left.
        if let Err(error) = unsafe { self.driver.release(self.span) } {
            tracing::warn!(%error, span = ?self.span, "reservation leaked");
        }
    }
}
