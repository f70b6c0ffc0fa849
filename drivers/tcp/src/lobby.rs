//! The listener, and the callers that have not yet shown the token.

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use symheap_core::{Deadline, Fault};

use crate::dial::Unknown;
use crate::engine::Engine;
use crate::lock;
use crate::socket::Socket;

/// Keys below this are ranks, and those above it callers.
pub const LISTENER: u64 = 1 << 32;

/// A rank that is too slow for this calls again.
const TIME_TO_SPEAK: Duration = Duration::from_secs(3);

/// The callers that may wait beside one for each rank. Beyond that, the oldest makes room.
const MOST_STRANGERS: usize = 64;

/// The pause after an `accept` that failed, since the listener stays ready.
const RETRY: Duration = Duration::from_millis(5);

pub struct Lobby {
    listener: Socket,
    callers: BTreeMap<u64, (Unknown, Deadline)>,
    last_key: u64,
}

impl Lobby {
    pub fn new(mut listener: Socket, engine: &Engine) -> Result<Self> {
        listener.enlist(&engine.control, LISTENER, EventFlags::IN)?;
        Ok(Self { listener, callers: BTreeMap::new(), last_key: LISTENER })
    }

    /// Attends to the listener or the caller that is ready under `key`.
    pub fn attend(&mut self, key: u64, engine: &Engine) {
        if key != LISTENER {
            return self.hear(key, engine);
        }
        match self.accept(engine) {
            Ok(()) => *lock(&engine.shortage) = None,
            Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)) => {
                // Strangers may be what holds the descriptors.
                if self.callers.pop_first().is_none() {
                    *lock(&engine.shortage) = Some(Fault::io("accept a peer's connection", errno));
                    std::thread::sleep(RETRY);
                }
            }
            Err(_) => {}
        }
    }

    fn accept(&mut self, engine: &Engine) -> Result<()> {
        let mut socket = self.listener.accept()?;
        self.last_key += 1;
        socket.enlist(&engine.control, self.last_key, EventFlags::IN)?;
        self.callers.insert(self.last_key, (Unknown::new(socket), Deadline::after(TIME_TO_SPEAK)));
        self.hear(self.last_key, engine);
        if self.callers.len() > MOST_STRANGERS + engine.size() {
            self.callers.pop_first();
        }
        Ok(())
    }

    fn hear(&mut self, key: u64, engine: &Engine) {
        let heard = self.callers.get_mut(&key).map(|(caller, _)| caller.hear(engine));
        if !matches!(heard, Some(Err(Errno::AGAIN)))
            && let (Some((caller, _)), Some(Ok(hello))) = (self.callers.remove(&key), heard)
        {
            engine
                .with(hello.from, |peer, engine| peer.admit(caller.socket, hello.purpose, engine));
        }
    }

    /// Drops those that have been silent for too long, and says when the next will have been.
    pub fn drop_silent(&mut self) -> Option<Duration> {
        loop {
            let oldest = self.callers.first_entry()?;
            match oldest.get().1.remaining() {
                Duration::ZERO => drop(oldest.remove()),
                remaining => return Some(remaining),
            }
        }
    }
}
