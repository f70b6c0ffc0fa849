//! An address that every rank knows by itself.

use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use symheap_core::{Deadline, Fault};

use super::{Guide, Lead};
use crate::Endpoint;
use crate::socket::Socket;

/// How many ports a job may try when its name picks them.
pub(super) const DERIVED_PORTS: u16 = 4;

/// Below torchrun's default port, and the ports that the kernel gives to outgoing connections.
const DERIVED_RANGE: RangeInclusive<u16> = 20_000..=28_999;

pub(super) fn first_port(job: &str) -> u16 {
    // Not the standard hasher, whose results may differ between two builds.
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let choices = DERIVED_RANGE.len() as u32 - u32::from(DERIVED_PORTS - 1);
    DERIVED_RANGE.start() + (job.bytes().fold(0x811C_9DC5, mix) % choices) as u16
}

pub(super) struct Direct {
    endpoint: Endpoint,
    ports: RangeInclusive<u16>,
    resolved: Option<SocketAddr>,
}

impl Direct {
    pub(super) fn new(endpoint: Endpoint, ports: u16) -> Self {
        let ports = endpoint.port..=endpoint.port.saturating_add(ports - 1);
        Self { endpoint, ports, resolved: None }
    }

    /// What a rank says to whoever holds one of the ports must open no other.
    fn job_at(&self, port: u16) -> String {
        let job = &self.endpoint.job;
        if self.is_certain() { job.clone() } else { format!("{job}/{port}") }
    }
}

impl Guide for Direct {
    fn listen(&mut self, _: Deadline) -> Result<(Socket, String), Fault> {
        let reach = self.endpoint.reach()?;
        let listen = |port| Ok((reach.bind(port)?.listen()?, self.job_at(port)));
        let mut listener = listen(*self.ports.start());
        for port in self.ports.clone().skip(1) {
            listener = listener.or_else(|_| listen(port));
        }
        listener
    }

    fn leads(&mut self, _: Deadline) -> Result<Vec<Lead>, Fault> {
        let mut address = self.resolved.map_or_else(|| self.endpoint.resolve(), Ok)?;
        self.resolved = Some(address);
        let lead = |port| {
            address.set_port(port);
            Lead { address, job: self.job_at(port) }
        };
        Ok(self.ports.clone().map(lead).collect())
    }

    fn is_certain(&self) -> bool {
        self.ports.len() == 1
    }
}

impl fmt::Display for Direct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {}", self.endpoint)?;
        if self.is_certain() { Ok(()) } else { write!(f, "-{}", self.ports.end()) }
    }
}
