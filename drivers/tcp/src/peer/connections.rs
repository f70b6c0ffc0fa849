//! How a peer's connections open, and what their ends mean.
//!
//! The lifeline opens first, so a stream is never without one. Nothing is sent on a stream before
//! both hellos, so either rank can drop its own when two cross. A peer counts as ended only once its
//! stream has been read to the end, unless its host is silent.

use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use symheap_core::{Ending, Fault};

use super::{Peer, Stream};
use crate::dial::Dial;
use crate::engine::Engine;
use crate::socket::Socket;
use crate::wire::{LastWord, Purpose};

/// A peer hangs up on callers that are slow to speak, or when strangers crowd its port.
const MOST_DIALS: usize = 8;

const MOST_LIFELINES: usize = 2;

impl Peer {
    #[inline]
    pub(super) fn want(&mut self, engine: &Engine) {
        if !std::mem::replace(&mut self.is_wanted, true) {
            self.decide(engine);
        }
    }

    /// Takes a connection on which the peer has shown the token.
    pub fn admit(&mut self, socket: Socket, purpose: Purpose, engine: &Engine) {
        let has_offered =
            self.dial.as_ref().is_some_and(|it| it.purpose == Purpose::Stream && it.has_greeted);
        let reply = match purpose {
            _ if self.down.is_some() => return,
            Purpose::Lifeline => purpose,
            Purpose::Stream if !matches!(self.stream, Stream::Unopened) => return,
            // The lower rank's stream wins.
            Purpose::Stream if has_offered && engine.rank < self.rank => Purpose::Crossed,
            Purpose::Stream => purpose,
            Purpose::Crossed => return,
        };
        if socket.say(&engine.hello(self.rank, reply)).is_ok() {
            self.adopt(socket, reply, engine);
        }
    }

    fn adopt(&mut self, socket: Socket, purpose: Purpose, engine: &Engine) {
        match self.try_to_adopt(socket, purpose, engine) {
            Ok(()) => self.flush(engine),
            Err(errno) => self.give_up(errno, engine),
        }
    }

    fn try_to_adopt(
        &mut self,
        mut socket: Socket,
        purpose: Purpose,
        engine: &Engine,
    ) -> Result<()> {
        let key = self.rank.index() as u64;
        socket.mind_silence(purpose == Purpose::Lifeline)?;
        match purpose {
            Purpose::Lifeline if self.lifelines.len() < MOST_LIFELINES => {
                socket.enlist(&engine.control, key, EventFlags::IN)?;
                self.lifelines.push(socket);
                engine.last_word.get().into_iter().for_each(|&word| self.say(word));
            }
            Purpose::Stream => {
                socket.enlist(&engine.traffic, key, EventFlags::IN)?;
                self.stream = Stream::Open { socket, is_full: false };
                // A lifeline of ours goes on opening: the peer may count on it already.
                self.dial.take_if(|dial| dial.purpose == Purpose::Stream);
            }
            Purpose::Lifeline | Purpose::Crossed => {}
        }
        Ok(())
    }

    /// Looks at the dial and the lifelines.
    pub fn tend(&mut self, engine: &Engine) {
        if let Some(mut dial) = self.dial.take() {
            match dial.advance(self.rank, engine) {
                Err(Errno::AGAIN) => self.dial = Some(dial),
                Err(errno) => self.dial_failed(errno, engine),
                Ok(Purpose::Crossed) => self.is_crossed = true,
                Ok(purpose) => self.adopt(dial.other.socket, purpose, engine),
            }
        }
        let mut silence = None;
        self.lifelines.retain(|lifeline| {
            let mut byte = [0];
            match lifeline.hear(&mut byte) {
                Err(Errno::AGAIN) => return true,
                Ok(_) => self.last_word = Some(LastWord::decode(byte[0])),
                Err(Errno::PIPE) => self.has_hung_up = true,
                Err(Errno::CONNRESET) => {}
                Err(errno) => silence = Some(errno),
            }
            false
        });
        if let Some(errno) = silence {
            self.serve(EventFlags::IN, engine);
            self.conclude(Ending::Silent, &format!("its host is silent: {errno}"), engine);
        }
        self.decide(engine);
    }

    /// Takes the next step towards a stream, or towards a verdict.
    fn decide(&mut self, engine: &Engine) {
        let is_cut_off = self.lifelines.is_empty();
        let has_said_all = is_cut_off || self.last_word.is_some();
        match &self.stream {
            _ if self.down.is_some() || self.dial.is_some() => {}
            // The stream's end is on its way, unless the host falls silent first.
            Stream::Open { socket, .. } if is_cut_off => _ = socket.mind_silence(true),
            Stream::Ended(_) if has_said_all && self.has_hung_up => {
                self.conclude(Ending::Killed, "it has died", engine);
            }
            Stream::Ended(_) if has_said_all => {
                let cause = "its connections were reset; look for a reboot or a firewall";
                self.conclude(Ending::Silent, cause, engine);
            }
            Stream::Unopened
                if self.last_word.is_some()
                    || engine.last_word.get() == Some(&LastWord::Leaving) =>
            {
                self.conclude(Ending::Exited, "the link is closed", engine);
            }
            Stream::Unopened if self.is_wanted && (is_cut_off || !self.is_crossed) => {
                let purpose = if is_cut_off { Purpose::Lifeline } else { Purpose::Stream };
                match Dial::start(self.rank, purpose, engine) {
                    Ok(dial) => (self.dial, self.is_crossed) = (Some(dial), false),
                    Err(errno) => {
                        self.failed_dials = MOST_DIALS;
                        self.dial_failed(errno, engine);
                    }
                }
            }
            _ => {}
        }
    }

    fn dial_failed(&mut self, errno: Errno, engine: &Engine) {
        self.failed_dials += 1;
        let has_stream = !matches!(self.stream, Stream::Unopened);
        match errno {
            Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE | Errno::PROTO if has_stream => {}
            Errno::CONNRESET | Errno::PIPE | Errno::PROTO if self.failed_dials < MOST_DIALS => {}
            // It has gone, and there is no telling how.
            Errno::CONNREFUSED => self.conclude(Ending::Exited, "nothing listens there", engine),
            Errno::CONNRESET | Errno::PIPE | Errno::PROTO => {
                self.go_down(None, "what listens there does not answer as that rank", engine);
            }
            Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::HOSTDOWN => {
                self.conclude(Ending::Silent, "its host does not answer", engine);
            }
            _ => self.give_up(errno, engine),
        }
    }

    /// Goes by the peer's last word, or else by what the sockets suggest.
    fn conclude(&mut self, suggested: Ending, cause: &str, engine: &Engine) {
        let (ending, cause) = match self.last_word {
            None => (Some(suggested), cause),
            Some(LastWord::Exiting) => (Some(Ending::Exited), "it has exited"),
            Some(LastWord::Leaving) => (Some(Ending::Left), "it has left"),
            Some(LastWord::Cutting) => {
                (None, "it cut the connection when a call failed there; see its output")
            }
            Some(LastWord::Refusing) => {
                (None, "it refused a request as outside its heap or malformed; see its output")
            }
        };
        self.go_down(ending, cause, engine);
    }

    /// For a failure of this rank's own.
    pub(super) fn give_up(&mut self, errno: Errno, engine: &Engine) {
        self.say(LastWord::Cutting);
        self.go_down(None, Fault::io("", errno).cause, engine);
    }
}
