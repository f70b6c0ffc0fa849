//! The requests and answers between this rank and one peer.
//!
//! Reading never waits for room to write, so two ranks that flood each other cannot deadlock. What
//! bounds the answers instead is that a requester holds back once it is owed [`MOST_OWED`].
//!
//! A long get reads the heap only as its answer goes out, which later requests must not overtake. So
//! while one is open, later gets are lent too, and the requester holds back whatever writes.

use std::collections::VecDeque;

use rustix::io::Errno;
use symheap_core::{AtomicOp, Remote, Request, Span, Word};

use crate::exposed::Exposed;
use crate::inbox::{Arrival, Inbox};
use crate::outbox::Outbox;
use crate::socket::{NOTHING, Socket};
use crate::wire::{Frame, LONGEST, LONGEST_COPIED, MOST_OWED};

/// The bytes that one turn moves, so that a busy stream starves neither others nor its lock.
const TURN: usize = 4 << 20;

/// Why a stream can be read no further.
pub enum Break {
    Ended,
    /// What the peer sent, which it must not.
    Violation(&'static str),
}

/// An answer that we are owed.
struct Owed {
    ticket: u64,
    place: Span,
    is_lent: bool,
}

#[derive(Default)]
pub struct Conversation {
    inbox: Inbox,
    outbox: Outbox,

    /// Requests that are held back. `None` is an ask.
    held: VecDeque<Option<Request>>,
    /// Tickets: the last given out, in the outbox, to be answered for, and known to have taken effect.
    posted: u64,
    issued: u64,
    asked: u64,
    completed: u64,
    owed: VecDeque<Owed>,
    lent_gets: usize,
    /// The ticket of each put that is sent from the caller's memory, and where in the stream it ends.
    lent_puts: VecDeque<(u64, u64)>,

    /// How many of the peer's requests have taken effect.
    performed: u64,
    /// Where in the stream each unsent answer ends.
    answers: VecDeque<u64>,
    /// Whether the payload that is arriving belongs to an answer, not to a put.
    is_answer: bool,
}

impl Conversation {
    /// # Safety
    /// The request's local memory stays valid until it is released or the conversation is dropped.
    #[inline]
    pub unsafe fn post(&mut self, mut request: Request) -> u64 {
        loop {
            let rest = split(&mut request);
            self.posted += 1;
            if matches!(request, Request::Get { .. } | Request::Atomic { .. }) {
                self.asked = self.posted;
            }
            self.held.push_back(Some(request));
            let Some(rest) = rest else { break };
            request = rest;
        }
        self.issue();
        self.posted
    }

    /// Makes sure that we will hear when `ticket` has taken effect. Nobody is told unasked.
    pub fn ask(&mut self, ticket: u64) {
        if self.asked < ticket {
            self.asked = self.posted;
            self.held.push_back(None);
            self.issue();
        }
    }

    /// The last ticket that has taken effect.
    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// The last ticket up to which none needs local memory.
    pub fn released(&self) -> u64 {
        let get = self.owed.iter().find(|owed| owed.place.bytes > 0).map(|owed| owed.ticket);
        let put = self.lent_puts.front().map(|&(ticket, _)| ticket);
        get.into_iter().chain(put).fold(self.issued, |last, busy| last.min(busy - 1))
    }

    pub fn unsent(&self) -> usize {
        self.outbox.len()
    }

    pub fn give_receipt(&mut self) {
        self.outbox.push(&Frame::Receipt { performed: self.performed }.encode());
    }

    fn issue(&mut self) {
        while let Some(&next) = self.held.front() {
            let writes = !matches!(next, None | Some(Request::Get { .. }));
            if self.owed.len() == MOST_OWED || (writes && self.lent_gets > 0) {
                return;
            }
            self.held.pop_front();
            self.issued += u64::from(next.is_some());
            match next {
                Some(Request::Put { from, to: Remote { offset, .. } }) => {
                    let is_lent = from.bytes > LONGEST_COPIED;
                    self.outbox.push(&Frame::Put { offset, bytes: from.bytes }.encode());
                    // SAFETY: see `post`; a loan is not released until it is sent.
                    unsafe { self.outbox.push_span(from, is_lent) };
                    self.lent_puts.extend(is_lent.then_some((self.issued, self.outbox.queued)));
                }
                Some(Request::Signal { to: Remote { offset, .. }, value }) => {
                    self.outbox.push(&Frame::Signal { offset, value }.encode());
                }
                Some(Request::Get { from: Remote { offset, .. }, to }) => {
                    let is_lent = to.bytes > LONGEST_COPIED || self.lent_gets > 0;
                    self.request(Frame::Get { offset, bytes: to.bytes, is_lent }, to, is_lent);
                }
                Some(Request::Atomic { to: Remote { offset, .. }, word, op, previous }) => {
                    let place = Span { address: previous, bytes: size_of::<u64>() };
                    self.request(Frame::Atomic { offset, word, op }, place, false);
                }
                None => self.request(Frame::Ask, NOTHING, false),
            }
        }
    }

    fn request(&mut self, frame: Frame, place: Span, is_lent: bool) {
        self.outbox.push(&frame.encode());
        self.owed.push_back(Owed { ticket: self.issued, place, is_lent });
        self.lent_gets += usize::from(is_lent);
    }

    pub fn send(&mut self, socket: &Socket) -> Result<(), Errno> {
        let outcome = self.outbox.send(socket, TURN);
        let sent = self.outbox.sent;
        while self.lent_puts.pop_front_if(|(_, end)| *end <= sent).is_some() {}
        while self.answers.pop_front_if(|end| *end <= sent).is_some() {}
        outcome
    }

    /// Carries out what has arrived.
    pub fn receive(&mut self, socket: &Socket, exposed: &Exposed) -> Result<(), Break> {
        let mut budget = TURN;
        loop {
            let (bytes, may_have_more) = match self.inbox.fill(socket) {
                Err(Errno::AGAIN) => return Ok(()),
                filled => filled.map_err(|_| Break::Ended)?,
            };
            while let Some(arrival) = self.inbox.next() {
                match arrival {
                    Arrival::Header(header) => {
                        let frame = Frame::decode(&header).ok_or("an unknown or overlong message");
                        frame.and_then(|it| self.take(it, exposed)).map_err(Break::Violation)?;
                    }
                    Arrival::Payload if self.is_answer => self.answered(),
                    Arrival::Payload => self.performed += 1,
                }
            }
            budget = budget.saturating_sub(bytes);
            if !may_have_more || budget == 0 {
                return Ok(());
            }
        }
    }

    fn take(&mut self, frame: Frame, exposed: &Exposed) -> Result<(), &'static str> {
        const OUTSIDE: &str = "a request that is outside the heap or not aligned";
        match frame {
            Frame::Put { offset, bytes } => {
                // SAFETY: exposed memory outlives the conversation.
                unsafe { self.inbox.expect(exposed.span(offset, bytes).ok_or(OUTSIDE)?) };
                self.is_answer = false;
            }
            Frame::Signal { offset, value } => {
                exposed.update(offset, Word::Eight, AtomicOp::Swap(value)).ok_or(OUTSIDE)?;
                exposed.listener.get().into_iter().for_each(|listener| listener(offset));
                self.performed += 1;
            }
            Frame::Get { offset, bytes, is_lent } => {
                // SAFETY: as above.
                unsafe { self.answer(exposed.span(offset, bytes).ok_or(OUTSIDE)?, is_lent) }?;
                self.performed += 1;
            }
            Frame::Atomic { offset, word, op } => {
                let previous = exposed.update(offset, word, op).ok_or(OUTSIDE)?;
                let span = Span { address: &raw const previous as usize, bytes: size_of::<u64>() };
                // SAFETY: it is copied at once.
                unsafe { self.answer(span, false) }?;
                self.performed += 1;
            }
            // SAFETY: there is nothing to read.
            Frame::Ask => unsafe { self.answer(NOTHING, false) }?,
            Frame::Answer { bytes } => {
                let owed = self.owed.front().filter(|owed| owed.place.bytes == bytes);
                // SAFETY: see `post`; the place is not released while the answer is owed.
                unsafe { self.inbox.expect(owed.ok_or("an answer that fits no request")?.place) };
                self.is_answer = true;
            }
            Frame::Receipt { performed } if performed <= self.released() => {
                self.completed = self.completed.max(performed);
            }
            Frame::Receipt { .. } => return Err("a receipt for unfinished requests"),
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Outbox::push_span`].
    unsafe fn answer(&mut self, span: Span, is_lent: bool) -> Result<(), &'static str> {
        if self.answers.len() == MOST_OWED {
            return Err("too many requests at once");
        }
        self.outbox.push(&Frame::Answer { bytes: span.bytes }.encode());
        // SAFETY: passed on to the caller.
        unsafe { self.outbox.push_span(span, is_lent) };
        self.answers.push_back(self.outbox.queued);
        Ok(())
    }

    fn answered(&mut self) {
        let Some(owed) = self.owed.pop_front() else { return };
        self.lent_gets -= usize::from(owed.is_lent);
        // A peer that answers before it was asked must not make the caller free what we still read.
        self.completed = self.completed.max(owed.ticket.min(self.released()));
        self.issue();
    }
}

/// Cuts a put or a get down to the longest that the wire allows, and gives the rest.
fn split(request: &mut Request) -> Option<Request> {
    let is_put = matches!(request, Request::Put { .. });
    let (Request::Put { from: local, to: remote } | Request::Get { from: remote, to: local }) =
        request
    else {
        return None;
    };
    let bytes = local.bytes.checked_sub(LONGEST).filter(|&rest| rest > 0)?;
    local.bytes = LONGEST;
    let local = Span { address: local.address + LONGEST, bytes };
    let remote = remote.plus(LONGEST);
    Some(match is_put {
        true => Request::Put { from: local, to: remote },
        false => Request::Get { from: remote, to: local },
    })
}
