//! The lane of loads and stores.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use symheap_core::{Request, copy_shared};

/// The word at `address`.
///
/// # Safety
/// It is aligned and stays mapped for `'a`.
#[inline]
pub unsafe fn word_at<'a>(address: usize) -> &'a AtomicU64 {
    // SAFETY: passed on to the caller.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }
}

/// Carries out `request`, whose remote side is mapped at `remote`.
///
/// # Safety
/// Both sides are valid for the request, and its words are aligned.
#[inline]
pub unsafe fn perform(request: Request, remote: usize) {
    // SAFETY: passed on to the caller.
    unsafe {
        match request {
            Request::Put { from, .. } => copy_shared(from.address, remote, from.bytes),
            Request::Get { to, .. } => copy_shared(remote, to.address, to.bytes),
            Request::Signal { value, .. } => word_at(remote).store(value, Release),
            Request::Atomic { word, op, previous, .. } => {
                (previous as *mut u64).write(op.apply(remote, word));
            }
        }
    }
}
