//! The side of every rank but 0: joins the hub, reports to it, and awaits its word.

use std::time::Duration;

use serde::de::DeserializeOwned;
use symheap_core::{Deadline, Error, Fault, Result};

use super::connection::{Broken, Connection};
use super::dial::dial;
use super::operation;
use super::wire::{HELLO_LIMIT, Hello, Report, frame, outcome_limit};
use crate::rendezvous::{GRACE, HUB, Outcome, Rendezvous, first_death, lingering};
use crate::wait::{Backoff, TICK, until_ready};
use crate::{Endpoint, Identity, Liveness};

/// How long the hub has to say who is missing before it counts as missing itself. On a crowded
/// host it can go a second without being run.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

pub(in crate::rendezvous) struct Spoke {
    identity: Identity,
    endpoint: Endpoint,
    hub: Option<Connection>,
}

/// Why a wait for the hub's next message ended without one.
enum NoMessage {
    Broken(Broken),
    Overdue,
    Failed(Error),
}

impl Rendezvous for Spoke {
    fn all_gather(
        &mut self,
        mine: Result<Vec<u8>>,
        deadline: Deadline,
        liveness: Option<&Liveness>,
    ) -> Outcome {
        // Only the hub's word overrides this rank's own error.
        let own_error = mine.as_ref().err().cloned();
        let joined = match self.hub.take() {
            Some(hub) => Ok(hub),
            None if mine.is_err() => self.join(lingering(deadline), liveness),
            None => self.join(deadline, liveness),
        };
        let outcome = joined.and_then(|mut hub| {
            hub.send(frame(&mine.map_or_else(Report::Failed, Report::Value)));
            let outcome = self.await_outcome(&mut hub, deadline, liveness);
            if let Err(error) = &outcome {
                // Or the hub would take this rank for dead.
                hub.send(frame(&Report::Failed(error.clone())));
            }
            self.hub = Some(hub);
            outcome
        });
        outcome.map_err(|error| own_error.unwrap_or(error))?
    }
}

impl Spoke {
    pub(in crate::rendezvous) fn new(identity: &Identity, endpoint: &Endpoint) -> Self {
        Self { identity: identity.clone(), endpoint: endpoint.clone(), hub: None }
    }

    /// Calls until the hub answers.
    fn join(&self, deadline: Deadline, liveness: Option<&Liveness>) -> Result<Connection> {
        let rank = self.identity.rank;
        let hello = Hello::new(&self.identity, &self.endpoint)?;
        let address = self.endpoint.resolve().map_err(|fault| fault.on(rank))?;
        let backoff = Backoff::new();
        let mut found = "nothing listens there";
        loop {
            if let Some(socket) = dial(address, deadline).map_err(|fault| fault.on(rank))? {
                let mut hub = Connection::new(socket);
                hub.send(frame(&hello));
                match self.receive::<Hello>(&mut hub, HELLO_LIMIT, deadline, liveness) {
                    Ok(theirs) if theirs.job != hello.job => {
                        return Err(self.wrong_port("another job (SYMHEAP_JOB) is meeting there"));
                    }
                    Ok(theirs) => return hello.agree_with(&theirs).map(|()| hub),
                    Err(NoMessage::Broken(Broken::Garbled)) => return Err(self.not_symheap()),
                    Err(NoMessage::Failed(error)) => return Err(error),
                    // A port forwarder hangs up until rank 0 is behind it, as does the last hub.
                    Err(NoMessage::Broken(Broken::Closed) | NoMessage::Overdue) => {
                        found = "what listens there is stopped, or is not symheap";
                    }
                }
            }
            if let Some(death) = first_death(liveness) {
                return Err(death);
            }
            if deadline.has_passed() {
                let operation = format!("{} ({found})", operation(&self.endpoint));
                return Err(deadline.error(rank, operation, vec![HUB]));
            }
            backoff.pause(deadline);
        }
    }

    /// The round's outcome, or the reason for which this rank stopped waiting for it.
    fn await_outcome(
        &self,
        hub: &mut Connection,
        deadline: Deadline,
        liveness: Option<&Liveness>,
    ) -> Result<Outcome> {
        let limit = outcome_limit(self.identity.size);
        let error = match self.receive(hub, limit, deadline, liveness) {
            Ok(outcome) => return Ok(outcome),
            Err(NoMessage::Broken(Broken::Garbled)) => return Err(self.not_symheap()),
            Err(NoMessage::Broken(Broken::Closed)) => return Err(Error::Died { rank: HUB }),
            Err(NoMessage::Failed(error)) => error,
            Err(NoMessage::Overdue) => {
                deadline.error(self.identity.rank, operation(&self.endpoint), vec![HUB])
            }
        };
        // The hub knows better: who is missing, or that a dead rank had finished or failed.
        let (report, patience) = match error {
            Error::Timeout { timeout, .. } => (Report::Overdue { timeout }, TIME_TO_ANSWER),
            _ => (Report::Failed(error.clone()), GRACE),
        };
        hub.send(frame(&report));
        self.receive(hub, limit, Deadline::after(patience), None).map_err(|_| error)
    }

    fn receive<T: DeserializeOwned>(
        &self,
        hub: &mut Connection,
        limit: usize,
        deadline: Deadline,
        liveness: Option<&Liveness>,
    ) -> Result<T, NoMessage> {
        loop {
            hub.flush();
            if let Some(message) = hub.receive(limit).map_err(NoMessage::Broken)? {
                return Ok(message);
            } else if let Some(death) = first_death(liveness) {
                return Err(NoMessage::Failed(death));
            } else if deadline.has_passed() {
                return Err(NoMessage::Overdue);
            }
            until_ready(&mut [hub.progress()], deadline.remaining().min(TICK))
                .map_err(|fault| NoMessage::Failed(fault.on(self.identity.rank)))?;
        }
    }

    fn not_symheap(&self) -> Error {
        self.wrong_port("what answers there is not symheap")
    }

    fn wrong_port(&self, cause: &str) -> Error {
        let cause = format!("{cause}; choose another port (MASTER_PORT)");
        Fault::new(format!("join the job at {}", self.endpoint), cause).on(self.identity.rank)
    }
}
