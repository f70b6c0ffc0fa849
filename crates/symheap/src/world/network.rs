//! The link of a world: its settings, and the part of start-up that only it needs.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use symheap_bootstrap::Endpoint;
use symheap_core::{Error, Link, Rank, Result, parse_name};
use symheap_gpu::Gpu;
use symheap_host::HostDriver;
use symheap_lanes::Lanes;

use super::meeting::Meeting;
use super::tcp::Tcp;
use super::verbs::Verbs;
use crate::config::{Config, LinkChoice, setting};

const LINK: &str = "SYMHEAP_LINK";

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

/// A rank's link. It opens nothing unless the world turns out to need it.
pub struct Network {
    pub link: Option<Arc<dyn Link>>,
    /// Whether the link carries all of this rank's traffic.
    pub carries_all: bool,
    /// Whether that is the user's choice, which holds for device memory too.
    pub is_named: bool,
    /// This rank's, and once the link has started the one that all have agreed on.
    pub choice: LinkChoice,
    /// It starts only if some rank needs it.
    pub has_started: bool,
    tcp: Option<Tcp>,
    verbs: Option<Verbs>,
}

impl Network {
    pub fn new(
        config: &Config,
        (rank, host): (Rank, &Arc<HostDriver>),
        rendezvous: Option<Endpoint>,
    ) -> Result<Self> {
        let choice = setting(config.link, LINK, parse_choice)?.unwrap_or(LinkChoice::Auto);
        let tcp = Tcp::new(&config.tcp, rank, rendezvous)?.filter(|_| config.hooks.link.is_none());
        let verbs = Verbs::new(&config.rdma, tcp.as_ref(), host)?;
        let is_built = match choice {
            LinkChoice::Auto => true,
            LinkChoice::Tcp => tcp.is_some(),
            LinkChoice::Verbs => verbs.is_some(),
            LinkChoice::Ibgda => verbs.is_some() && cfg!(feature = "ibgda"),
        };
        if !is_built {
            let reason = "this build of symheap does not have it; use auto".to_owned();
            return Err(Error::unavailable(format!("the {choice} link"), reason));
        }
        let built = || verbs.as_ref().map(Verbs::link).or_else(|| tcp.as_ref().map(Tcp::link));
        Ok(Self {
            link: config.hooks.link.clone().or_else(built),
            carries_all: choice != LinkChoice::Auto || config.hooks.link_only,
            is_named: choice != LinkChoice::Auto,
            choice,
            has_started: false,
            tcp,
            verbs,
        })
    }

    /// The verbs link, if that is the one that has started.
    #[cfg(feature = "ibgda")]
    pub fn verbs(&self) -> Option<&symheap_verbs::VerbsLink> {
        self.verbs.as_ref()?.started()
    }

    /// Starts one link on all ranks, unless each maps all the others.
    pub fn start(
        &mut self,
        (meeting, lanes): (&mut Meeting, &Lanes),
        all_mapped: bool,
        gpu: Option<&Gpu>,
    ) -> Result<()> {
        // A world of one still shows whether a named link works.
        let is_needed = !all_mapped || self.carries_all;
        let Some(link) = self.link.as_ref().filter(|_| is_needed) else { return Ok(()) };
        let (rank, liveness) = (lanes.rank(), Some(&**lanes.liveness()));
        let choice = agree(&meeting.all_gather(Ok(self.choice.to_string()), liveness)?)?;
        (self.choice, self.has_started) = (choice, true);
        if let Some((verbs, tcp)) = self.verbs.as_ref().zip(self.tcp.as_ref())
            && choice != LinkChoice::Tcp
            && verbs.start((meeting, lanes), choice, tcp, gpu)?
        {
            return Ok(());
        }
        let listening = self.tcp.as_ref().map_or(Ok(()), Tcp::listen).map_err(|it| it.on(rank));
        let addresses = meeting.all_gather(listening.map(|()| link.address()), liveness)?;
        meeting.all_gather(link.connect(&addresses).map_err(|it| it.on(rank)), liveness)?;

        let next = next_linked(lanes, addresses.len());
        let reached = self.tcp.as_ref().zip(next).map_or(Ok(()), |(tcp, next)| tcp.try_out(next));
        // A failure goes as a value, so that its rank listens until all have tried.
        meeting.gather_outcomes(Ok(reached.map_err(|it| it.on(rank))), liveness)?.map(drop)
    }
}

fn parse_choice(name: &str, text: &str) -> Result<LinkChoice> {
    parse_name(name, text, LinkChoice::ALL)
}

/// The link that some ranks name, if the others leave it to `auto`.
fn agree(choices: &[String]) -> Result<LinkChoice> {
    let all = choices.iter().enumerate().map(|(rank, name)| (Rank::new(rank), name.clone()));
    let mut named = all.filter(|(_, name)| name != LinkChoice::Auto.name());
    let Some(first) = named.next() else { return Ok(LinkChoice::Auto) };
    match named.find(|(_, name)| *name != first.1) {
        Some(odd) => Err(Error::mismatch("start-up", "link", [first, odd])),
        None => parse_choice(LINK, &first.1),
    }
}

/// The peer that this rank tries at start-up. Later on, a wrong address or a firewall would look like
/// a death.
pub fn next_linked(lanes: &Lanes, size: usize) -> Option<Rank> {
    let own = lanes.rank().index();
    (own..size).chain(0..own).map(Rank::new).find(|&peer| !lanes.is_mapped(peer))
}
