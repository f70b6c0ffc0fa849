//! What a [`Config`] says about RDMA.

use symheap_core::QpType;

use crate::Config;

/// An outer `None` leaves the setting to its variable.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "verbs"), allow(dead_code, reason = "only the link reads it"))]
pub struct RdmaConfig {
    pub qp_type: Option<QpType>,
    pub nics: Option<Vec<String>>,
    pub gid_index: Option<Option<u8>>,
    pub traffic_class: Option<u8>,
    pub service_level: Option<u8>,
    pub partition_key: Option<Option<u16>>,
}

/// The verbs link
impl Config {
    /// How queue pairs are made (`SYMHEAP_QP_TYPE`; default `auto`).
    pub fn qp_type(mut self, qp_type: QpType) -> Self {
        self.rdma.qp_type = Some(qp_type);
        self
    }

    /// The NICs of which this rank takes the nearest, each as `NAME` or `NAME:PORT`
    /// (`SYMHEAP_RDMA_NICS`, separated by commas; default, and with none: all).
    pub fn rdma_nics(mut self, nics: &[&str]) -> Self {
        self.rdma.nics = Some(nics.iter().map(ToString::to_string).collect());
        self
    }

    /// The entry of the port's GID table (`SYMHEAP_RDMA_GID_INDEX`; default, and with `None`: the
    /// one that reaches furthest, which on RoCE is an IPv4 address under RoCE v2).
    pub fn rdma_gid_index(mut self, index: impl Into<Option<u8>>) -> Self {
        self.rdma.gid_index = Some(index.into());
        self
    }

    /// The traffic class of routed packets, which on RoCE is four times their DSCP
    /// (`SYMHEAP_RDMA_TRAFFIC_CLASS`; default 0).
    pub fn rdma_traffic_class(mut self, class: u8) -> Self {
        self.rdma.traffic_class = Some(class);
        self
    }

    /// The service level (`SYMHEAP_RDMA_SERVICE_LEVEL`, 0 to 15; default 0).
    pub fn rdma_service_level(mut self, level: u8) -> Self {
        self.rdma.service_level = Some(level);
        self
    }

    /// The InfiniBand partition, by its key (`SYMHEAP_RDMA_PARTITION_KEY`, such as `0x8001`; default,
    /// and with `None`: the port's first).
    pub fn rdma_partition_key(mut self, key: impl Into<Option<u16>>) -> Self {
        self.rdma.partition_key = Some(key.into());
        self
    }
}
