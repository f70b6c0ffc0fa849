use std::collections::VecDeque;

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};
use serde::de::DeserializeOwned;

use super::wire::{Frame, HEADER_BYTES, MAGIC};
use crate::socket::Socket;

/// Why no more messages will come.
#[derive(Clone, Copy, Debug)]
pub(super) enum Broken {
    Closed,
    /// The peer sent something that is not the message expected, or is too long for it.
    Garbled,
}

/// Sends and receives frames, and never blocks.
pub(super) struct Connection {
    socket: Socket,
    /// The start of the next frame, and nothing beyond its end.
    received: Vec<u8>,
    outbox: VecDeque<Frame>,
    /// How much of the outbox's first frame has gone.
    sent: usize,
}

impl Connection {
    pub(super) fn new(socket: Socket) -> Self {
        Self { socket, received: Vec::new(), outbox: VecDeque::new(), sent: 0 }
    }

    /// Sends as much of `frame` as fits now, and leaves the rest to [`flush`](Self::flush).
    pub(super) fn send(&mut self, frame: Frame) {
        self.outbox.push_back(frame);
        self.flush();
    }

    /// Sends what fits, and says whether nothing is left.
    pub(super) fn flush(&mut self) -> bool {
        while let Some(frame) = self.outbox.front() {
            match retry_on_intr(|| send(&self.socket, &frame[self.sent..], SendFlags::NOSIGNAL)) {
                Ok(bytes) if self.sent + bytes < frame.len() => self.sent += bytes,
                Err(Errno::AGAIN) => return false,
                // A failure is left for `receive` to find, after the peer's last words.
                Ok(_) | Err(_) => {
                    self.outbox.pop_front();
                    self.sent = 0;
                }
            }
        }
        true
    }

    /// The next message, if all of it has arrived. Its body may take up to `limit` bytes.
    pub(super) fn receive<T: DeserializeOwned>(
        &mut self,
        limit: usize,
    ) -> Result<Option<T>, Broken> {
        let mut piece = [0; 16 << 10];
        loop {
            let wanted = (self.frame_bytes(limit)? - self.received.len()).min(piece.len());
            if wanted == 0 {
                let frame = std::mem::take(&mut self.received);
                let message = postcard::from_bytes(&frame[HEADER_BYTES..]);
                return message.map(Some).map_err(|_| Broken::Garbled);
            }
            match retry_on_intr(|| recv(&self.socket, &mut piece[..wanted], RecvFlags::empty())) {
                Err(Errno::AGAIN) => return Ok(None),
                Ok((0, _)) | Err(_) => return Err(Broken::Closed),
                Ok((bytes, _)) => self.received.extend_from_slice(&piece[..bytes]),
            }
        }
    }

    /// The length of the incoming frame, as far as it is known. One wrong byte is enough to fail.
    fn frame_bytes(&self, limit: usize) -> Result<usize, Broken> {
        let (magic, rest) = self.received.split_at(self.received.len().min(MAGIC.len()));
        let body = rest.first_chunk().map_or(0, |length| u64::from_le_bytes(*length));
        if !MAGIC.starts_with(magic) || body > limit as u64 {
            return Err(Broken::Garbled);
        }
        Ok(HEADER_BYTES + body as usize)
    }

    /// Ready when [`receive`](Self::receive) or [`flush`](Self::flush) would get further.
    pub(super) fn progress(&self) -> PollFd<'_> {
        let sending = if self.outbox.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.socket, PollFlags::IN | sending)
    }

    /// Ready when [`flush`](Self::flush) would get further.
    pub(super) fn room(&self) -> PollFd<'_> {
        PollFd::new(&self.socket, PollFlags::OUT)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use symheap_core::Deadline;

    use super::*;
    use crate::dial::dial;
    use crate::rendezvous::tcp::wire::frame;
    use crate::socket::Reach;
    use crate::wait::until_ready;

    #[test]
    fn frames_larger_than_the_socket_holds_arrive_whole_and_in_order() {
        let patience = Duration::from_secs(60);
        let listener = Reach::LOOPBACK.bind(0).unwrap().listen().unwrap();
        let socket = dial(listener.local_address().unwrap(), Deadline::after(patience));
        let socket = socket.unwrap().unwrap();
        rustix::net::sockopt::set_socket_send_buffer_size(&socket, 128 << 10).unwrap();
        until_ready(&mut [PollFd::new(&listener, PollFlags::IN)], patience).unwrap();
        let [mut sender, mut receiver] = [socket, listener.accept().unwrap()].map(Connection::new);

        let messages: [Vec<u32>; 2] = [(0..1 << 20).collect(), vec![7]];
        messages.iter().for_each(|message| sender.send(frame(message)));
        assert!(!sender.flush(), "everything fitted at once");
        let mut received = Vec::<Vec<u32>>::new();
        while received.len() < messages.len() {
            assert!(until_ready(&mut [sender.progress(), receiver.progress()], patience).unwrap());
            sender.flush();
            received.extend(receiver.receive(4 << 20).unwrap());
        }
        assert!(received == messages);
    }
}
