//! The way from one port to another.

use std::io;

use super::{Endpoint, Port};
use crate::sys;

/// A packet is sent again after 4.096 µs × 2^this, about a second.
pub const TIMEOUT: u8 = 18;
/// How often it is. Soft-RoCE would take 7 for "without end".
pub const RETRIES: u8 = 6;

const NEIGHBOUR_RETRIES: usize = 3;

/// What a queue pair must know to connect, by the settings and the limits of both ports.
pub struct Path {
    /// Where its packets go.
    pub address: sys::ibv_ah_attr,
    /// In our port's table.
    pub partition_index: u16,
    /// Whether they travel in UDP.
    pub is_roce_v2: bool,
    /// As `ibv_mtu` counts it.
    pub mtu: u32,
    /// How many of its READs and atomics may be under way.
    pub reads_out: u8,
    /// How many of the other end's may.
    pub reads_in: u8,
}

impl Port {
    pub(crate) fn path_to(&self, there: &Endpoint) -> Path {
        let here = &self.endpoint;
        let is_routed = here.is_routed || there.is_routed || here.gid[..8] != there.gid[..8];
        let grh = sys::ibv_global_route {
            dgid: there.gid,
            flow_label: 0,
            sgid_index: self.gid_index,
            hop_limit: u8::MAX,
            traffic_class: self.traffic_class,
        };
        Path {
            address: sys::ibv_ah_attr {
                grh,
                dlid: there.lid,
                sl: self.service_level,
                is_global: is_routed.into(),
                port_num: self.number,
                ..Default::default()
            },
            partition_index: self.partition_index,
            is_roce_v2: here.is_roce_v2,
            mtu: here.mtu.min(there.mtu),
            reads_out: here.reads.min(there.reads),
            reads_in: here.reads,
        }
    }
}

/// Makes a call that needs a neighbour's Ethernet address, for which the kernel waits only a second.
pub fn with_neighbour<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    (0..NEIGHBOUR_RETRIES).fold(attempt(), |outcome, _| match outcome {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => attempt(),
        outcome => outcome,
    })
}
