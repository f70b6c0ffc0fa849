//! Starts ranks, passes signals to them, and tells how they ended.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::{fs, thread};

use libc::{SI_KERNEL, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::signal_name;
use symheap::{Launcher, Rank};

use crate::stop::{FAILURE, Stop};

/// A rank that did not exit with 0.
pub struct Failed {
    pub rank: Rank,
    pub status: ExitStatus,
}

impl Failed {
    /// Its status as a shell gives it.
    pub fn status(&self) -> u8 {
        let status = self.status.code().or(self.status.signal().map(|signal| 128 + signal));
        status.map_or(FAILURE, |status| status as u8)
    }

    pub fn describe(&self) -> String {
        let Self { rank, status } = self;
        match status.signal().map(|signal| (signal, signal_name(signal))) {
            Some((signal, Some(name))) => {
                format!("rank {rank} was killed by signal {signal} ({name})")
            }
            Some((signal, None)) => format!("rank {rank} was killed by signal {signal}"),
            None => format!("rank {rank} exited with status {}", self.status()),
        }
    }
}

/// The value of `-n`.
pub fn parse_ranks(text: &str) -> Result<usize, String> {
    const MOST: usize = 4096;
    let ranks = text.trim().parse().ok().filter(|ranks| (1..=MOST).contains(ranks));
    ranks.ok_or_else(|| format!("use a number of ranks from 1 to {MOST}"))
}

/// Runs `command` on every rank, and gives those that failed, the first failure first.
pub fn run(launcher: &Launcher, command: impl Fn(Rank) -> Command) -> Result<Vec<Failed>, Stop> {
    // Caught from before the first rank starts, so that none is lost.
    let passed = [SIGINT, SIGTERM].into_iter().chain((!ignores_hangups()).then_some(SIGHUP));
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(passed)
        .map_err(|error| Stop::Local(format!("cannot catch signals for the ranks: {error}")))?;
    let job = launcher.spawn(|rank| {
        let mut command = command(rank);
        command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        command
    })?;
    let (ranks, catching) = (job.signaller(), signals.handle());
    let pass_on = move || {
        // The terminal sends Ctrl-C to the ranks too, and many programs take a second as "abort".
        let is_from_keyboard =
            |signal: &libc::siginfo_t| signal.si_signo == SIGINT && signal.si_code == SI_KERNEL;
        let for_us_alone = signals.forever().filter(|signal| !is_from_keyboard(signal));
        for_us_alone.for_each(|signal| ranks.send(signal.si_signo));
    };
    thread::Builder::new()
        .spawn(pass_on)
        .map_err(|error| Stop::Local(format!("cannot start a thread to pass signals: {error}")))?;
    let failed = job.wait();
    catching.close();
    Ok(failed?.into_iter().map(|(rank, status)| Failed { rank, status }).collect())
}

/// Whether we run under `nohup`, which catching `SIGHUP` would undo for the ranks.
fn ignores_hangups() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}
