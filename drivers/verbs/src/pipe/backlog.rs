//! The requests to one peer that its queue pair has yet to take.

use std::collections::VecDeque;
use std::sync::Arc;

use symheap_core::{Remote, Request, Span};

use super::atomic::Change;
use crate::memory::{Memory, Region};

/// Where a put or a get has its local bytes.
#[derive(Clone)]
pub enum Local {
    Registered(Arc<Region>),
    Ordinary,
    /// Ordinary memory that the NIC has refused.
    Unpinnable,
}

pub enum Task {
    Transfer { is_get: bool, span: Span, local: Local },
    Signal(u64),
    Atomic { change: Change, previous: usize },
}

/// What is left of a request, or of its part that is under one local key.
pub struct Step {
    pub ticket: u64,
    pub place: Remote,
    pub task: Task,
}

#[derive(Default)]
pub struct Backlog {
    pub steps: VecDeque<Step>,
    /// The last ticket.
    pub posted: u64,
}

impl Backlog {
    #[inline]
    pub fn push(&mut self, request: Request, memory: &Memory) -> u64 {
        self.posted += 1;
        let (ticket, (mut place, _)) = (self.posted, request.remote());
        let mut push = |place, task| self.steps.push_back(Step { ticket, place, task });
        match request {
            Request::Put { from: mut rest, .. } | Request::Get { to: mut rest, .. } => {
                let is_get = matches!(request, Request::Get { .. });
                while rest.bytes > 0 {
                    let region = memory.find(rest.address);
                    let reach = region.as_ref().map(|region| region.end() - rest.address);
                    let bytes = rest.bytes.min(reach.unwrap_or(usize::MAX));
                    let local = region.map_or(Local::Ordinary, Local::Registered);
                    push(place, Task::Transfer { is_get, span: Span { bytes, ..rest }, local });
                    place = place.plus(bytes);
                    rest = Span { address: rest.address + bytes, bytes: rest.bytes - bytes };
                }
            }
            Request::Signal { value, .. } => push(place, Task::Signal(value)),
            Request::Atomic { word, op, previous, .. } => {
                push(place, Task::Atomic { change: Change::new(op, word, place.offset), previous });
            }
        }
        ticket
    }

    /// The last ticket of which nothing is left here.
    #[inline]
    pub fn taken(&self) -> u64 {
        self.steps.front().map_or(self.posted, |step| step.ticket - 1)
    }
}
