use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;

use symheap_core::{Error, Fault, Result};

/// Where the ranks of a job meet: an address of rank 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A name or an IP address, without brackets.
    pub host: String,
    /// The port on which rank 0 listens.
    pub port: u16,
    /// The job's name, which may be empty. Ranks of another job are turned away.
    pub job: String,
}

impl Endpoint {
    /// Reads `host:port` or `[::1]:port`. The job's name is left empty.
    pub fn parse(address: &str) -> Result<Self> {
        let parts = address.trim().rsplit_once(':');
        // Without brackets, what follows the last colon of an IPv6 address is not a port.
        let parts = parts.filter(|(host, _)| host.starts_with('[') || !host.contains(':'));
        match parts.map(|(host, port)| (parse_host(host), parse_port(port))) {
            Some((Some(host), Some(port))) => Ok(Self { host, port, job: String::new() }),
            _ => Err(Error::setting(
                "the address",
                address,
                "HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535",
            )),
        }
    }

    /// Looks the host up. IPv4 goes first, so that ranks agree whatever order their resolvers use.
    pub fn resolve(&self) -> Result<SocketAddr, Fault> {
        let failed = |cause: &dyn fmt::Display| {
            let cause = format!("{cause}; give an address of rank 0's host (MASTER_ADDR)");
            Fault::new(format!("look up {:?}", self.host), cause)
        };
        let found = (self.host.as_str(), self.port).to_socket_addrs().map_err(|e| failed(&e))?;
        found.min_by_key(|address| address.ip()).ok_or_else(|| failed(&"it has no address"))
    }

    /// Whether the host, which resolves to `found`, is a name that other hosts resolve differently.
    /// Debian and others map a machine's own name to 127.0.1.1.
    pub fn is_own_name(&self, found: IpAddr) -> bool {
        let host = self.host.to_ascii_lowercase();
        let is_number = host.contains(':') || host.chars().all(|c| c.is_ascii_digit() || c == '.');
        found.is_loopback() && !is_number && !host.contains("localhost") && host != "ip6-loopback"
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// A name, an IPv4 address, or an IPv6 address with or without brackets and a zone.
pub(crate) fn parse_host(text: &str) -> Option<String> {
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let host = bracketed.unwrap_or(text);
    let without_zone = host.split_once('%').map_or(host, |(address, _)| address);
    let is_name =
        !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
    (is_name || without_zone.parse::<Ipv6Addr>().is_ok()).then(|| host.to_owned())
}

pub(crate) fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().map(NonZeroU16::get)
}
