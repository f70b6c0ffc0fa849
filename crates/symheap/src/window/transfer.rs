//! Puts and gets.

use symheap_core::{AtomicOp, Rank, Remote, Request, Result, Span, Word};

use super::{InFlight, Runs, Window};
use crate::{Element, Input, Output, Pending, RawSlice, Stream};

/// A change to one word of a window, which the target sees only after the data of the same put.
#[derive(Clone, Copy, Debug)]
pub struct Signal<'a> {
    window: &'a Window<u64>,
    index: usize,
    value: u64,
    adds: bool,
}

impl<'a> Signal<'a> {
    /// Stores `value` at `index`.
    pub fn set(window: &'a Window<u64>, index: usize, value: u64) -> Self {
        Self { window, index, value, adds: false }
    }

    /// Adds `value` at `index`, atomically, so that many ranks can signal one word.
    pub fn add(window: &'a Window<u64>, index: usize, value: u64) -> Self {
        Self { window, index, value, adds: true }
    }
}

/// What a transfer does.
#[derive(Clone, Copy)]
enum Motion<'a> {
    Get,
    Put,
    /// With the address of a `u64` that a signal's addition may write.
    PutSignal(Signal<'a>, usize),
}

/// Puts and gets. A refused one changes nothing, and fails nothing.
impl<T: Element> Window<T> {
    /// Copies `data` to a member's window, from an index on or in strided [`Runs`].
    pub fn put(
        &self,
        to: impl Into<Rank>,
        at: impl Into<Runs>,
        data: &(impl Input<T> + ?Sized),
    ) -> Result<()> {
        // SAFETY: the data is borrowed for the call.
        unsafe { self.put_raw(to, at, data.readable()?, Stream::DEFAULT) }
    }

    /// Puts `data`, and then changes a word of a window of the same team on the same member.
    pub fn put_signal(
        &self,
        to: impl Into<Rank>,
        at: impl Into<Runs>,
        data: &(impl Input<T> + ?Sized),
        signal: Signal<'_>,
    ) -> Result<()> {
        // SAFETY: the data is borrowed for the call.
        unsafe { self.put_signal_raw(to, at, data.readable()?, signal, Stream::DEFAULT) }
    }

    /// Fills `data` from a member's window, from an index on or in strided [`Runs`].
    pub fn get(
        &self,
        from: impl Into<Rank>,
        at: impl Into<Runs>,
        data: &mut (impl Output<T> + ?Sized),
    ) -> Result<()> {
        // SAFETY: the data is borrowed exclusively for the call.
        unsafe { self.get_raw(from, at, data.writable()?, Stream::DEFAULT) }
    }

    /// Starts a put. To a member whose heap is mapped, it is done at once.
    pub fn start_put<I: Input<T> + Send + 'static>(
        &self,
        to: impl Into<Rank>,
        at: impl Into<Runs>,
        data: I,
    ) -> Pending<I> {
        self.start(data, |data| data.readable(), (Motion::Put, to.into(), at.into()), ())
    }

    /// Starts a put with a signal.
    pub fn start_put_signal<I: Input<T> + Send + 'static>(
        &self,
        to: impl Into<Rank>,
        at: impl Into<Runs>,
        data: I,
        signal: Signal<'_>,
    ) -> Pending<I> {
        let mut previous = vec![0_u64];
        let motion = Motion::PutSignal(signal, previous.as_mut_ptr() as usize);
        let kept = (signal.window.clone(), previous);
        self.start(data, |data| data.readable(), (motion, to.into(), at.into()), kept)
    }

    /// Starts a get. From a member whose heap is mapped, it is done at once.
    pub fn start_get<O: Output<T> + Send + 'static>(
        &self,
        from: impl Into<Rank>,
        at: impl Into<Runs>,
        data: O,
    ) -> Pending<O> {
        self.start(data, |data| data.writable(), (Motion::Get, from.into(), at.into()), ())
    }

    /// Puts raw memory.
    ///
    /// # Safety
    /// It is readable until the call has run.
    pub unsafe fn put_raw(
        &self,
        to: impl Into<Rank>,
        at: impl Into<Runs>,
        data: RawSlice,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.team.land(unsafe { self.post(Motion::Put, to.into(), at.into(), data, stream) }?)
    }

    /// Puts raw memory, with a signal.
    ///
    /// # Safety
    /// It is readable until the call has run.
    pub unsafe fn put_signal_raw(
        &self,
        to: impl Into<Rank>,
        at: impl Into<Runs>,
        data: RawSlice,
        signal: Signal<'_>,
        stream: Stream,
    ) -> Result<()> {
        let mut previous = 0_u64;
        let motion = Motion::PutSignal(signal, &raw mut previous as usize);
        // SAFETY: passed on to the caller; `previous` outlives the landing.
        self.team.land(unsafe { self.post(motion, to.into(), at.into(), data, stream) }?)
    }

    /// Gets into raw memory.
    ///
    /// # Safety
    /// It is writable, and nothing else uses it until the call has run.
    pub unsafe fn get_raw(
        &self,
        from: impl Into<Rank>,
        at: impl Into<Runs>,
        data: RawSlice,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.team.land(unsafe { self.post(Motion::Get, from.into(), at.into(), data, stream) }?)
    }

    /// `kept` owns whatever the motion refers to.
    fn start<B: Send + 'static>(
        &self,
        data: B,
        memory: fn(&mut B) -> Result<RawSlice>,
        (motion, peer, runs): (Motion<'_>, Rank, Runs),
        kept: impl Send + 'static,
    ) -> Pending<B> {
        let kept = (self.clone(), kept);
        // SAFETY: the data stays in place, and `kept` alive, until the requests have ended.
        let post =
            |data: &mut B| unsafe { self.post(motion, peer, runs, memory(data)?, Stream::DEFAULT) };
        self.team.start_landing(data, post, |_| drop(kept))
    }

    /// Checks everything, and only then moves anything.
    ///
    /// # Safety
    /// The local memory stays valid until the requests have landed.
    #[inline]
    unsafe fn post(
        &self,
        motion: Motion<'_>,
        peer: Rank,
        runs: Runs,
        data: RawSlice,
        stream: Stream,
    ) -> Result<Option<InFlight>> {
        let is_get = matches!(motion, Motion::Get);
        let operation = if is_get { "a get" } else { "a put" };
        let member = self.aim(operation, peer, !is_get)?;
        let checked = stream
            .check()
            .and_then(|()| data.check("data", T::DTYPE))
            .and_then(|()| runs.fit(data.len));
        let extents = checked.map_err(|reason| self.team.refusal(operation, reason))?;
        let first = self.locate(operation, runs.index, extents.reach)?;
        let signal = match motion {
            Motion::PutSignal(signal, previous) => Some(self.signal_request(signal, previous)?),
            _ => None,
        };

        let (size, mut in_flight) = (size_of::<T>(), None);
        for run in 0..if extents.len == 0 { 0 } else { runs.count } {
            let local = Span {
                address: data.address + run * extents.local_stride * size,
                bytes: extents.len * size,
            };
            let remote = Remote { offset: first.offset + run * extents.stride * size, ..first };
            let request = if is_get {
                Request::Get { from: remote, to: local }
            } else {
                Request::Put { from: local, to: remote }
            };
            // SAFETY: the run lies within the window and the data.
            in_flight = unsafe { self.team.post_request(operation, member, request) }?;
        }
        if let Some(request) = signal {
            // SAFETY: the word lies within its window.
            in_flight = unsafe { self.team.post_request(operation, member, request) }?;
            // A link is left to send these together with the landing's question.
            if in_flight.is_none() {
                self.team.group().ring([member]);
            }
        }
        Ok(in_flight)
    }

    #[inline]
    fn signal_request(&self, signal: Signal<'_>, previous: usize) -> Result<Request> {
        const OPERATION: &str = "a put's signal";
        if !signal.window.team.is_same(&self.team) {
            return Err(self
                .team
                .refusal(OPERATION, "its window belongs to another team than the data's"));
        }
        let to = signal.window.locate(OPERATION, signal.index, 1)?;
        Ok(match signal.adds {
            true => {
                Request::Atomic { to, word: Word::Eight, op: AtomicOp::Add(signal.value), previous }
            }
            false => Request::Signal { to, value: signal.value },
        })
    }
}
