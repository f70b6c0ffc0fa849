//! The owner's side: what it has lent, and a copy of that for a peer that the kernel refuses.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustix::fs::{MemfdFlags, memfd_create};
use symheap_core::{Context, Fault, Handle, MemoryKind, Remote, Space, Span, lock};
use symheap_heap::{Exporter, Offer};

use super::Permit;
use super::badge::Badge;

/// The most bytes that one request to the exporter gets.
const LONGEST_COPY: usize = 256 << 10;

pub struct Lender {
    loans: Arc<Loans>,
    badge: Badge,
    offer: Offer,
}

#[derive(Default)]
struct Loans {
    /// Locked while one is copied, so that it cannot end meanwhile.
    spans: Mutex<Vec<Span>>,
    was_refused: AtomicBool,
}

/// Ordinary memory that peers may read until this is dropped.
pub struct Loan {
    loans: Arc<Loans>,
    span: Span,
}

impl Lender {
    /// `None` if the kernel cannot keep a page from forked children.
    pub fn new(exporter: &Exporter) -> Option<Self> {
        let (badge, loans) = (Badge::new().ok()?, Arc::<Loans>::default());
        let served = loans.clone();
        Some(Self { offer: exporter.offer(Box::new(move |at| served.copy(at))), loans, badge })
    }

    pub fn permit(&self) -> Permit {
        Permit { badge_at: self.badge.address, nonce: self.badge.nonce, offer: self.offer.number() }
    }

    /// `None` once a peer was refused, or if the memory is beyond what a key can name.
    ///
    /// # Safety
    /// `span` stays readable until the loan is dropped.
    pub unsafe fn lend(&self, span: Span) -> Option<Loan> {
        let end = key_of(span.address + span.bytes);
        if self.loans.was_refused.load(Relaxed) || Remote::unpack(end.pack()) != Some(end) {
            return None;
        }
        lock(&self.loans.spans).push(span);
        Some(Loan { loans: self.loans.clone(), span })
    }
}

impl Loans {
    fn copy(&self, address: usize) -> Result<(usize, Handle), Fault> {
        const ACTION: &str = "copy a buffer for a peer that may not read it";
        let spans = lock(&self.spans);
        let ends = spans.iter().filter(|it| it.address <= address).map(|it| it.address + it.bytes);
        let end = ends.max().filter(|&end| end > address);
        let end = end.ok_or_else(|| Fault::new(ACTION, "it has given up the call"))?;
        let bytes = (end - address).min(LONGEST_COPY);
        let file = memfd_create("symheap-loan", MemfdFlags::CLOEXEC).action(ACTION)?;
        // SAFETY: the bytes lie within a loan. They are no slice, as a call in place writes some.
        let written = unsafe { libc::write(file.as_raw_fd(), address as *const _, bytes) };
        let bytes =
            usize::try_from(written).map_err(|_| io::Error::last_os_error()).action(ACTION)?;
        self.was_refused.store(true, Relaxed);
        Ok((bytes, Handle { descriptor: Some(file), data: Vec::new() }))
    }
}

impl Loan {
    /// What peers get it by.
    pub fn key(&self) -> Remote {
        key_of(self.span.address)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut spans = lock(&self.loans.spans);
        if let Some(index) = spans.iter().position(|&span| span == self.span) {
            spans.swap_remove(index);
        }
    }
}

fn key_of(address: usize) -> Remote {
    Remote { kind: MemoryKind::Host, space: Space::Process, offset: address }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn only_what_is_lent_is_handed_out() {
        let memory = [1_u8, 2, 3, 4, 5];
        let span = Span { address: memory.as_ptr() as usize + 1, bytes: 3 };
        let loans = Arc::new(Loans { spans: Mutex::new(vec![span]), ..Loans::default() });
        let loan = Loan { loans: loans.clone(), span };
        assert!(loans.copy(span.address - 1).is_err() && loans.copy(span.address + 3).is_err());

        let ((bytes, handle), mut copy) = (loans.copy(span.address + 1).unwrap(), [0; 3]);
        File::from(handle.descriptor.unwrap()).read_at(&mut copy, 0).unwrap();
        assert_eq!((bytes, copy), (2, [3, 4, 0]));
        drop(loan);
        assert!(loans.copy(span.address).is_err());
    }
}
