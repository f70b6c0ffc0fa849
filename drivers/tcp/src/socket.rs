//! Non-blocking TCP sockets.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use symheap_core::Span;

use crate::fork::Uninherited;
use crate::polling::PollSet;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// How long a host may answer nothing. A failing call may need 3 s more to take its buffers back,
/// and must have ended after 10.
const SILENCE: Duration = Duration::from_secs(6);
const FIRST_PROBE: Duration = Duration::from_secs(2);
const NEXT_PROBE: Duration = Duration::from_secs(1);

/// The most spans in one system call.
const SPANS: usize = 64;

pub struct Socket {
    descriptor: Uninherited,
    set: Option<PollSet>,
}

impl Socket {
    pub fn open(open: impl FnOnce() -> Result<OwnedFd>) -> Result<Self> {
        Ok(Self { descriptor: Uninherited::open(open)?, set: None })
    }

    fn new(address: SocketAddr) -> Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = Self::open(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
        // Accepted sockets inherit these.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        // Or a firewall would forget an idle stream, and drop what comes next without a word.
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, FIRST_PROBE)?;
        sockopt::set_tcp_keepintvl(&socket, NEXT_PROBE)?;
        Ok(socket)
    }

    /// The socket, and its port.
    pub fn listening(address: SocketAddr) -> Result<(Self, u16)> {
        let socket = Self::new(address)?;
        net::bind(&socket, &address)?;
        // The kernel cuts the backlog down to its own limit.
        net::listen(&socket, i32::MAX)?;
        let bound = SocketAddr::try_from(net::getsockname(&socket)?)?;
        Ok((socket, bound.port()))
    }

    /// Starts to connect. Sending tells how that went.
    pub fn connecting(address: SocketAddr) -> Result<Self> {
        let socket = Self::new(address)?;
        socket.mind_silence(true)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(errno) => Err(errno),
        }
    }

    pub fn accept(&self) -> Result<Self> {
        Self::open(|| net::accept_with(self, FLAGS))
    }

    /// Has the kernel end the connection if the other host falls silent. It then also ends one
    /// whose reader is stopped with a full buffer, so this is for sockets that carry next to nothing.
    pub fn mind_silence(&self, minds: bool) -> Result<()> {
        sockopt::set_tcp_user_timeout(self, if minds { SILENCE.as_millis() as u32 } else { 0 })
    }

    /// Moves the socket to `set`, or changes what it is polled for there.
    pub fn enlist(&mut self, set: &PollSet, key: u64, events: EventFlags) -> Result<()> {
        let key = EventData::new_u64(key);
        if self.set.as_ref().is_some_and(|own| own.is(set)) {
            return epoll::modify(set, &*self, key, events);
        }
        self.withdraw();
        epoll::add(set, &*self, key, events)?;
        self.set = Some(set.clone());
        Ok(())
    }

    fn withdraw(&mut self) {
        if let Some(set) = self.set.take() {
            let _ = epoll::delete(&set, &*self);
        }
    }

    /// Sends a message that is too short to be split, on a socket that has room.
    pub fn say(&self, message: &[u8]) -> Result<()> {
        let sent = net::send(self, message, SendFlags::NOSIGNAL)?;
        if sent == message.len() { Ok(()) } else { Err(Errno::NOBUFS) }
    }

    /// Never gives 0: the end of the stream is an error.
    pub fn hear(&self, buffer: &mut [u8]) -> Result<usize> {
        some(net::recv(self, buffer, RecvFlags::empty())?.0)
    }

    /// Sends from the first [`SPANS`] of `spans`, and says whether the kernel took all of those.
    ///
    /// # Safety
    /// They are readable. Others may be writing them, which is why they are not slices.
    pub unsafe fn send(&self, spans: impl Iterator<Item = Span>) -> Result<(usize, bool)> {
        let (mut vectors, mut count, mut offered) = ([vector(NOTHING); SPANS], 0, 0);
        for (slot, span) in vectors.iter_mut().zip(spans) {
            (*slot, count, offered) = (vector(span), count + 1, offered + span.bytes);
        }
        let (socket, flags) = (self.as_fd().as_raw_fd(), libc::MSG_NOSIGNAL);
        // SAFETY: passed on to the caller.
        let sent = checked(unsafe {
            match &mut vectors[..count] {
                [only] => libc::send(socket, only.iov_base, only.iov_len, flags),
                several => libc::sendmsg(socket, &message(several), flags),
            }
        })?;
        Ok((sent, sent == offered))
    }

    /// Fills `first`, and then `second`. Never gives 0.
    ///
    /// # Safety
    /// Both are writable.
    pub unsafe fn receive(&self, first: Span, second: Span) -> Result<usize> {
        let (socket, mut vectors) = (self.as_fd().as_raw_fd(), [first, second].map(vector));
        // SAFETY: passed on to the caller.
        some(checked(unsafe {
            match first.bytes {
                0 => libc::recv(socket, second.address as *mut _, second.bytes, 0),
                _ => libc::recvmsg(socket, &mut message(&mut vectors), 0),
            }
        })?)
    }

    /// Whether the other host has acknowledged everything.
    pub fn has_delivered(&self) -> bool {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request writes one `int`.
        unsafe { libc::ioctl(self.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes == 0
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Closing would not do it while a child that is about to `exec` has a copy.
        if !self.descriptor.fork.is_forked() {
            self.withdraw();
        }
    }
}

pub const NOTHING: Span = Span { address: 0, bytes: 0 };

fn vector(span: Span) -> libc::iovec {
    libc::iovec { iov_base: span.address as *mut _, iov_len: span.bytes }
}

fn message(vectors: &mut [libc::iovec]) -> libc::msghdr {
    // SAFETY: all zeroes are a message with no address, data or flags.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (vectors.as_mut_ptr(), vectors.len() as _);
    message
}

fn checked(bytes: isize) -> Result<usize> {
    let errno = |_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
    usize::try_from(bytes).map_err(errno)
}

/// An orderly end is `PIPE`, which is also what the kernel calls a reset that follows one.
fn some(bytes: usize) -> Result<usize> {
    if bytes == 0 { Err(Errno::PIPE) } else { Ok(bytes) }
}
