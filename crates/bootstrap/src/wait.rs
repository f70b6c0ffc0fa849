//! Ways to wait without spinning.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, Timespec, poll};
use rustix::io::Errno;
use symheap_core::{Context, Deadline, Fault};

/// The longest that a wait goes without looking at what cannot wake it.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// How long a peer has to answer before it counts as missing. On a crowded host it can go a second
/// without being run.
pub(crate) const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

/// Sleeps until a socket is ready, and says whether one is. A signal may end the sleep early.
pub(crate) fn until_ready(sockets: &mut [PollFd], timeout: Duration) -> Result<bool, Fault> {
    // A timeout too long to express is as good as none.
    match poll(sockets, Timespec::try_from(timeout).ok().as_ref()) {
        Err(Errno::INTR) => Ok(false),
        polled => Ok(polled.action("wait for its sockets")? > 0),
    }
}

/// Pauses between tries, which grow with the time waited and so add only a fraction to it.
pub(crate) struct Backoff {
    start: Instant,
}

impl Backoff {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now() }
    }

    pub(crate) fn pause(&self, deadline: Deadline) {
        std::thread::sleep(self.next(deadline));
    }

    /// How long a pause would be now.
    pub(crate) fn next(&self, deadline: Deadline) -> Duration {
        let pause = (self.start.elapsed() / 4).clamp(Duration::from_micros(200), TICK);
        pause.min(deadline.remaining())
    }
}
