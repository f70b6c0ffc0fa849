//! The memory that peers may reach. Each of their requests is checked here.

use std::hint::black_box;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use symheap_core::{AtomicOp, Fault, MemoryKind, Remote, Span, Word};

use crate::wire::width;

/// The start of the host heap, which stays mapped until the link is closed.
#[derive(Default)]
pub struct Exposed {
    base: AtomicUsize,
    bytes: AtomicUsize,
}

impl Exposed {
    /// The heap calls this under its lock.
    pub fn extend(&self, at: Remote, span: Span) -> Result<(), Fault> {
        let bytes = self.bytes.load(Relaxed);
        let base = if bytes == 0 { span.address } else { self.base.load(Relaxed) };
        if at != (Remote { kind: MemoryKind::Host, offset: bytes }) || span.address != base + bytes
        {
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
        let Span { address, bytes } = self.span(offset, width(word))?;
        macro_rules! apply {
            ($atomic:ty) => {{
                // SAFETY: the word is exposed and aligned.
                let word = unsafe { <$atomic>::from_ptr(address as *mut _) };
                match op {
                    AtomicOp::Add(value) => word.fetch_add(value as _, SeqCst),
                    AtomicOp::Swap(value) => word.swap(value as _, SeqCst),
                    AtomicOp::CompareSwap { expected, new } => word
                        .compare_exchange(expected as _, new as _, SeqCst, SeqCst)
                        .unwrap_or_else(|found| found),
                }
            }};
        }
        address.is_multiple_of(bytes).then(|| match word {
            Word::Four => apply!(AtomicU32).into(),
            Word::Eight => apply!(AtomicU64),
        })
    }
}

/// Copies bytes that others may be using, by a call that the compiler cannot see through.
///
/// # Safety
/// Both ranges are mapped.
#[inline]
pub unsafe fn copy_shared(from: usize, to: usize, bytes: usize) {
    let memmove = black_box(libc::memmove as unsafe extern "C" fn(_, _, _) -> _);
    // SAFETY: passed on to the caller.
    unsafe { memmove(to as *mut _, from as *const _, bytes) };
}
