//! Everything that this rank has to do with one peer.

mod connections;

use std::time::Duration;

use rustix::event::epoll::EventFlags;
use symheap_core::{Deadline, Ending, Fault, Rank, Request, Ticket};

use crate::conversation::{Break, Conversation};
use crate::dial::Dial;
use crate::engine::Engine;
use crate::lock;
use crate::socket::Socket;
use crate::wire::LastWord;

/// Requests are held until they are flushed or fill this many bytes. It is more than a piece of a
/// collective, whose signal then goes with it.
const BATCH: usize = 576 << 10;

/// A process that ends closes its stream and its lifelines well within this time of each other.
const TIME_TO_END: Duration = Duration::from_secs(3);

enum Stream {
    Unopened,
    Open {
        socket: Socket,
        /// Whether it is polled for room to write.
        is_full: bool,
    },
    /// It was read to its end. The lifelines will tell why, unless the peer lives on.
    Ended(Deadline),
}

/// What remains of a peer that can be reached no more.
struct Down {
    fault: Fault,
    has_ended: bool,
    completed: u64,
    released: u64,
}

pub struct Peer {
    rank: Rank,
    conversation: Conversation,
    stream: Stream,
    /// Two, if both ranks called at once.
    lifelines: Vec<Socket>,
    /// Whether one was closed in order, as when a process ends. A reset may be the network's doing.
    has_hung_up: bool,
    dial: Option<Dial>,
    failed_dials: usize,
    is_wanted: bool,
    /// Whether the peer has said that its own stream is on the way.
    is_crossed: bool,
    /// Whether the engine will flush it.
    is_listed: bool,
    last_word: Option<LastWord>,
    down: Option<Down>,
}

impl Peer {
    pub fn new(rank: Rank) -> Self {
        Self {
            rank,
            conversation: Conversation::default(),
            stream: Stream::Unopened,
            lifelines: Vec::new(),
            has_hung_up: false,
            dial: None,
            failed_dials: 0,
            is_wanted: false,
            is_crossed: false,
            is_listed: false,
            last_word: None,
            down: None,
        }
    }

    /// A request to a peer that is down fails only for whoever asks about it.
    ///
    /// # Safety
    /// As for `Link::post`.
    #[inline]
    pub unsafe fn post(&mut self, request: Request, engine: &Engine) -> Ticket {
        self.want(engine);
        if self.down.is_some() {
            return Ticket(u64::MAX);
        }
        // SAFETY: passed on to the caller; going down drops the conversation.
        let ticket = unsafe { self.conversation.post(request) };
        if self.conversation.unsent() >= BATCH {
            self.flush(engine);
        } else if !std::mem::replace(&mut self.is_listed, true) {
            engine.flush_later(self.rank);
        }
        Ticket(ticket)
    }

    pub fn is_complete(&mut self, Ticket(ticket): Ticket, engine: &Engine) -> Result<bool, Fault> {
        match &self.down {
            Some(down) => down.verdict(ticket <= down.completed),
            None if ticket <= self.conversation.completed() => Ok(true),
            None => {
                self.conversation.ask(ticket);
                self.flush(engine);
                Ok(false)
            }
        }
    }

    pub fn is_released(&mut self, Ticket(ticket): Ticket, engine: &Engine) -> Result<bool, Fault> {
        if ticket > self.conversation.released() {
            self.flush(engine);
        }
        match &self.down {
            Some(down) => down.verdict(ticket <= down.released),
            None => Ok(ticket <= self.conversation.released()),
        }
    }

    /// Whether the stream is open.
    pub fn reach(&mut self, engine: &Engine) -> Result<bool, Fault> {
        self.want(engine);
        if matches!(self.stream, Stream::Ended(deadline) if deadline.has_passed()) {
            // A verdict may be waiting in the lifelines.
            self.tend(engine);
            self.say(LastWord::Cutting);
            let cause = "the connection broke although it runs; look for a firewall that resets it";
            self.go_down(None, cause, engine);
        }
        match (&self.down, &self.stream) {
            (Some(down), _) => Err(down.fault.clone()),
            (None, Stream::Unopened) => lock(&engine.shortage).clone().map_or(Ok(false), Err),
            (None, _) => Ok(true),
        }
    }

    pub fn watch(&mut self, engine: &Engine) -> Result<(), Fault> {
        let reached = self.reach(engine).map(drop);
        if self.down.as_ref().is_some_and(|down| down.has_ended) { Ok(()) } else { reached }
    }

    pub fn flush_listed(&mut self, engine: &Engine) {
        self.is_listed = false;
        self.flush(engine);
    }

    fn flush(&mut self, engine: &Engine) {
        if matches!(self.stream, Stream::Open { is_full: false, .. }) {
            self.send(engine);
        }
    }

    fn send(&mut self, engine: &Engine) {
        let Stream::Open { socket, is_full } = &mut self.stream else { return };
        // After an error, reading will come to the stream's end, with all that the peer had sent.
        let has_more = self.conversation.send(socket).is_ok() && self.conversation.unsent() > 0;
        if std::mem::replace(is_full, has_more) != has_more {
            let events = if has_more { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
            if let Err(errno) = socket.enlist(&engine.traffic, self.rank.index() as u64, events) {
                self.give_up(errno, engine);
            }
        }
    }

    /// Attends to a stream that is ready for `events`.
    pub fn serve(&mut self, events: EventFlags, engine: &Engine) {
        let Stream::Open { socket, .. } = &self.stream else { return };
        let received = match events {
            EventFlags::OUT => Ok(()),
            _ => self.conversation.receive(socket, &engine.exposed),
        };
        match received {
            Ok(()) if events.contains(EventFlags::OUT) => self.send(engine),
            Ok(()) => self.flush(engine),
            Err(Break::Ended) => {
                self.stream = Stream::Ended(Deadline::after(TIME_TO_END));
                self.tend(engine);
            }
            Err(Break::Violation(what)) => {
                self.say(LastWord::Refusing);
                let cause = format!("it sent {what}; run one version of symheap on all ranks");
                self.go_down(None, cause, engine);
            }
        }
    }

    pub fn cut(&mut self, engine: &Engine) {
        self.say(LastWord::Cutting);
        self.go_down(None, "the connection was cut when a call failed; join a new world", engine);
    }

    /// Tells the peer that this rank is going, and which of its requests have taken effect.
    pub fn take_leave(&mut self, word: LastWord, engine: &Engine) {
        self.conversation.give_receipt();
        self.flush(engine);
        self.say(word);
    }

    /// Whether closing the stream would lose nothing that we have sent.
    pub fn has_delivered(&self) -> bool {
        let Stream::Open { socket, .. } = &self.stream else { return true };
        self.conversation.unsent() == 0 && socket.has_delivered()
    }

    fn say(&self, word: LastWord) {
        // If this fails, nobody is listening.
        self.lifelines.iter().for_each(|lifeline| _ = lifeline.say(&[word as u8]));
    }

    /// Closes the sockets, and lets go of all memory. With no `ending`, the peer may be alive.
    pub fn go_down(&mut self, ending: Option<Ending>, cause: impl ToString, engine: &Engine) {
        if self.down.is_some() {
            return;
        }
        let action = format!("reach rank {} at {}", self.rank, engine.contact(self.rank).address);
        let down = Down {
            fault: Fault::new(action, cause),
            has_ended: ending.is_some(),
            completed: self.conversation.completed(),
            released: self.conversation.released(),
        };
        *self = Self { down: Some(down), ..Self::new(self.rank) };
        lock(&engine.endings).extend(ending.map(|ending| (self.rank, ending)));
    }
}

impl Down {
    fn verdict(&self, was_in_time: bool) -> Result<bool, Fault> {
        if was_in_time { Ok(true) } else { Err(self.fault.clone()) }
    }
}
