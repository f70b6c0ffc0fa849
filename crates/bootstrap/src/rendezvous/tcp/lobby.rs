//! The hub's listener, and the connections that have not yet said who they are.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use symheap_core::Fault;

use super::connection::Connection;
use super::wire::{HELLO_LIMIT, Hello, frame};
use crate::Identity;
use crate::socket::Socket;
use crate::wait::until_ready;

/// How long a silent connection may keep a descriptor that is needed. A rank would call again.
const TIME_TO_SPEAK: Duration = Duration::from_millis(250);

/// The callers that may wait beside one for each rank. Beyond that, the oldest makes room.
const MOST_STRANGERS: usize = 64;

/// A rank of this job that has said hello, and the answer that it awaits.
pub(super) struct Arrival {
    pub(super) hello: Hello,
    pub(super) answer: Hello,
    pub(super) connection: Connection,
}

pub(super) struct Lobby {
    listener: Socket,
    identity: Identity,
    job: String,
    unknown: VecDeque<(Instant, Connection)>,
    out_of_descriptors: bool,
}

impl Lobby {
    pub(super) fn new(listener: Socket, identity: Identity, job: String) -> Self {
        Self { listener, identity, job, unknown: VecDeque::new(), out_of_descriptors: false }
    }

    /// The ranks that have come since the last call.
    pub(super) fn arrivals(&mut self) -> Result<Vec<Arrival>, Fault> {
        self.accept()?;
        let mut arrivals = Vec::new();
        for (since, mut connection) in std::mem::take(&mut self.unknown) {
            match connection.receive::<Hello>(HELLO_LIMIT) {
                Ok(Some(hello)) => match hello.answer(&self.identity, &self.job) {
                    Ok(answer) if hello.makes_sense() => {
                        arrivals.push(Arrival { hello, answer, connection });
                    }
                    Ok(_) => {}
                    Err(refusal) => connection.send(frame(&refusal)),
                },
                Ok(None) if !self.out_of_descriptors || since.elapsed() < TIME_TO_SPEAK => {
                    self.unknown.push_back((since, connection));
                }
                Ok(None) | Err(_) => {}
            }
        }
        self.unknown.drain(..self.unknown.len().saturating_sub(self.room()));
        Ok(arrivals)
    }

    fn room(&self) -> usize {
        MOST_STRANGERS + self.identity.size
    }

    fn accept(&mut self) -> Result<(), Fault> {
        self.out_of_descriptors = false;
        // So many at a time, or a flood would keep the hub from its deadline.
        for _ in 0..self.room() {
            // Asked first, because `accept` fails for want of a descriptor even if nobody is calling.
            if !until_ready(&mut [self.caller()], Duration::ZERO)? {
                break;
            }
            match self.listener.accept() {
                Ok(socket) => self.unknown.push_back((Instant::now(), Connection::new(socket))),
                Err(Errno::AGAIN | Errno::CONNABORTED | Errno::INTR) => {}
                // Strangers may be what holds the descriptors.
                Err(Errno::MFILE) if !self.unknown.is_empty() => {
                    self.out_of_descriptors = true;
                    break;
                }
                Err(errno) => return Err(Fault::io("accept the other ranks' connections", errno)),
            }
        }
        Ok(())
    }

    /// Ready when [`arrivals`](Self::arrivals) has something to do, other than to drop the silent.
    pub(super) fn progress(&self) -> impl Iterator<Item = PollFd<'_>> {
        let can_accept = !self.out_of_descriptors || self.unknown.is_empty();
        let unknown = self.unknown.iter().map(|(_, connection)| connection.progress());
        unknown.chain(can_accept.then(|| self.caller()))
    }

    fn caller(&self) -> PollFd<'_> {
        PollFd::new(&self.listener, PollFlags::IN)
    }
}
