//! The ranks of a job.

mod cores;
mod devices;
mod drivers;
mod far;
#[cfg_attr(not(feature = "ibgda"), path = "no_ibgda.rs")]
mod ibgda;
mod ibgda_config;
mod join;
mod meeting;
mod network;
mod rdma_config;
#[cfg(feature = "verbs")]
mod stages;
#[cfg_attr(not(feature = "tcp"), path = "no_tcp.rs")]
mod tcp;
mod trace;
#[cfg_attr(not(feature = "verbs"), path = "no_verbs.rs")]
mod verbs;

use std::ops::Deref;
use std::sync::Arc;

use symheap_bootstrap::MemoryStore;
use symheap_core::{Error, Fault, Rank, Result};
use symheap_simd::Simd;

use crate::{Config, Gpu, Team, Topology};

pub(crate) use devices::Devices;

pub(crate) use ibgda_config::{IbgdaConfig, IbgdaSettings};
pub(crate) use network::TcpConfig;
pub(crate) use rdma_config::RdmaConfig;

/// This rank's membership of a job. It dereferences to the [`Team`] of all ranks.
///
/// A process may hold several worlds. Dropping one waits for nobody; it is left once its teams and
/// windows are dropped too.
#[derive(Clone, Debug)]
pub struct World(Team);

impl World {
    /// Joins the job that started this process, with the settings of the environment.
    pub fn from_env() -> Result<Self> {
        Self::join(Config::new())
    }

    /// Joins a job, and returns once all its ranks have. If one cannot, all get its error.
    pub fn join(config: Config) -> Result<Self> {
        join::join(&config).map(Self)
    }

    /// Runs `main` on `size` ranks, from 1 to 128, that are threads of this process.
    ///
    /// Returns their results in rank order, or the first error that is not just another's having left.
    ///
    /// # Panics
    /// If `main` does.
    pub fn threads<R: Send>(
        size: usize,
        config: Config,
        main: impl Fn(Self) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        // Each has two mappings of every other's heap, and Linux allows a process 65,530 by default.
        const MOST: usize = 128;
        if !(1..=MOST).contains(&size) {
            let expected = format!("a number from 1 to {MOST}, or more as processes");
            return Err(Error::setting("the number of ranks that are threads", size, expected));
        }
        let store = Arc::new(MemoryStore::new());
        std::thread::scope(|scope| {
            let spawn = |rank| {
                let mut config = config.clone().store(rank, size, store.clone(), "threads");
                config.ranks_in_process = Some(size);
                let (thread, main) =
                    (std::thread::Builder::new().name(format!("rank {rank}")), &main);
                let spawned = thread.spawn_scoped(scope, move || main(Self::join(config)?));
                spawned.map_err(|error| Fault::io("start its thread", error).on(Rank::new(rank)))
            };
            let ranks = (0..size).map(spawn).collect::<Result<Vec<_>>>()?;
            // All are joined first, so that a panic is not hidden by the errors that it causes.
            let ended = ranks
                .into_iter()
                .map(|rank| rank.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            let mut ended: Vec<_> = ended.collect();
            ended.sort_by_key(|result| matches!(result, Err(Error::Left { .. })));
            ended.into_iter().collect()
        })
    }

    /// Whether a launcher started this process as a rank, so that it should start none itself.
    pub fn is_launched() -> Result<bool> {
        Ok(symheap_bootstrap::launched(&crate::config::variable)?.is_some())
    }

    /// The name of the driver in use.
    pub fn driver(&self) -> &'static str {
        self.gpu().map_or("host", |gpu| gpu.driver().device().vendor.name())
    }

    /// This rank's GPU, unless the driver is the host's.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.0.context().devices.as_ref().map(|devices| &devices.gpu)
    }

    /// Where the ranks are, and how each reaches the others.
    pub fn topology(&self) -> &Topology {
        &self.0.context().topology
    }

    /// The vector instructions in use.
    pub fn simd(&self) -> Simd {
        self.0.options().isa.simd()
    }

    /// The threads that a matmul of this rank may use.
    pub fn matmul_threads(&self) -> usize {
        self.0.options().threads
    }
}

impl Deref for World {
    type Target = Team;

    fn deref(&self) -> &Team {
        &self.0
    }
}
