//! The handle of a non-blocking operation.

use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use symheap_core::{Error, Result};

/// An operation that is running in the background. It owns the operation's buffers.
///
/// Dropping it waits for nothing: the operation runs on, and its buffers are dropped when it ends.
#[must_use = "only `wait` tells whether the operation succeeded, and returns its buffers"]
pub struct Pending<B>(Arc<Slot<B>>);

/// The error of a non-blocking operation, with its buffers. `?` turns it into the [`Error`].
#[non_exhaustive]
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// What the operation was given.
    pub buffers: B,
}

/// The other end of a [`Pending`].
pub(crate) struct Promise<B>(Arc<Slot<B>>);

struct Slot<B> {
    outcome: Mutex<Option<Result<B, Failed<B>>>>,
    filled: Condvar,
}

impl<B> Slot<B> {
    fn outcome(&self) -> MutexGuard<'_, Option<Result<B, Failed<B>>>> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<B> Pending<B> {
    pub(crate) fn new() -> (Self, Promise<B>) {
        let slot = Arc::new(Slot { outcome: Mutex::new(None), filled: Condvar::new() });
        (Self(slot.clone()), Promise(slot))
    }

    pub(crate) fn ended(result: Result<()>, buffers: B) -> Self {
        let (pending, promise) = Self::new();
        promise.keep(result, buffers);
        pending
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.0.outcome().is_some()
    }

    /// Waits for the operation, whose own waits have deadlines, and returns its buffers.
    pub fn wait(self) -> Result<B, Failed<B>> {
        let mut outcome = self.0.outcome();
        loop {
            if let Some(outcome) = outcome.take() {
                return outcome;
            }
            outcome = self.0.filled.wait(outcome).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl<B> Promise<B> {
    pub fn keep(self, result: Result<()>, buffers: B) {
        *self.0.outcome() = Some(match result {
            Ok(()) => Ok(buffers),
            Err(error) => Err(Failed { error, buffers }),
        });
        self.0.filled.notify_one();
    }
}

impl<B> fmt::Debug for Pending<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("is_done", &self.is_done()).finish()
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failed").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B> std::error::Error for Failed<B> {}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}
