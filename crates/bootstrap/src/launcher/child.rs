//! What a rank's process does between fork and exec.

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;

use rustix::io::Errno;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};

/// Makes `command`'s process die with the thread that starts it, hear signals, and keep to `cores`.
pub(super) fn prepare(command: &mut Command, cores: Option<&[usize]>) {
    let launcher = getpid();
    let cores = cores.map(|cores| {
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        set
    });
    let before_exec = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The launcher may have died before that took effect.
        if getppid() != Some(launcher) {
            return Err(Errno::SRCH.into());
        }
        block_signals(false);
        if let Some(cores) = &cores {
            sched_setaffinity(None, cores)?;
        }
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls; it neither allocates nor locks.
    unsafe { command.pre_exec(before_exec) };
}

/// Blocks all signals on this thread, or none.
pub(super) fn block_signals(all: bool) {
    let fill = if all { libc::sigfillset } else { libc::sigemptyset };
    let mut set = MaybeUninit::uninit();
    // SAFETY: `fill` initialises `set` before it is read, and the old mask may be null.
    unsafe {
        fill(set.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut());
    }
}
