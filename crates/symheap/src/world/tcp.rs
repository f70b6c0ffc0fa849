//! The TCP link, as the settings describe it.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use symheap_bootstrap::Endpoint;
use symheap_core::{Deadline, Error, Fault, Link, Rank, Result};
use symheap_tcp::{Place, TcpLink, interface_address};

use super::network::TcpConfig;
use crate::config::setting;

const INTERFACE: &str = "SYMHEAP_TCP_INTERFACE";
const ADDRESS: &str = "SYMHEAP_TCP_ADDRESS";
const PORTS: &str = "SYMHEAP_TCP_PORTS";

/// Longer than a silent host takes to be noticed. A peer that is slower still is merely late.
const TIME_TO_TRY: Duration = Duration::from_secs(8);
const POLL_EVERY: Duration = Duration::from_millis(1);

pub struct Tcp {
    link: Arc<TcpLink>,
    settings: TcpConfig,
    rendezvous: Option<Endpoint>,
}

impl Tcp {
    /// Checks the settings. `None` is for builds without the link.
    pub fn new(set: &TcpConfig, rank: Rank, rendezvous: Option<Endpoint>) -> Result<Option<Self>> {
        let settings = TcpConfig {
            interface: setting(set.interface.clone(), INTERFACE, |_, it| Ok(it.trim().into()))?,
            address: setting(set.address, ADDRESS, |_, text| parse_address(text))?,
            ports: setting(set.ports.clone(), PORTS, |_, text| parse_ports(text))?,
        };
        if let Some(name) = &settings.interface
            && let Err(names) = interface_address(name, false)
        {
            let expected = format!("an interface that has an address: {}", names.join(", "));
            return Err(Error::setting(INTERFACE, name, expected));
        }
        // A link-local one means nothing without an interface of the caller's.
        let is_unusable = |it: &IpAddr| {
            let is_link_local = matches!(it, IpAddr::V6(it) if it.is_unicast_link_local());
            it.is_unspecified() || it.is_multicast() || is_link_local
        };
        if let Some(address) = settings.address.filter(is_unusable) {
            return Err(bad_address(address));
        }
        if let Some(ports) = settings.ports.as_ref().filter(|ports| ports.is_empty()) {
            return Err(bad_ports(format!("{}-{}", ports.start(), ports.end())));
        }
        Ok(Some(Self { link: Arc::new(TcpLink::new(rank)), settings, rendezvous }))
    }

    pub fn link(&self) -> Arc<dyn Link> {
        self.shared()
    }

    pub fn shared(&self) -> Arc<TcpLink> {
        self.link.clone()
    }

    /// A second link with the same settings.
    #[cfg(feature = "verbs")]
    pub fn another(&self, rank: Rank) -> Self {
        let (settings, rendezvous) = (self.settings.clone(), self.rendezvous.clone());
        Self { link: Arc::new(TcpLink::new(rank)), settings, rendezvous }
    }

    pub fn listen(&self) -> Result<(), Fault> {
        let TcpConfig { interface, address: advertised, ports } = self.settings.clone();
        let found = self.rendezvous.as_ref().and_then(|it| Some((it, it.resolve().ok()?.ip())));
        let rendezvous = found.map(|(_, host)| host);
        let ipv6 = advertised.or(rendezvous).is_some_and(|address| address.is_ipv6());
        self.link.listen(&Place {
            interface: interface.and_then(|name| interface_address(&name, ipv6).ok()),
            advertised,
            ports,
            rendezvous,
            is_own_name: found.is_some_and(|(endpoint, host)| endpoint.is_own_name(host)),
        })
    }

    /// Fails if `peer` cannot be reached.
    pub fn try_out(&self, peer: Rank) -> Result<(), Fault> {
        let with_remedy = |Fault { action, cause }| {
            let remedy =
                format!("if that rank is running, check {INTERFACE}, {ADDRESS} and {PORTS}");
            Fault::new(action, format!("{cause}; {remedy} against the routes and firewalls"))
        };
        let deadline = Deadline::after(TIME_TO_TRY);
        while !(self.link.reaches(peer).map_err(with_remedy)? || deadline.has_passed()) {
            std::thread::sleep(POLL_EVERY);
        }
        Ok(())
    }
}

fn parse_address(text: &str) -> Result<IpAddr> {
    let bare = text.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    bare.unwrap_or(text.trim()).parse().map_err(|_| bad_address(text))
}

fn bad_address(value: impl ToString) -> Error {
    Error::setting(
        ADDRESS,
        value,
        "the IPv4 or IPv6 address of one host, not link-local and without a port",
    )
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let port = |port: &str| port.trim().parse().map_err(|_| bad_ports(text));
    Ok(port(first)?..=port(last)?)
}

fn bad_ports(value: impl ToString) -> Error {
    Error::setting(PORTS, value, "a port or a rising range of them, such as 50000-50063")
}
