//! Sends and receives that are made together.

use symheap_core::{Rank, Result};
use symheap_ops::Kind;
use symheap_ops::device::{MOST_MESSAGES, Parcel};

use super::{Calls, Team};
use crate::{Element, Input, Output, Pending, RawSlice, Stream};

const KIND: Kind = Kind::SendReceive;

/// What a started [`Team::send_receive`] gives back: its sends and its receives.
pub type Grouped<I, O, P> = (Vec<(I, P)>, Vec<(O, P)>);

/// Grouped messages
impl Team {
    /// Sends each of `sends` to its member while it receives each of `receives` from its own, so
    /// that no order among them can deadlock. It involves only those members.
    ///
    /// A pair's grouped messages match each other in order, however each side groups them. On a GPU
    /// one kernel moves them from device to device; on the host they are messages with the tag
    /// `u64::MAX`. A group holds at most 240, takes its turn among the team's collectives, and like
    /// them fails the team with any error.
    ///
    /// ```
    /// # use symheap::{Config, World};
    /// # World::threads(3, Config::new(), |world| {
    /// let (rank, mut from_left) = (world.rank().index(), [0]);
    /// let (left, right) = ((rank + 2) % 3, (rank + 1) % 3);
    /// world.send_receive(&[([rank as u64], right)], &mut [(&mut from_left, left)])?;
    /// assert_eq!(from_left, [left as u64]);
    /// # Ok(()) })?; Ok::<(), symheap::Error>(())
    /// ```
    pub fn send_receive<T: Element, P: Into<Rank> + Copy>(
        &self,
        sends: &[(impl Input<T>, P)],
        receives: &mut [(impl Output<T>, P)],
    ) -> Result<()> {
        self.call(|calls| self.send_receive_typed(calls, sends, receives))
    }

    /// Starts a group of sends and receives.
    pub fn start_send_receive<T, I, O, P>(
        &self,
        sends: Vec<(I, P)>,
        receives: Vec<(O, P)>,
    ) -> Pending<Grouped<I, O, P>>
    where
        T: Element,
        I: Input<T> + Send + 'static,
        O: Output<T> + Send + 'static,
        P: Into<Rank> + Copy + Send + 'static,
    {
        self.start_call((sends, receives), |team, calls, (sends, receives)| {
            team.send_receive_typed(calls, sends, receives)
        })
    }

    /// A group of sends and receives on raw memory, which is queued as [`run_raw`](Self::run_raw) is.
    ///
    /// # Safety
    /// The memory is valid, and nothing else writes that of a send or uses that of a receive until
    /// the call has run.
    pub unsafe fn send_receive_raw<P: Into<Rank> + Copy>(
        &self,
        sends: &[(RawSlice, P)],
        receives: &[(RawSlice, P)],
        stream: Stream,
    ) -> Result<()> {
        let sends = sends.iter().map(|&(data, to)| Ok((data, to.into(), true)));
        let receives = receives.iter().map(|&(data, from)| Ok((data, from.into(), false)));
        // SAFETY: passed on to the caller.
        self.call(|calls| unsafe {
            self.run_group(calls, &mut sends.chain(receives), Some(stream))
        })
    }

    /// Loads the kernel of [`send_receive`](Self::send_receive), as [`prepare`](Self::prepare) does.
    pub fn prepare_send_receive(&self) -> Result<()> {
        match self.launching(KIND, None)? {
            Some(_) => self.turn()?.session.prepare_send_receive(),
            None => Ok(()),
        }
    }

    fn send_receive_typed<T: Element, P: Into<Rank> + Copy>(
        &self,
        calls: &mut Calls,
        sends: &[(impl Input<T>, P)],
        receives: &mut [(impl Output<T>, P)],
    ) -> Result<()> {
        let sends = sends.iter().map(|(data, to)| Ok((data.readable()?, (*to).into(), true)));
        let receives =
            receives.iter_mut().map(|(data, from)| Ok((data.writable()?, (*from).into(), false)));
        // SAFETY: all are borrowed for the call, those of the receives exclusively.
        unsafe { self.run_group(calls, &mut sends.chain(receives), None) }
    }

    /// Each of `messages` is its memory, its peer, and whether it is a send.
    ///
    /// # Safety
    /// As for `send_receive_raw`.
    unsafe fn run_group(
        &self,
        Calls { session, parcels, .. }: &mut Calls,
        messages: &mut dyn Iterator<Item = Result<(RawSlice, Rank, bool)>>,
        stream: Option<Stream>,
    ) -> Result<()> {
        let launching = self.launching(KIND, stream)?;
        parcels.clear();
        for message in messages {
            let (data, peer, is_send) = message?;
            data.check("buffer", data.dtype).map_err(|reason| self.refusal(KIND, reason))?;
            self.expect_reachable(KIND, data, launching.as_ref())?;
            if parcels.len() == MOST_MESSAGES {
                let reason = format!("a group holds at most {MOST_MESSAGES} messages; split it");
                return Err(self.refusal(KIND, reason));
            }
            let (peer, dtype) = (self.member(KIND.name(), peer)?, data.dtype);
            let data = data.span();
            let clashes = |other: &Parcel| !(is_send && other.is_send) && other.data.overlaps(data);
            if parcels.iter().any(clashes) {
                return Err(self.refusal(KIND, "the buffer of a receive overlaps another"));
            }
            parcels.push(Parcel { peer, is_send, dtype, data });
        }
        // SAFETY: passed on to the caller.
        unsafe {
            match launching {
                Some(launching) => session.send_receive(parcels, launching),
                None => self.send_receive_on_host(parcels),
            }
        }
    }
}
