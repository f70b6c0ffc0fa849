//! Each launcher's names for a rank's place, and which launcher counts.

use symheap_core::{Error, Result};

use super::variables::Variables;
use super::{LOCAL_RANK, LOCAL_WORLD_SIZE, RANK, WORLD_SIZE};
use crate::{Hosts, Identity};

pub(super) const PMI_PORT: &str = "PMI_PORT";

/// Slurm's step numbers from here on mean a batch script or an interactive shell.
const FIRST_SPECIAL_STEP: usize = 0xFFFF_FFF0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// torchrun, `symheap run`, or a script that sets the same variables.
    Torch,
    OpenMpi,
    /// MPICH's Hydra, or `srun --mpi=pmi2`.
    Pmi,
    Slurm,
}

pub(super) struct Names {
    pub(super) kind: Kind,
    pub(super) rank: &'static str,
    pub(super) size: &'static str,
    pub(super) local_rank: &'static str,
    /// Counts this host's ranks, or for Slurm the hosts.
    extent: &'static str,
}

/// The innermost first: each can be started by those after it, and passes their variables on.
pub(super) static LAUNCHERS: [Names; 4] = [
    Names {
        kind: Kind::Torch,
        rank: RANK,
        size: WORLD_SIZE,
        local_rank: LOCAL_RANK,
        extent: LOCAL_WORLD_SIZE,
    },
    Names {
        kind: Kind::OpenMpi,
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        extent: "OMPI_COMM_WORLD_LOCAL_SIZE",
    },
    Names {
        kind: Kind::Pmi,
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_rank: "MPI_LOCALRANKID",
        extent: "MPI_LOCALNRANKS",
    },
    Names {
        kind: Kind::Slurm,
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_rank: "SLURM_LOCALID",
        extent: "SLURM_STEP_NUM_NODES",
    },
];

pub(super) fn innermost(variables: Variables) -> Result<Option<&'static Names>> {
    for names in &LAUNCHERS {
        if names.has_started_us(variables) {
            return Ok(Some(names));
        }
        if let Some(port) = variables.get(PMI_PORT).filter(|_| names.kind == Kind::Pmi) {
            let expected = "mpirun without -pmi-port, so that it sets PMI_RANK and PMI_FD";
            return Err(Error::setting(PMI_PORT, port, expected));
        }
    }
    // Batch scripts export the size for a launcher's ranks. With no launcher, `RANK` was forgotten.
    Ok(variables.has(WORLD_SIZE).then_some(&LAUNCHERS[0]))
}

impl Names {
    fn has_started_us(&self, variables: Variables) -> bool {
        match self.kind {
            Kind::Torch | Kind::OpenMpi => variables.has(self.rank),
            // Some PMI libraries give a rank and leave the size to Slurm.
            Kind::Pmi => variables.has(self.rank) && variables.has(self.size),
            // A batch script has a rank too, though no other was started.
            Kind::Slurm => {
                let step = variables.hint("SLURM_STEP_ID");
                variables.has(self.size) && step.is_some_and(|step| step < FIRST_SPECIAL_STEP)
            }
        }
    }

    pub(super) fn identity(&self, variables: Variables) -> Result<Identity> {
        let rank = variables.number(self.rank, "this process's rank, counted from 0")?;
        let size = variables.number(self.size, "the number of ranks in the job")?;
        Identity::from_settings((self.rank, rank), (self.size, size))
    }

    /// Whether a job of `size` spans hosts, if this launcher tells.
    pub(super) fn hosts(&self, variables: Variables, size: usize) -> Option<Hosts> {
        let on_one_host = if self.kind == Kind::Slurm { 1 } else { size };
        Some(if variables.hint(self.extent)? == on_one_host { Hosts::One } else { Hosts::Several })
    }
}
