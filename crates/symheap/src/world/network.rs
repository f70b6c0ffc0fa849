//! The link of a world: its settings, and the part of start-up that only it needs.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use symheap_bootstrap::Endpoint;
use symheap_core::{Error, Link, Rank, Result, decode_error, parse_name};
use symheap_lanes::Lanes;

use super::tcp::Tcp;
use crate::config::{Config, LinkChoice, setting};

/// What a [`Config`] says about TCP.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "tcp"), allow(dead_code, reason = "only the link reads it"))]
pub struct TcpConfig {
    pub interface: Option<String>,
    pub address: Option<IpAddr>,
    pub ports: Option<RangeInclusive<u16>>,
}

/// The TCP link
impl Config {
    /// The network interface on which TCP listens (`SYMHEAP_TCP_INTERFACE`; default: the one by
    /// which the rendezvous is reached).
    pub fn tcp_interface(mut self, name: impl Into<String>) -> Self {
        self.tcp.interface = Some(name.into());
        self
    }

    /// The address at which peers reach this rank by TCP (`SYMHEAP_TCP_ADDRESS`; default: the
    /// interface's). It need not be this host's own, if it is translated on the way.
    pub fn tcp_address(mut self, address: IpAddr) -> Self {
        self.tcp.address = Some(address);
        self
    }

    /// The ports of which each rank takes the first that is free (`SYMHEAP_TCP_PORTS`, as
    /// `FIRST-LAST`; default `0`, which is any).
    pub fn tcp_ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.tcp.ports = Some(ports);
        self
    }
}

/// One round of the rendezvous.
pub type Exchange<'a> = &'a mut dyn FnMut(Result<Vec<u8>>) -> Result<Vec<Vec<u8>>>;

/// A rank's link. It opens nothing unless the world turns out to need it.
pub struct Network {
    pub link: Option<Arc<dyn Link>>,
    /// Whether the link carries all of this rank's traffic.
    pub carries_all: bool,
    /// Whether that is the user's choice, which holds for device memory too.
    pub is_named: bool,
    tcp: Option<Tcp>,
}

impl Network {
    pub fn new(config: &Config, rank: Rank, rendezvous: Option<Endpoint>) -> Result<Self> {
        let parse = |name: &str, text: &str| parse_name(name, text, LinkChoice::ALL);
        let choice = setting(config.link, "SYMHEAP_LINK", parse)?.unwrap_or(LinkChoice::Auto);
        let tcp = Tcp::new(&config.tcp, rank, rendezvous)?.filter(|_| config.hooks.link.is_none());
        if choice != LinkChoice::Auto && (choice != LinkChoice::Tcp || tcp.is_none()) {
            let reason = "this build of symheap does not have it; use auto".to_owned();
            return Err(Error::Unavailable { what: format!("the {choice} link"), reason });
        }
        Ok(Self {
            link: config.hooks.link.clone().or_else(|| tcp.as_ref().map(Tcp::link)),
            carries_all: choice != LinkChoice::Auto || config.hooks.link_only,
            is_named: choice != LinkChoice::Auto,
            tcp,
        })
    }

    /// Starts the link on all ranks, unless each maps all the others.
    pub fn start(&self, lanes: &Lanes, all_mapped: bool, exchange: Exchange) -> Result<()> {
        let rank = lanes.rank();
        // A world of one still shows whether a named link works.
        let is_needed = !all_mapped || self.carries_all;
        let Some(link) = self.link.as_ref().filter(|_| is_needed) else { return Ok(()) };
        let listening = self.tcp.as_ref().map_or(Ok(()), Tcp::listen);
        let addresses = exchange(listening.map(|()| link.address()).map_err(|it| it.on(rank)))?;
        exchange(link.connect(&addresses).map(|()| Vec::new()).map_err(|it| it.on(rank)))?;

        // Later on, a wrong address or a firewall would look like a death. So each rank tries one.
        let mut others = (rank.index()..addresses.len()).chain(0..rank.index()).map(Rank::new);
        let next = others.find(|&peer| !lanes.is_mapped(peer));
        let reached = self.tcp.as_ref().zip(next).map_or(Ok(()), |(tcp, next)| tcp.try_out(next));
        // A failure goes as a value, so that its rank listens until all have tried.
        let report = reached.err().map(|fault| postcard::to_stdvec(&fault.on(rank)));
        let reports = exchange(Ok(report.and_then(Result::ok).unwrap_or_default()))?;
        let failure = reports.iter().enumerate().find(|(_, report)| !report.is_empty());
        failure.map_or(Ok(()), |(sender, report)| Err(decode_error(Rank::new(sender), report)))
    }
}
