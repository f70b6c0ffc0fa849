//! Memory that other threads and processes use too.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{AtomicOp, Word};

/// Locks `mutex`, even if a thread has panicked under it.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
