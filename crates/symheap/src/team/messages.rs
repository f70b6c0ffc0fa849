//! Send and receive.

use symheap_core::{Error, Rank, Result};
use symheap_ops::{Awaited, Letter, Receipt, Wait};

use super::Team;
use crate::{Element, Input, Output, Pending, RawSlice, Stream};

/// Whom a message goes to or comes from, and its tag. A rank converts into one, with tag 0.
///
/// A receive takes the oldest message of its tag, and messages of other tags do not hold it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Envelope {
    peer: Option<Rank>,
    tag: u64,
}

impl Envelope {
    /// To or from this member.
    pub fn peer(rank: impl Into<Rank>) -> Self {
        Self { peer: Some(rank.into()), tag: 0 }
    }

    /// From any member.
    pub fn any() -> Self {
        Self { peer: None, tag: 0 }
    }

    /// With this tag.
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }
}

impl From<Rank> for Envelope {
    fn from(rank: Rank) -> Self {
        Self::peer(rank)
    }
}

impl From<usize> for Envelope {
    fn from(rank: usize) -> Self {
        Self::peer(rank)
    }
}

/// What [`Team::start_receive`] gives back.
#[derive(Debug)]
#[non_exhaustive]
pub struct Received<O> {
    /// The buffer.
    pub data: O,
    /// The sender; `None` only if the receive failed.
    pub from: Option<Rank>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Send,
    Receive,
}

/// A send or a receive that has been queued.
#[derive(Clone, Copy)]
struct Posted {
    direction: Direction,
    receipt: Receipt,
    wait: Wait,
}

/// Messages. They involve only their two ranks, and are independent of the team's collectives.
impl Team {
    /// Sends `data`, and returns once it can be reused. That is at once if the message fits the
    /// pair's ring, and otherwise when the receiver takes it. A send that fails, fails the team.
    ///
    /// ```
    /// # use symheap::{Config, World};
    /// # World::threads(2, Config::new(), |world| {
    /// let (peer, mut theirs) = (1 - world.rank().index(), [0_u64]);
    /// let sending = world.start_send(vec![world.rank().index() as u64], peer);
    /// world.receive(&mut theirs, peer)?;
    /// sending.wait()?;
    /// assert_eq!(theirs, [peer as u64]);
    /// # Ok(()) })?; Ok::<(), symheap::Error>(())
    /// ```
    pub fn send<T: Element>(
        &self,
        data: &(impl Input<T> + ?Sized),
        to: impl Into<Envelope>,
    ) -> Result<()> {
        // SAFETY: the data is borrowed for the call.
        unsafe { self.send_raw(data.readable()?, to, Stream::DEFAULT) }
    }

    /// Receives a message of exactly `data`'s type and length, and returns its sender.
    ///
    /// If it times out, nothing is lost and it can be tried again. Any other failure of a receive
    /// that was not refused fails the team.
    pub fn receive<T: Element>(
        &self,
        data: &mut (impl Output<T> + ?Sized),
        from: impl Into<Envelope>,
    ) -> Result<Rank> {
        // SAFETY: the data is borrowed exclusively for the call.
        unsafe { self.receive_raw(data.writable()?, from, Stream::DEFAULT) }
    }

    /// Starts a send.
    pub fn start_send<T: Element, I: Input<T> + Send + 'static>(
        &self,
        data: I,
        to: impl Into<Envelope>,
    ) -> Pending<I> {
        let data = Box::new(data);
        // SAFETY: the box keeps the data in place, and the task owns it until it has concluded.
        let posted = data
            .readable()
            .and_then(|raw| unsafe { self.post(Direction::Send, raw, to.into(), Stream::DEFAULT) });
        self.start_message(data, posted, |_, _| {})
    }

    /// Starts a receive.
    pub fn start_receive<T, O>(&self, data: O, from: impl Into<Envelope>) -> Pending<Received<O>>
    where
        T: Element,
        O: Output<T> + Send + 'static,
    {
        let mut received = Box::new(Received { data, from: None });
        let raw = received.data.writable();
        // SAFETY: as in `start_send`.
        let posted = raw.and_then(|raw| unsafe {
            self.post(Direction::Receive, raw, from.into(), Stream::DEFAULT)
        });
        self.start_message(received, posted, |received, from| received.from = Some(from))
    }

    /// Sends raw memory.
    ///
    /// # Safety
    /// It is readable, and nothing writes it until the call has run.
    pub unsafe fn send_raw(
        &self,
        data: RawSlice,
        to: impl Into<Envelope>,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: passed on to the caller; `finish` concludes the send.
        self.finish(unsafe { self.post(Direction::Send, data, to.into(), stream) }?).map(drop)
    }

    /// Receives into raw memory.
    ///
    /// # Safety
    /// It is writable, and nothing else uses it until the call has run.
    pub unsafe fn receive_raw(
        &self,
        data: RawSlice,
        from: impl Into<Envelope>,
        stream: Stream,
    ) -> Result<Rank> {
        // SAFETY: passed on to the caller; `finish` concludes the receive.
        self.finish(unsafe { self.post(Direction::Receive, data, from.into(), stream) }?)
    }

    /// # Safety
    /// The data stays valid until the operation is concluded.
    unsafe fn post(
        &self,
        direction: Direction,
        data: RawSlice,
        envelope: Envelope,
        stream: Stream,
    ) -> Result<Posted> {
        let operation = if direction == Direction::Send { "a send" } else { "a receive" };
        self.status()?;
        let checked = stream.check().and_then(|()| data.check("buffer", data.dtype));
        checked.map_err(|reason| self.refusal(operation, reason))?;
        let peer = envelope.peer.map(|rank| self.member(operation, rank)).transpose()?;
        let (messages, timeout) = (&self.shared.messages, self.timeout);
        let letter = Letter {
            tag: envelope.tag,
            dtype: data.dtype,
            address: data.address,
            bytes: data.bytes(),
            timeout,
        };
        // SAFETY: passed on to the caller.
        let receipt = unsafe {
            match (direction, peer) {
                (Direction::Send, Some(to)) => messages.send(to, letter),
                (Direction::Send, None) => {
                    return Err(self.refusal(operation, "only a receive takes any rank"));
                }
                (Direction::Receive, from) => messages.receive(from, letter),
            }
        };
        let wait =
            Wait { operation, awaited: peer.map_or(Awaited::Anyone, Awaited::Member), timeout };
        Ok(Posted { direction, receipt, wait })
    }

    fn finish(&self, posted: Posted) -> Result<Rank> {
        let mut peer = None;
        let waited = self.group().wait(posted.wait, || {
            peer = self.shared.messages.poll(posted.receipt)?;
            Ok(peer.is_some())
        });
        waited
            .map(|()| Rank::new(peer.unwrap_or_default()))
            .or_else(|error| self.give_up(posted, error))
    }

    fn start_message<B: Send + 'static>(
        &self,
        buffers: Box<B>,
        posted: Result<Posted>,
        note: fn(&mut B, Rank),
    ) -> Pending<B> {
        let posted = match posted {
            Ok(posted) => posted,
            Err(error) => return Pending::ended(Err(error), *buffers),
        };
        let is_done = move |team: &Self, buffers: &mut B| {
            Ok(team
                .shared
                .messages
                .poll(posted.receipt)?
                .map(|peer| note(buffers, peer.into()))
                .is_some())
        };
        self.start_wait(buffers, posted.wait, is_done, move |team, buffers, outcome| {
            outcome.or_else(|error| team.give_up(posted, error).map(|peer| note(buffers, peer)))
        })
    }

    /// Withdraws an operation whose wait failed, unless another thread has just ended it.
    fn give_up(&self, posted: Posted, error: Error) -> Result<Rank> {
        let is_harmless = posted.direction == Direction::Receive
            && matches!(error, Error::Timeout { .. })
            && self.status().is_ok();
        // A receiver must know of our failure before the caller gets its buffer back.
        let error = if is_harmless { error } else { self.group().fail(error) };
        match self.shared.messages.cancel(posted.receipt) {
            Ok(Some(peer)) if is_harmless => Ok(peer.into()),
            Ok(_) => Err(error),
            Err(worse) => Err(self.group().fail(worse)),
        }
    }
}
