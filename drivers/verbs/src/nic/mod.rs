//! The NIC that a rank uses: which one, and its context and protection domain.

mod choice;
mod gid;
mod path;
mod survey;

use std::io;
use std::net::Ipv6Addr;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use symheap_core::{Fault, QpType};

use crate::library::{Calls, Device, Mlx5Calls, Object, Verbs, warn_of_leak};
use crate::sys;

pub use choice::{Position, nearest, spread};
pub use path::{Path, RETRIES, TIMEOUT, with_neighbour};
pub use survey::survey;

/// What a user can choose.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How queue pairs are made.
    pub qp_type: QpType,
    /// The ports to choose from, as `NAME` or `NAME:PORT`. With none, all.
    pub nics: Vec<String>,
    /// The entry of the port's GID table, if not the best.
    pub gid_index: Option<u8>,
    /// Of each routed packet.
    pub traffic_class: u8,
    /// From 0 to 15.
    pub service_level: u8,
    /// The partition, if not the port's first.
    pub partition_key: Option<u16>,
}

impl Default for Settings {
    fn default() -> Self {
        let (nics, gid_index, traffic_class, service_level, partition_key) = Default::default();
        Self { qp_type: QpType::Auto, nics, gid_index, traffic_class, service_level, partition_key }
    }
}

/// Tells a port from all others, on any host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PortId {
    name: String,
    gid: [u8; 16],
}

/// What peers need to know of a port.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    pub gid: [u8; 16],
    pub lid: u16,
    pub is_ethernet: bool,
    pub is_roce_v2: bool,
    /// Whether even packets that stay in its subnet need a routing header.
    pub is_routed: bool,
    /// As `ibv_mtu` counts it.
    pub mtu: u32,
    pub longest_message: usize,
    /// How many READs and atomics a pair may have under way, in either direction.
    pub reads: u8,
}

impl Endpoint {
    /// Ports can talk only if theirs is the same.
    pub fn protocol(&self) -> &'static str {
        match Ipv6Addr::from(self.gid).to_ipv4_mapped() {
            _ if !self.is_ethernet => "InfiniBand",
            _ if !self.is_roce_v2 => "RoCE v1",
            Some(_) => "RoCE v2 on IPv4",
            None => "RoCE v2 on IPv6",
        }
    }
}

/// How the pairs of one device are made: what a [`QpType`] has come to.
#[derive(Clone, Copy)]
pub enum PairMaker {
    Standard,
    Mlx5dv(&'static Mlx5Calls),
}

/// A port that can carry the link.
#[derive(Clone)]
pub struct Port {
    pub(crate) verbs: &'static Verbs,
    device: &'static Device,
    pub(crate) number: u8,
    pub(crate) endpoint: Endpoint,
    pub(crate) gid_index: u8,
    pub(crate) partition_index: u16,
    pub(crate) traffic_class: u8,
    pub(crate) service_level: u8,
    pub(crate) most_requests: u32,
    pub(crate) maker: PairMaker,
    megabits: u32,
    position: Position,
}

impl Port {
    /// Its name for other ranks.
    pub fn id(&self) -> PortId {
        PortId { name: self.name(), gid: self.endpoint.gid }
    }

    /// Such as `mlx5_0:1`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device.name, self.number)
    }

    /// Whether it has RoCE, and not InfiniBand.
    pub fn is_ethernet(&self) -> bool {
        self.endpoint.is_ethernet
    }

    /// Says why libmlx5 does not drive it, whatever type of queue pair was chosen.
    pub fn check_mlx5(&self) -> Result<(), String> {
        self.device.mlx5().map(drop)
    }

    /// Its name, and what was chosen for it.
    pub fn describe(&self) -> String {
        let fabric = self.endpoint.protocol();
        let qp_type = match self.maker {
            PairMaker::Standard => QpType::Standard,
            PairMaker::Mlx5dv(_) => QpType::Mlx5dv,
        };
        format!("{} ({fabric}, GID index {}, {qp_type} queue pairs)", self.name(), self.gid_index)
    }
}

/// An open device.
pub struct Context {
    calls: &'static Calls,
    pub handle: Object<sys::ibv_context>,
}

impl Context {
    fn open(verbs: &'static Verbs, device: &Device) -> io::Result<Self> {
        // SAFETY: the device is valid.
        let handle = Object::new(unsafe { (verbs.calls.ibv_open_device)(device.handle.get()) })?;
        Ok(Self { calls: &verbs.calls, handle })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the context keeps it alive, so none is left.
        warn_of_leak("a device", unsafe { (self.calls.ibv_close_device)(self.handle.get()) });
    }
}

/// An open port. All of a rank's keys and pairs are in its one protection domain.
pub struct Nic {
    pub calls: &'static Calls,
    pub port: Port,
    pub domain: Object<sys::ibv_pd>,
    pub context: Context,
}

impl Nic {
    pub fn open(port: Port) -> Result<Arc<Self>, Fault> {
        let failed = |error| Fault::io(format!("open {}", port.name()), error);
        let context = Context::open(port.verbs, port.device).map_err(failed)?;
        let calls = context.calls;
        // SAFETY: the context is open.
        let domain = Object::new(unsafe { (calls.ibv_alloc_pd)(context.handle.get()) });
        Ok(Arc::new(Self { calls, domain: domain.map_err(failed)?, port, context }))
    }

    /// The fault of a call that pins memory, as those that make keys and queues do.
    pub fn refusal(&self, action: &str, error: io::Error) -> Fault {
        let action = format!("{action} for RDMA on {}", self.port.name());
        let is_shortage = matches!(Errno::from_io_error(&error), Some(Errno::NOMEM | Errno::PERM));
        match getrlimit(Resource::Memlock).current.filter(|_| is_shortage) {
            Some(limit) => Fault::new(
                action,
                format!(
                    "its locked-memory limit is {limit} bytes, and all of its heap counts; raise \
                     `ulimit -l`, best to unlimited, or set SYMHEAP_LINK=tcp"
                ),
            ),
            None => Fault::io(action, error),
        }
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        // SAFETY: keys and pairs keep the NIC alive, so none is left.
        let returned = unsafe { (self.calls.ibv_dealloc_pd)(self.domain.get()) };
        warn_of_leak("a protection domain", returned);
    }
}
