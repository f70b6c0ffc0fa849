//! Starts the ranks, reaps them, and stops the rest when one fails.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use symheap_core::{Context, Deadline, Fault, Rank, Result};

use super::{Signaller, own};

/// How long the others have to notice a failure and report it in their own words.
const TIME_TO_REPORT: Duration = Duration::from_millis(300);
/// How long they have between `SIGTERM` and `SIGKILL`.
const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(3);

pub(super) type Tell = fn(Rank, ExitStatus);
pub(super) type Failures = Vec<(Rank, ExitStatus)>;

pub(super) struct Supervisor {
    children: Children,
    signaller: Signaller,
    /// An epoll, because it lists the ranks in the order in which they ended.
    endings: OwnedFd,
    running: usize,
}

/// Kills and reaps on every way out.
struct Children(Vec<Child>);

impl Drop for Children {
    fn drop(&mut self) {
        // Both calls do nothing to a child that has been reaped.
        self.0.iter_mut().for_each(|child| drop(child.kill()));
        self.0.iter_mut().for_each(|child| drop(child.wait()));
    }
}

impl Supervisor {
    pub(super) fn start(commands: Vec<Command>) -> Result<Self> {
        let endings = epoll::create(CreateFlags::CLOEXEC).action("be watched").map_err(own)?;
        let mut children = Children(Vec::new());
        let mut pidfds = Vec::new();
        for (index, mut command) in commands.into_iter().enumerate() {
            let on_rank = |fault: Fault| fault.on(Rank::new(index));
            let child = command.spawn().map_err(|error| unstarted(command.get_program(), error));
            children.0.push(child.map_err(on_rank)?);
            let pidfd = watch(&endings, &children.0[index], index);
            pidfds.push(pidfd.action("be watched by the launcher").map_err(on_rank)?);
        }
        let running = pidfds.len();
        Ok(Self { children, signaller: Signaller { pidfds: Arc::new(pidfds) }, endings, running })
    }

    pub(super) fn ids(&self) -> Vec<u32> {
        self.children.0.iter().map(Child::id).collect()
    }

    pub(super) fn signaller(&self) -> Signaller {
        self.signaller.clone()
    }

    pub(super) fn run(mut self, keep_going: bool, tell: Tell) -> Result<Failures> {
        let mut failures = Vec::new();
        let mut deadline = Deadline::after(Duration::MAX);
        while let Some((rank, status)) = self.next_ending(deadline)? {
            if !status.success() {
                if failures.is_empty() && !keep_going {
                    deadline = Deadline::after(TIME_TO_REPORT);
                }
                tell(rank, status);
                failures.push((rank, status));
            }
        }
        self.signaller.send(libc::SIGTERM);
        let deadline = Deadline::after(TIME_TO_CLEAN_UP);
        while self.next_ending(deadline)?.is_some() {}
        Ok(failures)
    }

    /// Reaps the next rank to end. Gives `None` at the deadline, or when none is left.
    fn next_ending(&mut self, deadline: Deadline) -> Result<Option<(Rank, ExitStatus)>> {
        while self.running > 0 {
            let mut events = [MaybeUninit::uninit()];
            // Older kernels take the timeout as 32 bits of milliseconds.
            let timeout = Timespec::try_from(deadline.remaining().min(Duration::from_hours(1)));
            match epoll::wait(&self.endings, &mut events, timeout.ok().as_ref()) {
                Ok(([event], _)) => {
                    let rank = Rank::new(event.data.u64() as usize);
                    let status = self.children.0[rank.index()].wait().action("be reaped");
                    self.running -= 1;
                    return Ok(Some((rank, status.map_err(|fault| fault.on(rank))?)));
                }
                Ok(_) if deadline.has_passed() => break,
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(own(Fault::io("be watched by the launcher", errno))),
            }
        }
        Ok(None)
    }
}

/// The kernel says "No such file" of a file that is there, in two common cases.
fn unstarted(program: &OsStr, error: io::Error) -> Fault {
    let (action, path) = (format!("start {program:?}"), Path::new(program));
    if error.kind() != io::ErrorKind::NotFound || !path.is_file() {
        Fault::io(action, error)
    } else if path.components().count() == 1 {
        Fault::new(action, format!("it is not on the PATH; use ./{}", path.display()))
    } else {
        Fault::new(action, "its interpreter is missing; check its #! line, also for a CRLF ending")
    }
}

/// The child has not been reaped, so its id is still its own.
fn watch(endings: &OwnedFd, child: &Child, index: usize) -> rustix::io::Result<OwnedFd> {
    let pidfd = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let once = EventFlags::IN | EventFlags::ONESHOT;
    epoll::add(endings, &pidfd, EventData::new_u64(index as u64), once)?;
    Ok(pidfd)
}
