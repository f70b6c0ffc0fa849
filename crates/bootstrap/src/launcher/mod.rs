//! Starting the ranks of a job on this host.

mod child;
mod cores;
mod job;
mod supervisor;

use std::process::Command;

use symheap_core::{Context, Error, Fault, Rank, Result};

pub use job::{Job, Signaller};

use crate::environment::{
    AGENT_STORE, JOB, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, RANK, WORLD_SIZE,
    rank_variables,
};
use crate::name;
use crate::socket::Reach;

const MAX_LOCAL_RANKS: usize = 4096;

/// Starts the ranks of a job as processes on this host, as `symheap run` does.
///
/// Each rank finds `RANK`, `WORLD_SIZE`, `LOCAL_RANK`, `LOCAL_WORLD_SIZE`, `MASTER_ADDR`,
/// `MASTER_PORT` and a random `SYMHEAP_JOB` in its environment, and is killed if this process ends.
///
/// ```
/// # use symheap_bootstrap::Launcher;
/// use std::process::Command;
///
/// let job = Launcher::new(4).spawn(|_rank| Command::new("true"))?;
/// let failed = job.wait()?;
/// assert!(failed.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing starts until `spawn` is called"]
pub struct Launcher {
    ranks: usize,
    port: u16,
    keep_going: bool,
    bind_cores: bool,
    tell: supervisor::Tell,
}

impl Launcher {
    /// A launcher of `ranks` ranks, from 1 to 4,096.
    pub fn new(ranks: usize) -> Self {
        Self { ranks, port: 0, keep_going: false, bind_cores: false, tell: |_, _| {} }
    }

    /// The loopback port on which the ranks meet. By default, or with 0, a free one is picked.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Whether the other ranks are left running when one fails.
    ///
    /// By default they get 0.3 s to end with an error of their own, then `SIGTERM`, and 3 s later
    /// `SIGKILL`.
    pub fn keep_going(self, yes: bool) -> Self {
        Self { keep_going: yes, ..self }
    }

    /// Whether to divide the cores that the calling thread may use among the ranks. Off by default.
    ///
    /// With more ranks than cores, each rank gets one core, in turn.
    pub fn bind_cores(self, yes: bool) -> Self {
        Self { bind_cores: yes, ..self }
    }

    /// Starts `command(rank)` for each rank. After an error no rank is left running.
    ///
    /// Standard input, output and error are inherited unless the command says otherwise. To capture
    /// output, give it a file or an end of [`std::io::pipe`]: nothing reads `Stdio::piped`.
    pub fn spawn(&self, mut command: impl FnMut(Rank) -> Command) -> Result<Job> {
        if !(1..=MAX_LOCAL_RANKS).contains(&self.ranks) {
            let expected = format!("a number from 1 to {MAX_LOCAL_RANKS}");
            return Err(Error::setting("the number of ranks", self.ranks, expected));
        }
        let reservation = Reach::LOOPBACK.bind(self.port).map_err(own)?;
        let address = reservation.local_address().action("find a free port").map_err(own)?;
        let job = name::random().map_err(own)?;
        let cores = self.bind_cores.then(cores::allowed).transpose().map_err(own)?;

        let commands = (0..self.ranks).map(|rank| {
            let mut command = command(Rank::new(rank));
            command
                .envs([RANK, LOCAL_RANK].map(|name| (name, rank.to_string())))
                .envs([WORLD_SIZE, LOCAL_WORLD_SIZE].map(|name| (name, self.ranks.to_string())))
                .env(MASTER_ADDR, address.ip().to_string())
                .env(MASTER_PORT, address.port().to_string())
                .env(JOB, &job)
                .env_remove(AGENT_STORE);
            let share = cores.as_ref().map(|cores| cores::share(cores, rank, self.ranks));
            child::prepare(&mut command, share);
            command
        });
        Job::start(commands.collect(), (self.keep_going, self.tell), reservation)
    }

    /// Has `tell` hear of each failed rank at once, on another thread.
    #[doc(hidden)]
    pub fn telling(self, tell: fn(Rank, std::process::ExitStatus)) -> Self {
        Self { tell, ..self }
    }

    /// Keeps `command` from taking itself for a rank of the job that started this process.
    #[doc(hidden)]
    pub fn detach(command: &mut Command) {
        for name in rank_variables() {
            command.env_remove(name);
        }
    }
}

/// The launcher has no rank, so a failure that concerns the whole job is put down to the first.
fn own(fault: Fault) -> Error {
    fault.on(Rank::new(0))
}
