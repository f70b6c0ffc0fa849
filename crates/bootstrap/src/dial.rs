use std::net::SocketAddr;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{connect, sockopt};
use symheap_core::{Context, Deadline, Fault};

use crate::socket::Socket;
use crate::wait::until_ready;

/// Tries once to connect. Gives `None` if nothing is there yet.
pub(crate) fn dial(address: SocketAddr, deadline: Deadline) -> Result<Option<Socket>, Fault> {
    let action = format_args!("connect to rank 0 at {address}");
    let socket = Socket::new(address).action(action)?;
    let mut connected = connect(&socket, &address);
    if connected == Err(Errno::INPROGRESS) {
        while !until_ready(&mut [PollFd::new(&socket, PollFlags::OUT)], deadline.remaining())? {
            if deadline.has_passed() {
                return Ok(None);
            }
        }
        connected = sockopt::socket_error(&socket).flatten();
    }
    match connected {
        // While nobody listens, the kernel may pick that very port for our end and connect the
        // socket to itself.
        Ok(()) if socket.local_address() == Ok(address) => {
            socket.abort();
            Ok(None)
        }
        Ok(()) => Ok(Some(socket)),
        Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::HOSTUNREACH | Errno::TIMEDOUT) => {
            Ok(None)
        }
        Err(errno) => Err(Fault::io(action, errno)),
    }
}
