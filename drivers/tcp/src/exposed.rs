//! The memory that peers may reach. Each of their requests is checked here.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use symheap_core::{AtomicOp, Fault, Remote, Span, Word};

/// The start of the host heap, which stays mapped until the link is closed.
#[derive(Default)]
pub struct Exposed {
    base: AtomicUsize,
    bytes: AtomicUsize,
    /// Hears of each signal.
    pub listener: OnceLock<Box<dyn Fn(usize) + Send + Sync>>,
}

impl Exposed {
    /// The heap calls this under its lock.
    pub fn extend(&self, at: Remote, span: Span) -> Result<(), Fault> {
        let bytes = self.bytes.load(Relaxed);
        let base = if bytes == 0 { span.address } else { self.base.load(Relaxed) };
        if at != Remote::host(bytes) || span.address != base + bytes {
            return Err(Fault::new("offer memory over TCP", "it does not continue the host heap"));
        }
        self.base.store(base, Relaxed);
        self.bytes.store(bytes + span.bytes, Release);
        Ok(())
    }

    #[inline]
    pub fn span(&self, offset: usize, bytes: usize) -> Option<Span> {
        let is_within = offset.checked_add(bytes)? <= self.bytes.load(Acquire);
        is_within.then(|| Span { address: self.base.load(Relaxed) + offset, bytes })
    }

    /// Gives the word's previous value, or `None` if there is no aligned word at `offset`.
    #[inline]
    pub fn update(&self, offset: usize, word: Word, op: AtomicOp) -> Option<u64> {
        let Span { address, bytes } = self.span(offset, word.bytes())?;
        // SAFETY: the word is exposed and aligned.
        address.is_multiple_of(bytes).then(|| unsafe { op.apply(address, word) })
    }
}
