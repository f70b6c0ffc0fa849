//! Who a rank is and where it meets the others, from one reading of the launcher's variables.

use std::sync::Arc;

use symheap_bootstrap::{
    Endpoint, Hosts, Identity, Rendezvous, Store, alone, over_store, over_tcp,
};
use symheap_core::{MAX_RANKS, Result};

use super::{Config, number, variable};

const JOB: &str = "SYMHEAP_JOB";

#[derive(Clone, Default)]
pub enum Meeting {
    #[default]
    Launcher,
    Alone,
    Address {
        rank: usize,
        size: usize,
        address: String,
    },
    Store {
        rank: usize,
        size: usize,
        store: Arc<dyn Store>,
        name: String,
    },
}

pub struct Joining {
    pub identity: Identity,
    pub rendezvous: Box<dyn Rendezvous>,
    /// A place that all ranks can reach, if one is known. Its route is the default for TCP.
    pub landmark: Option<Endpoint>,
    pub local_rank: Result<Option<usize>>,
}

impl Config {
    pub(crate) fn joining(&self) -> Result<Joining> {
        let variable =
            |name: &str| self.job.clone().filter(|_| name == JOB).or_else(|| variable(name));
        let launched = symheap_bootstrap::launched(&variable);
        // A program that gives its own rank may have set `LOCAL_RANK` alone.
        let local_rank = launched.as_ref().ok().and_then(|it| it.as_ref()?.local_rank);
        let local_rank = number(local_rank, "LOCAL_RANK", 0..=MAX_RANKS - 1);

        let at = |host: &str| Endpoint::of_host(host, Hosts::Unknown);
        let loopback = Some(at("127.0.0.1"));
        let launched = if matches!(self.meeting, Meeting::Launcher) { launched? } else { None };
        let (rendezvous, identity, landmark) = match (&self.meeting, launched) {
            (_, Some(launched)) => {
                let rendezvous = launched.rendezvous();
                (rendezvous, launched.identity, launched.venue.map_or(loopback, |it| it.landmark()))
            }
            (Meeting::Launcher | Meeting::Alone, _) => (alone(), Identity::new(0, 1)?, loopback),
            (Meeting::Address { rank, size, address }, _) => {
                let identity = Identity::new(*rank, *size)?;
                let job = variable(JOB).unwrap_or_default().trim().to_owned();
                let endpoint = Endpoint { job, ..Endpoint::parse(address)? };
                (over_tcp(&identity, &endpoint), identity, Some(endpoint))
            }
            (Meeting::Store { rank, size, store, name }, _) => {
                let identity = Identity::new(*rank, *size)?;
                let host = variable("MASTER_ADDR").map(|it| at(it.trim().trim_matches(['[', ']'])));
                let landmark = if self.ranks_in_process.is_some() { loopback } else { host };
                (over_store(&identity, store.clone(), name), identity, landmark)
            }
        };
        Ok(Joining { identity, rendezvous, landmark, local_rank })
    }
}
