//! Whether yielding the core is cheap at the moment.
//!
//! A peer that is given the core soon gives it back. An unrelated busy thread keeps it for a whole
//! time slice, whereas a sleeper that is woken goes first. So after a costly yield, waits sleep.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Shorter than any scheduler's time slice.
const COSTLY: Duration = Duration::from_micros(700);

/// Trying again after this many times the loss keeps the losses to a small part of the time.
const ABSTAIN_FACTOR: u32 = 16;
const LONGEST_ABSTENTION: Duration = Duration::from_millis(200);

pub struct Yielding {
    origin: Instant,
    /// In microseconds from the origin.
    cheap_from: AtomicU64,
}

impl Default for Yielding {
    fn default() -> Self {
        Self { origin: Instant::now(), cheap_from: AtomicU64::new(0) }
    }
}

impl Yielding {
    pub fn is_cheap(&self) -> bool {
        self.origin.elapsed() >= Duration::from_micros(self.cheap_from.load(Ordering::Relaxed))
    }

    pub fn yield_now(&self) {
        let before = self.origin.elapsed();
        std::thread::yield_now();
        let after = self.origin.elapsed();
        if after - before > COSTLY {
            let cheap_from = after + ((after - before) * ABSTAIN_FACTOR).min(LONGEST_ABSTENTION);
            self.cheap_from.store(cheap_from.as_micros() as u64, Ordering::Relaxed);
        }
    }
}
