//! Windows in the members' GPU memory, and the one-sided operations that the host queues on them.
//!
//! They take no part in the order of the team's calls, so none waits behind a collective.

mod carrier;
mod far;
mod hands;
mod transfer;
mod word;

use std::sync::Arc;
use std::time::Duration;

use symheap_core::{Driver, Error, Remote, Result};
use symheap_device::{Peer, TeamView, WindowView};
use symheap_gpu::{Memory, Stream};
use symheap_heap::Block;
use symheap_lanes::Lease;

use super::DeviceTeam;

pub use carrier::Carrier;
pub use transfer::{Signal, Transfer};
pub use word::{Cell, Condition};

/// One operation of the host.
#[derive(Clone, Copy, Debug)]
pub struct Errand {
    /// What errors call it.
    pub operation: &'static str,
    /// The caller's stream, or `None` to run on one of the library's and wait.
    pub stream: Option<Stream>,
    /// The limit of each wait.
    pub timeout: Duration,
}

/// As many bytes on each member's GPU.
pub struct DeviceWindow {
    peers: Vec<Peer>,
    /// `peers`, for kernels.
    table: Block,
    bytes: usize,
    carrier: Arc<Carrier>,
    team: Arc<DeviceTeam>,
}

impl DeviceWindow {
    /// The window that has `bytes` at each of `addresses`, or for a far member at its `key`. `gpus`
    /// are the members' UUIDs. The team's first loads the kernels, which waits for those that are running.
    pub fn new(
        team: &Arc<DeviceTeam>,
        gpus: impl Iterator<Item = [u8; 16]>,
        (addresses, key): (&[usize], impl Fn(usize) -> u64),
        bytes: usize,
    ) -> Result<Self> {
        let carrier = match team.carrier.get() {
            Some(carrier) => carrier,
            None => Carrier::new(team, gpus).map(|new| team.carrier.get_or_init(|| new.into()))?,
        };
        let peer = |member: usize| {
            let (has_atomics, unused) = (carrier.has_atomics[member].into(), 0);
            match team.is_far(member) {
                true => Peer { address: 0, has_atomics, key: key(member), unused },
                false => {
                    Peer { address: addresses[member], has_atomics, key: Remote::NOWHERE, unused }
                }
            }
        };
        let peers: Vec<Peer> = (0..addresses.len()).map(peer).collect();
        let table = team.lanes().allocate(size_of_val(&peers[..]), 0)?;
        // SAFETY: the block is new, and as long.
        unsafe {
            team.gpu().copy(peers.as_ptr() as usize, table.address(), size_of_val(&peers[..]))
        }
        .map_err(team.blame())?;
        Ok(Self { peers, table, bytes, carrier: carrier.clone(), team: team.clone() })
    }

    /// Where a member's bytes are in this process, unless it is far.
    pub fn mapped(&self, member: usize) -> Option<usize> {
        self.key(member).is_none().then(|| self.address(member))
    }

    /// That address, or a far member's packed key. Bytes can be added to either.
    pub fn place(&self, member: usize) -> usize {
        self.key(member).map_or(self.address(member), |key| key.pack() as usize)
    }

    /// See [`DeviceTeam::let_go`].
    pub fn let_go(&self, lease: Lease) {
        self.team.let_go(lease);
    }

    fn address(&self, member: usize) -> usize {
        self.peers[member].address
    }

    fn key(&self, member: usize) -> Option<Remote> {
        Remote::unpack(self.peers[member].key)
    }

    /// What a user's kernel takes for it.
    pub fn view(&self, timeout: Duration) -> WindowView {
        WindowView {
            team: self.team.view(timeout),
            peers: self.table.address(),
            own: self.address(self.team.group.me()),
            bytes: self.bytes,
        }
    }

    fn expect_atomics(&self, operation: &str, member: usize) -> Result<()> {
        match self.peers[member].has_atomics {
            0 => Err(self.team.lack_of_atomics(operation, member)),
            _ => Ok(()),
        }
    }

    /// Where a kernel finds the caller's `address`, or `None` if only a copy reaches it.
    fn reach(&self, errand: Errand, address: usize) -> Result<Option<usize>> {
        let (team, gpu) = (&self.team, self.team.gpu());
        if team.lanes().heap().offset_of(address).is_some() {
            return Ok(Some(address));
        }
        let reason = match gpu.locate(address).map_err(team.blame())? {
            Memory::Device | Memory::Managed => return Ok(Some(address)),
            Memory::Pinned { device_address } => return Ok(Some(device_address)),
            Memory::Pageable if !self.is_captured(errand)? => return Ok(None),
            Memory::Pageable => {
                "a graph cannot capture ordinary host memory; pass device memory".to_owned()
            }
            Memory::OtherDevice { ordinal } => {
                format!("a buffer is on GPU {ordinal}, and this rank's is {}", gpu.device())
            }
        };
        Err(Error::argument(team.group.lanes().rank(), errand.operation, reason))
    }

    fn is_captured(&self, errand: Errand) -> Result<bool> {
        let capture = errand.stream.map(|stream| self.team.gpu().capture_id(stream));
        Ok(capture.transpose().map_err(self.team.blame())?.flatten().is_some())
    }
}

impl DeviceTeam {
    /// What a user's kernel takes for it.
    pub fn view(&self, timeout: Duration) -> TeamView {
        let (me, size) = (self.group.me() as u32, self.group.size() as u32);
        TeamView { state: self.state(), timeout: self.ticks(timeout), me, size }
    }

    pub(super) fn lack_of_atomics(&self, operation: &str, member: usize) -> Error {
        let (rank, peer) = (self.group.lanes().rank(), self.group.rank_of(member));
        Error::Unavailable {
            what: format!("{operation} from rank {rank} to rank {peer}"),
            reason: format!(
                "the driver says that {} has no atomics on that rank's GPU; give each writer a \
                 word of its own and set it with a signal, or use a window in host memory",
                self.gpu().device()
            ),
        }
    }
}
