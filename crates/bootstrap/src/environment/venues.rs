//! Where each launcher's ranks meet.

use std::net::Ipv4Addr;
use std::os::fd::RawFd;

use symheap_core::{Error, Result};

use super::host_list::first_host;
use super::launchers::{Kind, Names};
use super::variables::{Variables, unset};
use super::{AGENT_STORE, JOB, MASTER_ADDR, MASTER_PORT};
use crate::endpoint::{parse_host, parse_port};
use crate::{Endpoint, Hosts, Identity, Pmi, Venue};

const A_HOST: &str = "the name or IP address of rank 0's host, without a port";
const A_PORT: &str = "a free port from 1 to 65535";

/// Between them, these tell a job from the others on its hosts.
const OPEN_MPI_JOB: [&str; 2] = ["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"];
const SLURM_STEP: [&str; 3] = ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"];

/// `launchers` are those that gave this process its `identity`, the innermost first.
pub(super) fn venue(
    variables: Variables,
    identity: &Identity,
    launchers: &[&Names],
) -> Result<Option<Venue>> {
    let host = variables.optional(MASTER_ADDR, parse_host, A_HOST)?;
    let port = variables.optional(MASTER_PORT, parse_port, A_PORT)?;
    let Some(innermost) = launchers.first() else { return Ok(None) };
    let hosts = launchers.iter().find_map(|names| names.hosts(variables, identity.size));
    let job = Job { variables, identity, host, port, hosts: hosts.unwrap_or_default() };
    let is_step = launchers.iter().any(|names| names.kind == Kind::Slurm);
    let venue = match innermost.kind {
        Kind::Torch => job.under_torchrun(),
        Kind::OpenMpi => job.under_open_mpi(),
        Kind::Pmi => job.under_pmi(is_step),
        Kind::Slurm => job.under_srun(),
    };
    if identity.size == 1 { Ok(venue.ok()) } else { venue.map(Some) }
}

struct Job<'a> {
    variables: Variables<'a>,
    identity: &'a Identity,
    /// The user's choices, which override the launcher's.
    host: Option<String>,
    port: Option<u16>,
    hosts: Hosts,
}

impl Job<'_> {
    fn under_torchrun(&self) -> Result<Venue> {
        let has_store = self.variables.get(AGENT_STORE).is_some_and(|value| value == "True");
        if has_store {
            self.given(&["TORCHELASTIC_RUN_ID"]).map(Venue::TorchStore)
        } else {
            self.given(&[]).map(Venue::Address)
        }
    }

    fn under_open_mpi(&self) -> Result<Venue> {
        // In a Slurm job, rank 0 goes on the first host unless mpirun is told otherwise.
        let own_host = self.variables.get("SLURMD_NODENAME").filter(|_| self.identity.rank == 0);
        let first = self.variables.get("SLURM_JOB_NODELIST").and_then(|list| first_host(&list));
        let first = first.filter(|first| own_host.is_none_or(|own| own == *first));
        let Some(host) = self.known_host().or(first) else {
            let expected = "`mpirun -x MASTER_ADDR=HOST` with rank 0's host, which Open MPI does \
                            not tell the other ranks";
            return Err(Error::setting(MASTER_ADDR, "", expected));
        };
        Ok(self.on_host(host, &OPEN_MPI_JOB))
    }

    fn under_pmi(&self, is_step: bool) -> Result<Venue> {
        let parse = |text: &str| text.parse().ok().filter(|&fd: &RawFd| fd >= 0);
        let descriptor = self.variables.optional("PMI_FD", parse, "the launcher's descriptor")?;
        // A given port leaves the launcher's one session to an MPI library.
        let Some(descriptor) = descriptor.filter(|_| self.port.is_none()) else {
            return match self.known_host() {
                _ if is_step => self.under_srun(),
                Some(host) if self.port.is_some() => Ok(self.on_host(host, &[])),
                _ => self.given(&[]).map(Venue::Address),
            };
        };
        // Hydra gives the name by which it reached this host, or the address of its `-iface`.
        let own_name = || parse_host(&self.variables.get("MPIR_CVAR_CH3_INTERFACE_HOSTNAME")?);
        Ok(Venue::Pmi(Pmi {
            descriptor,
            host: self.known_host().or_else(own_name),
            landmark: self.known_host(),
            hosts: self.hosts,
            otherwise: self.under_srun().ok().filter(|_| is_step).map(Box::new),
        }))
    }

    fn under_srun(&self) -> Result<Venue> {
        if let Some(host) = self.known_host() {
            return Ok(self.on_host(host, &SLURM_STEP));
        }
        let node = self.variables.hint("SLURM_NODEID");
        if self.identity.rank == 0 && node.is_some_and(|node| node != 0) {
            let expected = "the name of rank 0's host, which is not the step's first; \
                            or start the ranks with `srun --mpi=pmi2`";
            return Err(Error::setting(MASTER_ADDR, "", expected));
        }
        let expected = "a list of hosts such as node[01-04,07], or set MASTER_ADDR";
        let host = self.variables.required("SLURM_STEP_NODELIST", first_host, expected)?;
        Ok(self.on_host(host, &SLURM_STEP))
    }

    fn known_host(&self) -> Option<String> {
        let loopback = || (self.hosts == Hosts::One).then(|| Ipv4Addr::LOCALHOST.to_string());
        self.host.clone().or_else(loopback)
    }

    fn given(&self, named_by: &[&str]) -> Result<Endpoint> {
        Ok(Endpoint {
            host: self.host.clone().ok_or_else(|| unset(MASTER_ADDR, A_HOST))?,
            port: self.port.ok_or_else(|| unset(MASTER_PORT, A_PORT))?,
            job: self.name(named_by),
            hosts: self.hosts,
        })
    }

    fn on_host(&self, host: String, named_by: &[&str]) -> Venue {
        let (job, hosts) = (self.name(named_by), self.hosts);
        match self.port {
            Some(port) => Venue::Address(Endpoint { host, port, job, hosts }),
            None => Venue::derived(host, job, hosts),
        }
    }

    fn name(&self, named_by: &[&str]) -> String {
        let parts = [JOB].iter().chain(named_by).filter_map(|name| self.variables.get(name));
        parts.collect::<Vec<_>>().join("/")
    }
}
