//! What waits to be sent on a stream: copies of short things, and loans of long ones.

use std::collections::VecDeque;

use rustix::io::{Errno, Result};
use symheap_core::{Span, copy_shared};

use crate::socket::Socket;

/// What an idle outbox keeps of its buffer.
const KEPT: usize = 128 << 10;

enum Piece {
    /// The next so many of the copied bytes.
    Copied(usize),
    Lent(Span),
}

#[derive(Default)]
pub struct Outbox {
    pieces: VecDeque<Piece>,
    copies: Vec<u8>,
    /// How many of `copies` have gone.
    start: usize,
    /// Positions in the stream.
    pub queued: u64,
    pub sent: u64,
}

impl Outbox {
    pub fn len(&self) -> usize {
        (self.queued - self.sent) as usize
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.copies.extend_from_slice(bytes);
        self.count_copy(bytes.len());
    }

    /// # Safety
    /// `span` is readable; if `is_lent`, until it has been sent or the outbox is dropped.
    #[inline]
    pub unsafe fn push_span(&mut self, span: Span, is_lent: bool) {
        if span.bytes == 0 {
        } else if is_lent {
            self.pieces.push_back(Piece::Lent(span));
            self.queued += span.bytes as u64;
        } else {
            self.copies.reserve(span.bytes);
            let end = self.copies.spare_capacity_mut().as_mut_ptr();
            // SAFETY: the room was just reserved, and is filled before it counts.
            unsafe {
                copy_shared(span.address, end as usize, span.bytes);
                self.copies.set_len(self.copies.len() + span.bytes);
            }
            self.count_copy(span.bytes);
        }
    }

    fn count_copy(&mut self, bytes: usize) {
        self.queued += bytes as u64;
        match self.pieces.back_mut() {
            Some(Piece::Copied(last)) => *last += bytes,
            _ => self.pieces.push_back(Piece::Copied(bytes)),
        }
    }

    /// Sends until the socket is full, or about `budget` bytes have gone.
    pub fn send(&mut self, socket: &Socket, budget: usize) -> Result<()> {
        let enough = self.sent + budget as u64;
        while self.sent < self.queued.min(enough) {
            let mut next = self.copies.as_ptr() as usize + self.start;
            let spans = self.pieces.iter().map(|piece| match *piece {
                Piece::Lent(span) => span,
                Piece::Copied(bytes) => {
                    next += bytes;
                    Span { address: next - bytes, bytes }
                }
            });
            // SAFETY: the copies are ours, and loans last until they are sent.
            let (sent, has_room) = match unsafe { socket.send(spans) } {
                Err(Errno::AGAIN) => break,
                outcome => outcome?,
            };
            self.remove(sent);
            if !has_room {
                break;
            }
        }
        Ok(())
    }

    fn remove(&mut self, mut bytes: usize) {
        self.sent += bytes as u64;
        while let Some(piece) = self.pieces.front_mut().filter(|_| bytes > 0) {
            let (position, left) = match piece {
                Piece::Copied(left) => (&mut self.start, left),
                Piece::Lent(span) => (&mut span.address, &mut span.bytes),
            };
            let taken = bytes.min(*left);
            (*position, *left, bytes) = (*position + taken, *left - taken, bytes - taken);
            if *left == 0 {
                self.pieces.pop_front();
            }
        }
        if self.start * 2 >= self.copies.len() {
            self.copies.drain(..std::mem::take(&mut self.start));
        }
        if self.pieces.is_empty() {
            self.copies.shrink_to(KEPT);
        }
    }
}
