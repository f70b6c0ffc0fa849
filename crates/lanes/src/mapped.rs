//! The lane of loads and stores.

use std::hint::black_box;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use symheap_core::{AtomicOp, Request, Word};

/// The word at `address`.
///
/// # Safety
/// It is aligned and stays mapped for `'a`.
#[inline]
pub unsafe fn word_at<'a>(address: usize) -> &'a AtomicU64 {
    // SAFETY: passed on to the caller.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }
}

/// Copies bytes that others may be writing. The compiler cannot see through the call, so it can
/// assume nothing about them; a race gives a mix of old and new bytes.
///
/// # Safety
/// Both ranges are mapped, and no reference to the destination is in use.
#[inline]
pub unsafe fn copy_shared(from: usize, to: usize, bytes: usize) {
    let memmove = black_box(libc::memmove as unsafe extern "C" fn(_, _, _) -> _);
    // SAFETY: passed on to the caller.
    unsafe { memmove(to as *mut _, from as *const _, bytes) };
}

/// Carries out `request`, whose remote side is mapped at `remote`.
///
/// # Safety
/// Both sides are valid for the request, and its words are aligned.
#[inline]
pub unsafe fn perform(request: Request, remote: usize) {
    macro_rules! apply {
        ($atomic:ty, $op:expr) => {{
            let word = <$atomic>::from_ptr(remote as *mut _);
            match $op {
                AtomicOp::Add(value) => word.fetch_add(value as _, SeqCst),
                AtomicOp::Swap(value) => word.swap(value as _, SeqCst),
                AtomicOp::CompareSwap { expected, new } => word
                    .compare_exchange(expected as _, new as _, SeqCst, SeqCst)
                    .unwrap_or_else(|found| found),
            }
        }};
    }
    // SAFETY: passed on to the caller.
    unsafe {
        match request {
            Request::Put { from, .. } => copy_shared(from.address, remote, from.bytes),
            Request::Get { to, .. } => copy_shared(remote, to.address, to.bytes),
            Request::Signal { value, .. } => word_at(remote).store(value, Release),
            Request::Atomic { word, op, previous, .. } => {
                (previous as *mut u64).write(match word {
                    Word::Four => apply!(AtomicU32, op).into(),
                    Word::Eight => apply!(AtomicU64, op),
                })
            }
        }
    }
}
