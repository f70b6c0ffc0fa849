//! Ranks that fail to start, die, stall or fork, and the teams that go on without them.

#[allow(dead_code, reason = "the network's tests use the rest")]
#[path = "../network/hosts.rs"]
mod hosts;
#[path = "../support/mod.rs"]
mod support;

mod abandoned;
mod campaign;
mod crowding;
mod deaths;
mod departures;
mod forks;
mod hangs;
mod latecomers;
mod partitions;
mod retries;
mod shrinking;
mod soak;
mod start_up;
mod timeouts;

use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use symheap::{Error, Result};

/// For waits that nothing will end.
const BRIEF: Duration = Duration::from_millis(100);

/// Elements that need several rounds of staging, and more than a message's ring.
const LARGE: usize = 300_000;

/// The seeds of a random test, which has this many runs in a short and in a long run of the suite.
fn seeds([short, long]: [u64; 2]) -> Range<u64> {
    let setting = |name| Some(std::env::var(name).ok()?.trim().parse().expect(name));
    let runs = setting("TESTS_FAULTS").unwrap_or(if support::is_long_run() { long } else { short });
    let first = setting("TESTS_SEED").unwrap_or(0);
    first..first + runs
}

#[track_caller]
fn assert_timed_out(outcome: Result<impl Debug>, late: &[usize]) -> Error {
    let error = outcome.unwrap_err();
    assert!(
        matches!(error, Error::Timeout { .. }) && error.ranks() == late,
        "not {late:?}: {error}"
    );
    error
}
