//! Cuts a stream into headers and payloads. Long payloads go from the socket straight to their place.

use rustix::io::Result;
use symheap_core::{Span, copy_shared};

use crate::socket::{NOTHING, Socket};
use crate::wire::HEADER;

/// Holds many short requests, and no more than the first bytes of a long one.
const BUFFER: usize = 16 << 10;

pub enum Arrival {
    Header([u8; HEADER]),
    /// The expected payload is in its place.
    Payload,
}

#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// Where the rest of the payload goes.
    rest: Option<Span>,
}

impl Inbox {
    /// # Safety
    /// `place` is writable until the payload has arrived or the inbox is dropped.
    pub unsafe fn expect(&mut self, place: Span) {
        self.rest = Some(place);
    }

    /// Reads once, after [`next`](Self::next) gave `None`. Gives the bytes, and whether there may be more.
    pub fn fill(&mut self, socket: &Socket) -> Result<(usize, bool)> {
        self.buffer.resize(BUFFER, 0);
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let room = &mut self.buffer[self.unread.end..];
        let room = Span { address: room.as_mut_ptr() as usize, bytes: room.len() };
        let rest = self.rest.unwrap_or(NOTHING);
        // SAFETY: the room is ours, and see `expect`.
        let bytes = unsafe { socket.receive(rest, room) }?;
        let placed = bytes.min(rest.bytes);
        self.rest = self.rest.map(|rest| after(rest, placed));
        self.unread.end += bytes - placed;
        Ok((bytes, bytes == rest.bytes + room.bytes))
    }

    #[inline]
    pub fn next(&mut self) -> Option<Arrival> {
        let unread = &self.buffer[self.unread.clone()];
        let Some(rest) = self.rest else {
            let header = *unread.first_chunk()?;
            self.unread.start += HEADER;
            return Some(Arrival::Header(header));
        };
        let bytes = rest.bytes.min(unread.len());
        if bytes > 0 {
            // SAFETY: see `expect`.
            unsafe { copy_shared(unread.as_ptr() as usize, rest.address, bytes) };
        }
        self.unread.start += bytes;
        self.rest = Some(after(rest, bytes)).filter(|rest| rest.bytes > 0);
        self.rest.is_none().then_some(Arrival::Payload)
    }
}

fn after(span: Span, bytes: usize) -> Span {
    Span { address: span.address + bytes, bytes: span.bytes - bytes }
}
