//! Everything that this rank has to do with one peer, which may be itself.

use std::time::Duration;

use symheap_core::{Deadline, Fault, Link, Rank, Request, Ticket};

use crate::desk::Stage;
use crate::engine::Engine;
use crate::pipe::{Backlog, Pipe};

/// The acknowledgement of what a peer received before it went may come after the news of that.
const ACKNOWLEDGEMENT_LAG: Duration = Duration::from_millis(200);

/// Longer than TCP takes to notice a silent host.
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(8);

/// What remains of a peer that can be reached no more.
struct Down {
    fault: Fault,
    completed: u64,
    released: u64,
    /// A pair also fails when its peer dies. So nobody is told until TCP has shown whether it did.
    inquiry: Option<(Ticket, Deadline)>,
}

pub struct Peer {
    rank: Rank,
    pipe: Option<Pipe>,
    backlog: Backlog,
    stage: Stage,
    /// Whether both ends are connected.
    is_open: bool,
    /// That of the registered memory, when the pipe last forgot the peer's regions.
    era: u64,
    /// Whether the engine has it among the busy ones.
    pub is_listed: bool,
    /// Runs from when TCP was first seen to have lost the peer.
    grace: Option<Deadline>,
    down: Option<Down>,
}

impl Peer {
    pub fn new(rank: Rank) -> Self {
        let (pipe, backlog, is_open, era, is_listed, grace, down) = Default::default();
        Self { rank, pipe, backlog, stage: Stage::Unopened, is_open, era, is_listed, grace, down }
    }

    /// A request to a peer that is down fails only for whoever asks about it.
    ///
    /// # Safety
    /// As for `Link::post`.
    #[inline]
    pub unsafe fn post(&mut self, request: Request, engine: &Engine) -> Ticket {
        if self.down.is_some() {
            return Ticket(u64::MAX);
        }
        let era = engine.memory.era();
        if std::mem::replace(&mut self.era, era) != era {
            self.pipe.iter_mut().for_each(Pipe::forget_regions);
        }
        let ticket = self.backlog.push(request, &engine.memory);
        self.issue(engine);
        if self.has_backlog() {
            self.advance(engine);
        }
        Ticket(ticket)
    }

    /// Does what can be done now, and says whether a request has completed.
    #[inline]
    pub fn advance(&mut self, engine: &Engine) -> bool {
        if !self.is_open
            && self.down.is_none()
            && let Err(fault) = self.shake_hands(engine)
        {
            engine.note(&fault);
            self.cut(fault, engine);
        }
        let Some(pipe) = &mut self.pipe else { return false };
        // SAFETY: see `post`; going down drops the pipe and the backlog.
        let reaped = unsafe { pipe.reap(&mut self.backlog) };
        let has_moved = reaped != Ok(false);
        reaped.map(drop).unwrap_or_else(|cause| self.fail(&cause, engine));
        self.issue(engine);
        has_moved
    }

    #[inline]
    fn issue(&mut self, engine: &Engine) {
        if let Some(pipe) = self.pipe.as_mut().filter(|_| self.is_open)
            // SAFETY: as in `advance`.
            && let Err(cause) = unsafe { pipe.issue(&mut self.backlog) }
        {
            self.fail(&cause, engine);
        }
    }

    #[cold]
    fn shake_hands(&mut self, engine: &Engine) -> Result<(), Fault> {
        let (desk, is_own) = (&engine.desk, self.rank == engine.rank);
        let theirs = if is_own { Stage::Connected } else { desk.stage_of(self.rank) };
        let pipe = match &mut self.pipe {
            Some(pipe) => pipe,
            None if theirs == Stage::Unopened && self.backlog.steps.is_empty() => return Ok(()),
            None => self.pipe.insert(Pipe::new(&engine.nic, &engine.channel)?),
        };
        let own = (pipe.half(), engine.memory.directory);
        if self.stage == Stage::Unopened && !is_own {
            self.stage = Stage::Offered;
            desk.offer(self.rank, own.0, own.1)?;
        }
        if self.stage < Stage::Connected && theirs >= Stage::Offered {
            let (half, directory) = if is_own { own } else { desk.offer_of(self.rank) };
            pipe.connect(engine.endpoint(self.rank)?, half, directory)?;
            self.stage = Stage::Connected;
            if !is_own {
                desk.announce(self.rank, Stage::Connected)?;
            }
        }
        self.is_open = theirs == Stage::Connected;
        Ok(())
    }

    /// Takes in what TCP knows of the peer.
    pub fn look_out(&mut self, engine: &Engine) {
        let control = &engine.desk.control;
        if self.rank == engine.rank || self.verdict().is_some() {
            return;
        }
        match (control.reaches(self.rank), self.down.as_mut()) {
            (Err(fault), Some(down)) => {
                down.inquiry = None;
                if control.endings().into_iter().flatten().any(|(rank, _)| rank == self.rank) {
                    down.fault = fault;
                }
            }
            (Err(fault), None) => {
                self.advance(engine);
                let grace = self.grace.get_or_insert(Deadline::after(ACKNOWLEDGEMENT_LAG));
                if grace.has_passed() || self.pipe.as_ref().is_none_or(Pipe::is_idle) {
                    self.go_down(fault);
                }
            }
            (Ok(_), Some(down)) => {
                let is_over = |&mut (ticket, deadline): &mut (_, Deadline)| {
                    control.is_complete(self.rank, ticket) == Ok(true) || deadline.has_passed()
                };
                if down.inquiry.take_if(is_over).is_some() {
                    control.cut(self.rank);
                }
            }
            (Ok(_), None) => {}
        }
    }

    #[cold]
    fn fail(&mut self, cause: &str, engine: &Engine) {
        let action = format!("reach rank {} by RDMA on {}", self.rank, engine.nic.port.name());
        let remedy = "check the fabric and the SYMHEAP_RDMA_* settings, or set SYMHEAP_LINK=tcp";
        let asked = (self.rank != engine.rank).then(|| engine.desk.announce(self.rank, self.stage));
        let fault = Fault::new(action, format!("{cause}; {remedy}"));
        engine.note(&fault);
        self.go_down(fault).inquiry =
            asked.and_then(Result::ok).map(|ticket| (ticket, Deadline::after(TIME_TO_EXPLAIN)));
    }

    /// Gives up on the peer, and tells it so.
    pub fn cut(&mut self, fault: Fault, engine: &Engine) {
        if self.rank != engine.rank {
            engine.desk.control.cut(self.rank);
        }
        self.go_down(fault);
    }

    /// Destroys the pair and lets go of all memory. The first fault is kept.
    fn go_down(&mut self, fault: Fault) -> &mut Down {
        let (completed, released) = (self.completed(), self.released());
        self.pipe = None;
        self.backlog = Backlog::default();
        let down = self.down.get_or_insert(Down { fault, completed, released, inquiry: None });
        down.inquiry = None;
        down
    }

    /// Why the peer is down, once that is known.
    #[inline]
    pub fn verdict(&self) -> Option<&Fault> {
        self.down.as_ref().filter(|down| down.inquiry.is_none()).map(|down| &down.fault)
    }

    /// The last ticket that has taken effect.
    #[inline]
    pub fn completed(&self) -> u64 {
        let first = self.pipe.as_ref().and_then(Pipe::first_unfinished);
        self.down.as_ref().map_or_else(|| self.last_before(first), |down| down.completed)
    }

    /// The last ticket up to which none needs local memory.
    #[inline]
    pub fn released(&self) -> u64 {
        let first = self.pipe.as_ref().and_then(Pipe::first_unreleased);
        self.down.as_ref().map_or_else(|| self.last_before(first), |down| down.released)
    }

    #[inline]
    fn last_before(&self, first_in_flight: Option<u64>) -> u64 {
        first_in_flight.map_or_else(|| self.backlog.taken(), |ticket| ticket - 1)
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.backlog.steps.is_empty()
    }

    /// Whether it needs looking after.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.has_backlog()
            || self.pipe.as_ref().is_some_and(|pipe| !pipe.is_idle())
            || self.down.as_ref().is_some_and(|down| down.inquiry.is_some())
    }

    /// As `advance`, and has the next completion raise an event.
    pub fn advance_armed(&mut self, engine: &Engine) -> bool {
        self.pipe.iter().filter(|pipe| !pipe.is_idle()).for_each(Pipe::arm);
        self.advance(engine)
    }
}
