//! How a spoke finds the hub.

use std::time::Duration;

use symheap_core::{Deadline, Fault, Result};

use super::connection::{Broken, Connection};
use super::operation;
use super::wire::{HELLO_LIMIT, Hello, frame};
use crate::dial::dial;
use crate::rendezvous::{HUB, first_death};
use crate::venue::{Guide, Lead};
use crate::wait::{Backoff, until_ready};
use crate::{Identity, Liveness};

/// How long a lead that may be wrong can hold the others up, if its host drops our packets.
const TIME_TO_CONNECT: Duration = Duration::from_secs(3);

/// A hello that awaits its answer. It is never withdrawn: a slow hub would take that for a death.
struct Call {
    lead: Lead,
    hello: Hello,
    connection: Connection,
}

/// Calls wherever `guide` leads until the hub answers.
pub(super) fn find_hub(
    identity: &Identity,
    guide: &mut dyn Guide,
    deadline: Deadline,
    liveness: Option<&Liveness>,
) -> Result<Connection> {
    let found = "rank 0 has left no address there".to_owned();
    let mut search = Search { identity, guide, calls: Vec::new(), found };
    let own = |fault: Fault| fault.on(identity.rank);
    let backoff = Backoff::new();
    loop {
        for lead in search.guide.leads(deadline).map_err(own)? {
            search.call(lead, deadline)?;
        }
        let mut calls: Vec<_> = search.calls.iter().map(|c| c.connection.progress()).collect();
        until_ready(&mut calls, backoff.next(deadline)).map_err(own)?;
        let waiting = search.calls.len();
        if let Some(hub) = search.read_answers()? {
            return Ok(hub);
        } else if let Some(death) = first_death(liveness) {
            return Err(death);
        } else if deadline.has_passed() {
            let operation = format!("{} ({})", operation(search.guide), search.found);
            return Err(deadline.error(identity.rank, operation, vec![HUB]));
        } else if search.calls.len() < waiting {
            // Whatever turned us away at once would do so again.
            backoff.pause(deadline);
        }
    }
}

struct Search<'a> {
    identity: &'a Identity,
    guide: &'a mut dyn Guide,
    calls: Vec<Call>,
    /// What stood in the way last.
    found: String,
}

impl Search<'_> {
    fn call(&mut self, lead: Lead, deadline: Deadline) -> Result<()> {
        if self.calls.iter().any(|call| call.lead == lead) {
            return Ok(());
        }
        let hello =
            Hello::call(self.identity, &lead.job).map_err(|it| it.on(self.identity.rank))?;
        let is_certain = self.guide.is_certain();
        let brief = Deadline::after(deadline.remaining().min(TIME_TO_CONNECT));
        match dial(lead.address, if is_certain { deadline } else { brief }) {
            Ok(Some(socket)) => {
                let mut connection = Connection::new(socket);
                connection.send(frame(&hello));
                self.found =
                    format!("what listens at {} is stopped, or is not symheap", lead.address);
                self.calls.push(Call { lead, hello, connection });
            }
            Ok(None) if self.calls.is_empty() => {
                self.found = format!("nothing listens at {}", lead.address);
            }
            Ok(None) => {}
            Err(fault) => self.dead_end(fault)?,
        }
        Ok(())
    }

    fn read_answers(&mut self) -> Result<Option<Connection>> {
        for mut call in std::mem::take(&mut self.calls) {
            call.connection.flush();
            match call.connection.receive::<Hello>(HELLO_LIMIT) {
                Ok(None) => self.calls.push(call),
                Ok(Some(theirs)) if call.hello.is_answered_by(&theirs, &call.lead.job) => {
                    return call.hello.agree_with(&theirs).map(|()| Some(call.connection));
                }
                Ok(Some(_)) => {
                    let cause = "another job (SYMHEAP_JOB) is meeting there, unless the ranks name \
                                 theirs differently";
                    self.dead_end(wrong_port(self.guide, cause))?;
                }
                Err(Broken::Garbled) => self.dead_end(not_symheap(self.guide))?,
                // A port forwarder hangs up until rank 0 is behind it, as does the last hub.
                Err(Broken::Closed) => {}
            }
        }
        Ok(None)
    }

    fn dead_end(&mut self, fault: Fault) -> Result<()> {
        if self.guide.is_certain() {
            return Err(fault.on(self.identity.rank));
        }
        self.found = fault.cause;
        Ok(())
    }
}

pub(super) fn not_symheap(guide: &dyn Guide) -> Fault {
    wrong_port(guide, "what answers there is not symheap")
}

fn wrong_port(guide: &dyn Guide, cause: &str) -> Fault {
    let cause = format!("{cause}; choose another port (MASTER_PORT)");
    Fault::new(format!("join the job {guide}"), cause)
}
