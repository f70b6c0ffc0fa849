//! The lane through a link, and what that link has yet to deliver.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use symheap_core::{Deadline, Fault, Link, Rank, Request, Ticket, lock};
use symheap_heap::Heap;

/// How long requests in flight get before a link is cut or closed, or the process exits.
pub const SETTLING: Duration = Duration::from_secs(3);

const POLL_EVERY: Duration = Duration::from_micros(200);

pub struct Linked {
    pub link: Arc<dyn Link>,
    last: Mutex<HashMap<Rank, Ticket>>,
    /// It must stay mapped until the link is closed.
    pub device_heap: OnceLock<Arc<Heap>>,
}

impl Linked {
    pub fn new(link: Arc<dyn Link>) -> Self {
        Self { link, last: Mutex::default(), device_heap: OnceLock::new() }
    }

    /// # Safety
    /// As for [`Link::post`].
    pub unsafe fn post(&self, peer: Rank, request: Request) -> Result<Ticket, Fault> {
        // SAFETY: passed on to the caller.
        let ticket = unsafe { self.link.post(peer, request) }?;
        lock(&self.last).entry(peer).and_modify(|last| *last = ticket.max(*last)).or_insert(ticket);
        Ok(ticket)
    }

    pub fn last_ticket(&self, peer: Rank) -> Option<Ticket> {
        lock(&self.last).get(&peer).copied()
    }

    /// Cutting a link fails every team that needs it, so a peer that is merely slow gets a moment.
    pub fn recall(&self, peer: Rank, ticket: Ticket) {
        if !self.settles(peer, ticket, Deadline::after(SETTLING)) {
            self.link.cut(peer);
        }
    }

    /// Lets our last signals go out: they tell peers that we finished, or why not.
    pub fn settle(&self) {
        let (last, deadline) = (lock(&self.last).clone(), Deadline::after(SETTLING));
        // Asking all first lets their answers travel side by side.
        last.iter().for_each(|(&peer, &ticket)| _ = self.link.is_complete(peer, ticket));
        for (peer, ticket) in last {
            self.settles(peer, ticket, deadline);
        }
    }

    fn settles(&self, peer: Rank, ticket: Ticket, deadline: Deadline) -> bool {
        loop {
            match self.link.is_complete(peer, ticket) {
                Ok(false) if !deadline.has_passed() => self.link.progress(POLL_EVERY),
                outcome => return outcome == Ok(true),
            }
        }
    }
}
