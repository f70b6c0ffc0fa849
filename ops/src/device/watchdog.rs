//! The thread that passes failures and deaths between a world's kernels and its hosts.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use symheap_core::{Context, Deadline, Fault};

use super::{DeviceSession, DeviceTeam};

const PERIOD: Duration = Duration::from_millis(10);

const TIME_TO_STOP: Duration = Duration::from_secs(3);

/// Watches teams until they are dropped and their kernels have ended.
pub struct Watchdog {
    ward: Arc<Ward>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

#[derive(Default)]
struct Ward {
    state: Mutex<State>,
    closed: Condvar,
}

#[derive(Default)]
struct State {
    teams: Vec<Arc<DeviceTeam>>,
    /// Those that were dropped while their kernels ran, with all that the kernels use.
    orphans: Vec<DeviceSession>,
    is_closed: bool,
}

/// A session under watch. Dropping it waits for no peer.
pub struct Watched {
    /// `None` only during `drop`.
    session: Option<DeviceSession>,
    ward: Arc<Ward>,
}

impl Watchdog {
    /// Starts the thread.
    pub fn start() -> Result<Self, Fault> {
        let ward = Arc::new(Ward::default());
        let (builder, guarded) = (std::thread::Builder::new(), ward.clone());
        let thread = builder.name("symheap-watch".into()).spawn(move || guarded.run());
        let thread = Some(thread.action("start the thread that watches its GPU")?);
        Ok(Self { ward, thread, process: std::process::id() })
    }

    /// Adds a team.
    pub fn watch(&self, session: DeviceSession) -> Watched {
        self.ward.state().teams.push(session.team.clone());
        Watched { session: Some(session), ward: self.ward.clone() }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // A forked child has no such thread, and may have inherited the lock while it was held.
        if std::process::id() != self.process {
            return std::mem::forget(self.thread.take());
        }
        let mut state = self.ward.state();
        state.is_closed = true;
        state.watch();
        let ends_now = state.is_empty();
        drop(state);
        self.ward.closed.notify_one();
        self.thread.take().filter(|_| ends_now).map(JoinHandle::join);
    }
}

impl State {
    fn watch(&mut self) {
        self.teams.iter().for_each(|team| _ = team.watch());
        self.orphans.retain(|session| !session.team.watch());
    }

    fn is_empty(&self) -> bool {
        self.teams.is_empty() && self.orphans.is_empty()
    }
}

impl Ward {
    fn run(&self) {
        let mut state = self.state();
        while !(state.is_closed && state.is_empty()) {
            state =
                self.closed.wait_timeout(state, PERIOD).unwrap_or_else(PoisonError::into_inner).0;
            state.watch();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let Some(session) = self.session.take() else { return };
        if session.team.lanes().heap().check_not_forked().is_err() {
            return std::mem::forget(session);
        }
        // The kernels of a failed team end without any peer's help, and the process may exit next.
        let deadline = Deadline::after(TIME_TO_STOP);
        while session.team.group.failure().is_some()
            && !session.team.watch()
            && !deadline.has_passed()
        {
            std::thread::sleep(PERIOD / 10);
        }
        let mut state = self.ward.state();
        state.teams.retain(|team| !Arc::ptr_eq(team, &session.team));
        if !session.team.watch() {
            state.orphans.push(session);
        }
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
