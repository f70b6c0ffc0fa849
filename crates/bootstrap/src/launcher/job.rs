//! The caller's handles on a running job.

use std::os::fd::OwnedFd;
use std::panic::resume_unwind;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use rustix::process::{Signal, pidfd_send_signal};
use symheap_core::{Context, Rank, Result};

use super::supervisor::{Failures, Supervisor, Tell};
use super::{child, own};
use crate::socket::Socket;

/// The running ranks of a [`Launcher`](super::Launcher). Dropping it kills and reaps what is left.
#[derive(Debug)]
#[must_use = "dropping a job kills its ranks"]
pub struct Job {
    ids: Vec<u32>,
    signaller: Signaller,
    supervisor: Option<JoinHandle<Result<Failures>>>,
    /// Keeps the kernel from offering the job's port to anyone else.
    _reservation: Socket,
}

impl Job {
    /// The kernel kills the ranks when the *thread* that started them ends, so that thread has to
    /// be one that outlives them.
    pub(super) fn start(
        commands: Vec<Command>,
        (keep_going, tell): (bool, Tell),
        reservation: Socket,
    ) -> Result<Self> {
        let (report, started) = mpsc::channel();
        let supervise = move || {
            // Signals meant for the program must go to its own threads.
            child::block_signals(true);
            let supervisor = Supervisor::start(commands)?;
            let _ = report.send((supervisor.ids(), supervisor.signaller()));
            supervisor.run(keep_going, tell)
        };
        let supervisor = thread::Builder::new().name("symheap-launch".into()).spawn(supervise);
        let supervisor = supervisor.action("start the launcher's thread").map_err(own)?;
        let Ok((ids, signaller)) = started.recv() else {
            return Err(join(supervisor).expect_err("only a failure ends it before it reports"));
        };
        Ok(Self { ids, signaller, supervisor: Some(supervisor), _reservation: reservation })
    }

    /// The process ids, by rank. A rank's id may be reused once it has ended.
    pub fn ids(&self) -> Vec<u32> {
        self.ids.clone()
    }

    /// A handle with which another thread can signal the ranks while this one waits.
    pub fn signaller(&self) -> Signaller {
        self.signaller.clone()
    }

    /// Waits until every rank has ended, and gives those that failed, the first failure first.
    ///
    /// Ranks that the launcher stopped because another had failed are left out.
    pub fn wait(mut self) -> Result<Vec<(Rank, ExitStatus)>> {
        self.supervisor.take().map_or(Ok(Vec::new()), join)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(supervisor) = self.supervisor.take() {
            self.signaller.send(libc::SIGKILL);
            let _ = supervisor.join();
        }
    }
}

fn join(supervisor: JoinHandle<Result<Failures>>) -> Result<Failures> {
    supervisor.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// Passes signals to the ranks of a [`Job`], and never to a process that took over an id of theirs.
#[derive(Clone, Debug)]
pub struct Signaller {
    pub(super) pidfds: Arc<Vec<OwnedFd>>,
}

impl Signaller {
    /// Sends `signal` to the ranks that are still running.
    ///
    /// A number that is not a standard signal, such as `SIGINT` or `SIGUSR1`, is ignored.
    pub fn send(&self, signal: i32) {
        let Some(signal) = Signal::from_named_raw(signal) else { return };
        for pidfd in self.pidfds.iter() {
            // Fails for a rank that has ended.
            let _ = pidfd_send_signal(pidfd, signal);
        }
    }
}
