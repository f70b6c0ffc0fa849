use std::time::{Duration, Instant};

use crate::{Error, Rank};

/// When a wait gives up.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    /// A deadline `timeout` from now. Any duration will do, `Duration::MAX` too.
    pub fn after(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    /// The time left; zero once the deadline has passed.
    pub fn remaining(&self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    /// Whether no time is left.
    pub fn has_passed(&self) -> bool {
        self.remaining().is_zero()
    }

    /// The error of `rank`, whose `operation` was still waiting for `missing`.
    pub fn error(&self, rank: Rank, operation: impl ToString, missing: Vec<Rank>) -> Error {
        Error::Timeout { rank, operation: operation.to_string(), missing, timeout: self.timeout }
    }
}
