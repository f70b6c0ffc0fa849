//! The words of a rank's host heap in which other ranks signal its porter.

use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use symheap_core::{Error, Rank, Remote, Request, Result};

use super::{Porter, mailbox};
use crate::word_at;

const WORD: usize = size_of::<u64>();

/// The porter serves others between its tries to map the heap of a peer that does not answer.
const TIME_TO_MAP: Duration = Duration::from_millis(100);

/// Each is a row with a word for each rank, so that one pass over a few cache lines finds new callers.
#[derive(Clone, Copy)]
pub enum Row {
    /// One more than the offset of the mailbox from which that rank wants to give us orders.
    Knock,
    /// The bytes of records that it has sent.
    Posted,
    /// One more than the offset of the mailbox in which it takes our orders.
    Welcome,
    /// The bytes of our records that it has carried out and answered.
    Done,
    /// [`CLOSED`] or [`REFUSED`], once it takes no more.
    End,
    /// Takes bytes that nobody reads.
    Sink,
}

pub const CLOSED: u64 = 1;
/// The error is at the start of our mailbox.
pub const REFUSED: u64 = 2;

/// Those of a desk in a world of `size`.
pub fn bytes(size: usize) -> usize {
    (Row::Sink as usize + 1) * size * WORD
}

impl Porter {
    fn offset(&self, owner: Rank, row: Row, writer: Rank) -> usize {
        self.cards[owner.index()].desk + (row as usize * self.cards.len() + writer.index()) * WORD
    }

    /// Where `peer`'s word of our desk is.
    pub(super) fn word(&self, row: Row, peer: Rank) -> usize {
        self.host.heap().base() + self.offset(self.host.rank(), row, peer)
    }

    pub(super) fn read(&self, row: Row, peer: Rank) -> u64 {
        // SAFETY: the desk is aligned, and is never freed.
        unsafe { word_at(self.word(row, peer)) }.load(Acquire)
    }

    /// Stores our word of `peer`'s desk, after all that was sent to it before.
    pub(super) fn tell(&self, peer: Rank, row: Row, value: u64) -> Result<()> {
        let to = Remote::host(self.offset(peer, row, self.host.rank()));
        // SAFETY: a desk is never freed, and a signal uses no local memory.
        unsafe { self.host.post(peer, Request::Signal { to, value }, Duration::ZERO) }?;
        self.host.flush();
        Ok(())
    }

    /// The offset of the mailbox that `peer` has named in `row`, once posting there cannot wait.
    pub(super) fn mailbox_of(&self, peer: Rank, row: Row) -> Result<Option<usize>> {
        let Some(offset) = (self.read(row, peer) as usize).checked_sub(1) else { return Ok(None) };
        match self.host.address(peer, offset, mailbox::BYTES, TIME_TO_MAP) {
            Err(Error::Timeout { .. }) => Ok(None),
            mapped => mapped.map(|_| Some(offset)),
        }
    }
}
