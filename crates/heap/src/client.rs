//! Asks a peer's [`Exporter`](crate::Exporter) for its chunks and its pidfd.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{SocketAddrUnix, connect};
use rustix::process::{Pid, getpid};
use symheap_bootstrap::Liveness;
use symheap_core::{Deadline, Error, Fault, Handle, Rank, Result};

use crate::wire::{self, Granted, Reply, Request, Wanted};
use crate::{Chunks, Door};

/// How often a wait for an answer looks whether the peer has died.
const PATIENCE: Duration = Duration::from_millis(50);

/// The pause before asking again when the peer's queue is full.
const RETRY: Duration = Duration::from_millis(1);

/// A peer of the same user on this host.
pub struct Neighbour {
    /// Its process's id, unless that is in a PID namespace which this process does not see.
    pub id: Option<Pid>,
}

/// Has `liveness` watch `peer`. `None` if its door is not on this host, or is another user's.
pub fn fetch_process(
    rank: Rank,
    peer: Rank,
    door: &Door,
    liveness: &Arc<Liveness>,
    deadline: Deadline,
) -> Result<Option<Neighbour>> {
    let client = Client { rank, peer, door: door.clone(), liveness: liveness.clone(), offer: None };
    let Some((_, Some(process), id)) = client.ask(Wanted::Process, deadline)? else {
        return Ok(None);
    };
    // Ranks that are threads end together, and would need a descriptor for each pair.
    if id != Some(getpid()) {
        liveness.watch(peer, process);
    }
    Ok(Some(Neighbour { id }))
}

/// With the descriptor that came along, and the process that answered.
type Answer = (Granted, Option<OwnedFd>, Option<Pid>);

struct Client {
    rank: Rank,
    peer: Rank,
    door: Door,
    liveness: Arc<Liveness>,
    /// `None` for the heap.
    offer: Option<u64>,
}

impl Door {
    /// The chunks of `peer`, whose door this is, for `rank`.
    pub fn chunks(&self, rank: Rank, peer: Rank, liveness: Arc<Liveness>) -> Box<dyn Chunks> {
        Box::new(Client { rank, peer, door: self.clone(), liveness, offer: None })
    }

    /// As `chunks`, for those of the peer's [`Offer`](crate::Offer) with this `number`.
    pub fn offered(
        &self,
        (rank, peer): (Rank, Rank),
        number: u64,
        liveness: Arc<Liveness>,
    ) -> Box<dyn Chunks> {
        Box::new(Client { rank, peer, door: self.clone(), liveness, offer: Some(number) })
    }
}

impl Chunks for Client {
    fn fetch(&self, offset: usize, deadline: Deadline) -> Result<(usize, Handle)> {
        let offered = |number| Wanted::Offered { number, offset };
        let reply = self.ask(self.offer.map_or(Wanted::Chunk { offset }, offered), deadline)?;
        let (granted, descriptor, _) = reply.ok_or_else(|| self.gone())?;
        Ok((granted.bytes, Handle { descriptor, data: granted.data }))
    }
}

impl Client {
    /// `None` if nobody listens at the door, or another user does.
    fn ask(&self, wanted: Wanted, deadline: Deadline) -> Result<Option<Answer>> {
        let action = format!("map the heap of rank {}", self.peer);
        let failed = |errno: Errno| Fault::io(&action, errno).on(self.rank);
        let address = SocketAddrUnix::new_abstract_name(&self.door.name).map_err(failed)?;
        let socket = wire::socket(&SocketAddrUnix::new_unnamed()).map_err(failed)?;
        set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE)).map_err(failed)?;
        let request = Request { token: self.door.token, wanted };
        let mut asked = false;
        loop {
            // Connecting keeps others from answering, and tells when the door has closed.
            let answer = connect(&socket, &address).and_then(|()| {
                if !asked {
                    wire::send(&socket, &address, &request, None)?;
                    asked = true;
                }
                wire::receive::<Reply>(&socket)
            });
            match answer {
                Ok(datagram) if !datagram.is_own_user => return Ok(None),
                Ok(datagram) => {
                    let granted = datagram.message.ok_or_else(|| failed(Errno::BADMSG))??;
                    return Ok(Some((granted, datagram.descriptor, datagram.process)));
                }
                Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE) => return Ok(None),
                Err(Errno::AGAIN) if !asked => std::thread::sleep(RETRY),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(errno) => return Err(failed(errno)),
            }
            if self.liveness.dead().contains(&self.peer) {
                return Err(Error::died(self.peer));
            }
            if deadline.has_passed() {
                return Err(deadline.error(self.rank, "mapping a peer's heap", vec![self.peer]));
            }
        }
    }

    fn gone(&self) -> Error {
        // A dying process closes its sockets a moment before it counts as dead.
        std::thread::sleep(PATIENCE);
        let rank = self.peer;
        if self.liveness.dead().contains(&rank) { Error::died(rank) } else { Error::left(rank) }
    }
}
