//! The hub's listener, and the connections that have not yet said who they are.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use symheap_core::Fault;

use super::connection::Connection;
use super::wire::{HELLO_LIMIT, Hello, frame};
use crate::socket::Socket;
use crate::wait::until_ready;

/// How long a silent connection may keep a descriptor that is needed. A rank would call again.
const TIME_TO_SPEAK: Duration = Duration::from_millis(250);

pub(super) struct Lobby {
    listener: Socket,
    hello: Hello,
    unknown: Vec<(Instant, Connection)>,
    out_of_descriptors: bool,
}

impl Lobby {
    pub(super) fn new(listener: Socket, hello: Hello) -> Self {
        Self { listener, hello, unknown: Vec::new(), out_of_descriptors: false }
    }

    /// The hub's own hello.
    pub(super) fn hello(&self) -> &Hello {
        &self.hello
    }

    /// The ranks of this job that have said hello since the last call. They await the hub's.
    pub(super) fn arrivals(&mut self) -> Result<Vec<(Hello, Connection)>, Fault> {
        self.accept()?;
        let mut arrivals = Vec::new();
        for (since, mut connection) in std::mem::take(&mut self.unknown) {
            match connection.receive::<Hello>(HELLO_LIMIT) {
                Ok(Some(hello)) if hello.job != self.hello.job => {
                    connection.send(frame(&self.hello.refusal(&hello)));
                }
                Ok(Some(hello)) if hello.makes_sense() => arrivals.push((hello, connection)),
                Ok(None) if !self.out_of_descriptors || since.elapsed() < TIME_TO_SPEAK => {
                    self.unknown.push((since, connection));
                }
                Ok(_) | Err(_) => {}
            }
        }
        Ok(arrivals)
    }

    fn accept(&mut self) -> Result<(), Fault> {
        self.out_of_descriptors = false;
        // Asked first, because `accept` fails for want of a descriptor even if nobody is calling.
        while until_ready(&mut [self.caller()], Duration::ZERO)? {
            match self.listener.accept() {
                Ok(socket) => self.unknown.push((Instant::now(), Connection::new(socket))),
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
