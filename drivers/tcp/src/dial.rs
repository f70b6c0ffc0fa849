//! Connections on which the hellos have yet to be exchanged.

use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use symheap_core::Rank;

use crate::engine::Engine;
use crate::socket::Socket;
use crate::wire::{HELLO, Hello, Purpose};

/// A connection whose other end has yet to say who it is.
pub struct Unknown {
    pub socket: Socket,
    heard: [u8; HELLO],
    len: usize,
}

impl Unknown {
    pub fn new(socket: Socket) -> Self {
        Self { socket, heard: [0; HELLO], len: 0 }
    }

    /// `AGAIN` until the hello is whole, and `PROTO` if it is a stranger's. Reads nothing past it.
    pub fn hear(&mut self, engine: &Engine) -> Result<Hello> {
        while self.len < HELLO {
            self.len += self.socket.hear(&mut self.heard[self.len..])?;
        }
        let token = engine.contact(engine.rank).token;
        Hello::decode(&self.heard, token, engine.size()).ok_or(Errno::PROTO)
    }
}

/// A connection that this rank is opening.
pub struct Dial {
    pub other: Unknown,
    pub purpose: Purpose,
    pub has_greeted: bool,
}

impl Dial {
    pub fn start(peer: Rank, purpose: Purpose, engine: &Engine) -> Result<Self> {
        let mut socket = Socket::connecting(engine.contact(peer).address)?;
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        socket.enlist(&engine.control, peer.index() as u64, events)?;
        Ok(Self { other: Unknown::new(socket), purpose, has_greeted: false })
    }

    /// What the peer says that the connection is for; `AGAIN` until it has.
    pub fn advance(&mut self, peer: Rank, engine: &Engine) -> Result<Purpose> {
        if !self.has_greeted {
            self.other.socket.say(&engine.hello(peer, self.purpose))?;
            self.has_greeted = true;
        }
        let reply = self.other.hear(engine)?;
        let fits = reply.from == peer && [self.purpose, Purpose::Crossed].contains(&reply.purpose);
        if fits { Ok(reply.purpose) } else { Err(Errno::PROTO) }
    }
}
