//! Requests and replies on a launcher's socket, within a deadline and whatever its blocking mode.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use symheap_core::Deadline;

use crate::wait::until_ready;

/// Fails with [`ErrorKind::TimedOut`] at the deadline.
pub(super) struct Stream<'a> {
    pub(super) socket: BorrowedFd<'a>,
    pub(super) deadline: Deadline,
}

impl Stream<'_> {
    pub(super) fn read_array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map(|()| bytes)
    }

    fn when_ready(
        &self,
        flags: PollFlags,
        mut transfer: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match transfer() {
                Err(Errno::AGAIN | Errno::INTR) => {}
                done => return Ok(done?),
            }
            if self.deadline.has_passed() {
                return Err(ErrorKind::TimedOut.into());
            }
            until_ready(&mut [PollFd::new(&self.socket, flags)], self.deadline.remaining())
                .map_err(io::Error::other)?;
        }
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let receive = || Ok(recv(self.socket, &mut *bytes, RecvFlags::DONTWAIT)?.0);
        self.when_ready(PollFlags::IN, receive)
    }
}

impl Write for Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        self.when_ready(PollFlags::OUT, || send(self.socket, bytes, flags))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
