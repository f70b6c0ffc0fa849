//! Memory that other threads and processes use too.

use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{AtomicOp, Word};

/// Locks `mutex`, even if a thread has panicked under it.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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

impl AtomicOp {
    /// Changes the word at `address` with the CPU's atomics, and returns what it held.
    ///
    /// # Safety
    /// The word is mapped and aligned.
    #[inline]
    pub unsafe fn apply(self, address: usize, word: Word) -> u64 {
        macro_rules! apply {
            ($atomic:ty) => {{
                // SAFETY: passed on to the caller.
                let word = unsafe { <$atomic>::from_ptr(address as *mut _) };
                match self {
                    Self::Add(value) => word.fetch_add(value as _, SeqCst),
                    Self::Swap(value) => word.swap(value as _, SeqCst),
                    Self::CompareSwap { expected, new } => word
                        .compare_exchange(expected as _, new as _, SeqCst, SeqCst)
                        .unwrap_or_else(|found| found),
                }
            }};
        }
        match word {
            Word::Four => apply!(AtomicU32).into(),
            Word::Eight => apply!(AtomicU64),
        }
    }
}
