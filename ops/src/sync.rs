//! The primitives under `signal`. The loom tests compile that file against their own.

use std::time::Duration;

pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use rustix::thread::futex::{self, Flags};

/// Sleeps while `word` is `seen`, for `nap` at most. It may wake early.
pub fn futex_wait(word: &AtomicU32, seen: u32, nap: Duration) {
    // Every error here means "look again", which the caller does anyway.
    let _ = futex::wait(word, Flags::empty(), seen, Some(&nap.try_into().unwrap_or_default()));
}

/// Wakes all sleepers, in any process.
pub fn futex_wake(word: &AtomicU32) {
    // A sleeper that is missed wakes at the end of its nap.
    let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
}
