//! The threads that pass failures and deaths between a world's kernels and its hosts.
//!
//! A call into the driver can be held up until a running kernel ends, and that kernel may be waiting
//! to hear of a death. So the *messenger* never calls the driver, and shares no lock with a thread
//! that does. The *inspector* looks for crashes, and frees what dropped teams have left.

use std::ops::{Deref, DerefMut};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use symheap_core::{Context, Deadline, Fault, lock};

use super::far::Proxy;
use super::{DeviceSession, DeviceTeam, exit};

const MESSENGER_PERIOD: Duration = Duration::from_millis(10);
const INSPECTOR_PERIOD: Duration = Duration::from_millis(50);

const TIME_TO_STOP: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(1);

/// Watches teams until they are dropped and their kernels have ended. It outlives its [`Watched`].
pub struct Watchdog {
    ward: Arc<Ward>,
    /// It owns the messenger. `None` only during `drop`.
    inspector: Option<Patrol>,
    process: u32,
}

#[derive(Default)]
struct Ward {
    /// The messenger's: the teams that may have kernels.
    told: Mutex<Vec<Arc<DeviceTeam>>>,
    inspected: Mutex<Inspected>,
    proxy: Proxy,
}

#[derive(Default)]
struct Inspected {
    teams: Vec<Arc<DeviceTeam>>,
    /// Those that were dropped while their kernels ran, with all that the kernels use.
    orphans: Vec<DeviceSession>,
}

/// A session under watch. Dropping it waits for no peer.
pub struct Watched {
    /// `None` only during `drop`.
    session: Option<Box<DeviceSession>>,
    ward: Arc<Ward>,
}

/// A thread that makes a round now and then.
struct Patrol {
    /// Dropping it dismisses the thread.
    duty: Sender<()>,
    thread: JoinHandle<()>,
}

impl Patrol {
    /// `round` says whether there is work left, and goes on after the dismissal until there is none.
    /// Then `helper` is dismissed.
    fn start(
        (name, period): (&str, Duration),
        helper: Option<Self>,
        round: impl Fn() -> bool + Send + 'static,
    ) -> Result<Self, Fault> {
        let (duty, dismissal) = channel();
        let run = move || {
            while dismissal.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                round();
            }
            while round() {
                std::thread::sleep(period);
            }
            helper.into_iter().for_each(Self::join);
        };
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn(run);
        Ok(Self { duty, thread: thread.action("start a thread that watches its GPU")? })
    }

    fn join(self) {
        drop(self.duty);
        let _ = self.thread.join();
    }
}

impl Watchdog {
    /// Starts the threads.
    pub fn start() -> Result<Self, Fault> {
        exit::install_handler();
        let ward = Arc::new(Ward::default());
        let (told, inspected) = (ward.clone(), ward.clone());
        let messenger = Patrol::start(("symheap-tell", MESSENGER_PERIOD), None, move || {
            let teams = lock(&told.told);
            teams.iter().for_each(|team| team.exchange_news());
            !teams.is_empty()
        })?;
        let inspect = move || {
            exit::unless_exiting(|| inspected.inspect());
            inspected.has_orphans()
        };
        let inspector =
            Patrol::start(("symheap-inspect", INSPECTOR_PERIOD), Some(messenger), inspect)?;
        Ok(Self { ward, inspector: Some(inspector), process: std::process::id() })
    }

    pub(super) fn proxy(&self) -> &Proxy {
        &self.ward.proxy
    }

    /// Adds a team.
    pub fn watch(&self, session: DeviceSession) -> Watched {
        self.ward.proxy.add(&session.team);
        lock(&self.ward.told).push(session.team.clone());
        lock(&self.ward.inspected).teams.push(session.team.clone());
        Watched { session: Some(Box::new(session)), ward: self.ward.clone() }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // A forked child has no such threads, and may have inherited a lock while it was held.
        if std::process::id() != self.process {
            return std::mem::forget(self.inspector.take());
        }
        self.ward.inspect();
        if let Some(inspector) = self.inspector.take().filter(|_| !self.ward.has_orphans()) {
            inspector.join();
        }
    }
}

impl Ward {
    fn inspect(&self) {
        let mut inspected = lock(&self.inspected);
        inspected.teams.iter().for_each(|team| team.look_for_crash());
        let ended: Vec<_> = inspected.orphans.extract_if(.., |it| it.team.has_run()).collect();
        drop(inspected);
        ended.iter().for_each(|session| self.stop_telling(&session.team));
    }

    fn has_orphans(&self) -> bool {
        !lock(&self.inspected).orphans.is_empty()
    }

    fn stop_telling(&self, team: &Arc<DeviceTeam>) {
        self.proxy.remove(team);
        lock(&self.told).retain(|other| !Arc::ptr_eq(other, team));
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let Some(session) = self.session.take() else { return };
        let team = &session.team;
        if team.lanes().heap().check_not_forked().is_err() {
            return std::mem::forget(session);
        }
        // A kernel's last signals may be in a queue that this process takes with it.
        let _ = team.nic().map(|nic| nic.quiet(team, None));
        lock(&self.ward.inspected).teams.retain(|other| !Arc::ptr_eq(other, team));
        // The kernels of a failed team end without any peer's help, and the process may exit next.
        let deadline = Deadline::after(TIME_TO_STOP);
        while !team.has_run() {
            if team.group.failure().is_none() || deadline.has_passed() {
                return lock(&self.ward.inspected).orphans.push(*session);
            }
            std::thread::sleep(LOOK_EVERY);
        }
        self.ward.stop_telling(team);
    }
}

impl Deref for Watched {
    type Target = DeviceSession;

    fn deref(&self) -> &DeviceSession {
        self.session.as_ref().expect("only `drop` takes it")
    }
}

impl DerefMut for Watched {
    fn deref_mut(&mut self) -> &mut DeviceSession {
        self.session.as_mut().expect("only `drop` takes it")
    }
}
