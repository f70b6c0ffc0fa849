//! Signals between two ranks: a counter with one writer, and a doorbell for sleepers.

use std::time::Duration;

use super::sync::{AtomicU32, AtomicU64, Ordering, fence, futex_wait, futex_wake};

/// The words that can travel with a signal.
pub const HEAD_WORDS: usize = 15;

/// Where one sender's signals arrive. The count and the first seven words share a cache line.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Head {
    count: AtomicU64,
    words: [AtomicU64; HEAD_WORDS],
}

impl Head {
    /// Publishes `words`, and everything that was written before, as signal number `count`.
    #[inline]
    pub fn post(&self, count: u64, words: &[u64]) {
        for (slot, &word) in self.words.iter().zip(words) {
            slot.store(word, Ordering::Relaxed);
        }
        self.count.store(count, Ordering::Release);
    }

    /// Whether signal number `count` has arrived.
    #[inline]
    pub fn has(&self, count: u64) -> bool {
        self.count.load(Ordering::Acquire) >= count
    }

    /// Words of a signal that [has](Self::has) arrived.
    #[inline]
    pub fn read<const N: usize>(&self, first: usize) -> [u64; N] {
        std::array::from_fn(|index| self.words[first + index].load(Ordering::Relaxed))
    }
}

/// One rank's side of its traffic with one peer.
///
/// A pair has two heads each way, and changes sides in each round in which it talks. Both signal
/// in such a round, so whoever returns to a side knows that the other has finished with it.
#[derive(Clone, Copy)]
pub struct Channel {
    round: u64,
    side: usize,
    sent: u64,
    received: u64,
    has_sent: bool,
    has_received: bool,
}

/// A signal's place in a channel.
#[derive(Clone, Copy)]
pub struct Turn {
    pub side: usize,
    pub count: u64,
    /// The first signal of a round carries the header.
    pub is_first: bool,
}

impl Channel {
    /// A channel whose counts start after `count`. Rounds are numbered after it too.
    pub fn new(count: u64) -> Self {
        Self {
            round: count,
            side: 0,
            sent: count,
            received: count,
            has_sent: false,
            has_received: false,
        }
    }

    /// The side that the pair uses in `round`.
    #[inline]
    pub fn side(&mut self, round: u64) -> usize {
        if self.round != round {
            (self.round, self.side) = (round, self.side ^ 1);
            (self.has_sent, self.has_received) = (false, false);
        }
        self.side
    }

    /// Counts the next signal to the peer.
    #[inline]
    pub fn send(&mut self, round: u64) -> Turn {
        let side = self.side(round);
        self.sent += 1;
        Turn { side, count: self.sent, is_first: !std::mem::replace(&mut self.has_sent, true) }
    }

    /// The next signal from the peer.
    #[inline]
    pub fn expect(&mut self, round: u64) -> Turn {
        Turn { side: self.side(round), count: self.received + 1, is_first: !self.has_received }
    }

    /// Counts the expected signal.
    #[inline]
    pub fn accept(&mut self) {
        self.received += 1;
        self.has_received = true;
    }
}

/// Wakes a rank's sleeping threads. While none sleeps, ringing writes nothing.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Doorbell {
    sleepers: AtomicU32,
    rings: AtomicU32,
}

impl Doorbell {
    /// Wakes whoever sleeps on `bells`, for the stores made so far.
    #[inline]
    pub fn ring<'a>(bells: impl IntoIterator<Item = &'a Self>) {
        // With the fence in `sleep`: either we see the sleeper, or it sees our stores.
        fence(Ordering::SeqCst);
        for bell in bells {
            if bell.sleepers.load(Ordering::Relaxed) != 0 {
                bell.rings.fetch_add(1, Ordering::Release);
                futex_wake(&bell.rings);
            }
        }
    }

    /// Unless `is_ready`, sleeps until a ring or for `nap`. Returns what `is_ready` said.
    pub fn sleep<E>(
        &self,
        nap: Duration,
        is_ready: impl FnOnce() -> Result<bool, E>,
    ) -> Result<bool, E> {
        let seen = self.rings.load(Ordering::Acquire);
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let ready = is_ready();
        if matches!(ready, Ok(false)) {
            futex_wait(&self.rings, seen, nap);
        }
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
        ready
    }
}
