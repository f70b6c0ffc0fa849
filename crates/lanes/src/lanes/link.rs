//! What waits need of the link: that it moves, and that it tells of deaths.

use std::time::Duration;

use symheap_core::{Ending, Error, Link, Rank, Result, Ticket};

use super::Lanes;

impl Lanes {
    #[inline]
    fn link(&self) -> Option<&dyn Link> {
        self.linked.as_ref().map(|linked| &*linked.link)
    }

    /// See [`Link::is_released`].
    pub fn is_released(&self, peer: Rank, ticket: Ticket) -> Result<bool> {
        let released = self.link().map_or(Ok(true), |link| link.is_released(peer, ticket));
        released.map_err(|fault| self.blame(peer, fault))
    }

    /// See [`Link::flush`].
    pub fn flush(&self) {
        self.link().into_iter().for_each(Link::flush);
    }

    /// See [`Link::progress`].
    pub fn progress(&self, patience: Duration) {
        self.link().into_iter().for_each(|link| link.progress(patience));
    }

    /// See [`Link::hand_over`].
    pub fn hand_over(&self) {
        self.link().into_iter().for_each(Link::hand_over);
    }

    /// Makes sure that [`Self::ended`] will list `peer`. Fails if it is cut off though it may live.
    pub fn watch(&self, peer: Rank) -> Result<()> {
        let link = self.link().filter(|_| !self.is_mapped(peer));
        link.map_or(Ok(()), |link| link.watch(peer)).map_err(|fault| fault.on(self.rank()))
    }

    /// `None` unless there is a link that sees its peers end.
    pub(super) fn endings(&self) -> Option<Vec<(Rank, Ending)>> {
        self.link()?.endings()
    }

    /// The error for a peer that the link has seen end.
    pub(super) fn ending_of(&self, rank: Rank) -> Option<Error> {
        let (_, ending) = self.endings()?.into_iter().find(|&(ended, _)| ended == rank)?;
        Some(if ending == Ending::Left { Error::Left { rank } } else { Error::Died { rank } })
    }
}
