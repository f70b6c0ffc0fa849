//! What a team's host and its kernels tell each other about failures.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use symheap_core::{DType, Deadline, Error, Fault, Result, Span};
use symheap_device::{Cause, Report};
use symheap_gpu::Stream;

use super::DeviceTeam;
use crate::group::Awaited;
use crate::header::{Header, Kind};

/// How often a rank whose kernel was stopped by a peer's looks for that peer's explanation.
const LOOK_EVERY: Duration = Duration::from_millis(1);

/// What waited, by `Report::waiter`. The first is a collective, which its header names.
const WAITERS: [&str; 1] = ["a collective"];

impl DeviceTeam {
    /// Fails if a kernel has given up, or the team has failed. It never waits.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.verdict() {
            None => Ok(()),
            Some(Ok(error) | Err(error)) => Err(error),
        }
    }

    /// Waits for the work on `stream`, and fails if a kernel of the team has given up.
    pub fn synchronize(&self, stream: Stream, timeout: Duration) -> Result<()> {
        self.gpu().synchronize(stream).map_err(|fault| self.fail(self.blame()(fault)))?;
        let deadline = Deadline::after(timeout);
        loop {
            match self.verdict() {
                None => return Ok(()),
                Some(Ok(error)) => return Err(error),
                Some(Err(guess)) if deadline.has_passed() => return Err(self.fail(guess)),
                Some(Err(_)) => std::thread::sleep(LOOK_EVERY),
            }
        }
    }

    /// Fails the team at the first call that may not have run.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        self.fail_at(error, self.status().finished_ticket.load(Relaxed) + 1)
    }

    /// Fails the team at the call that the host is making, and stops that call's kernels.
    #[cold]
    pub(super) fn fail_now(&self, error: Error) -> Error {
        let error = self.fail_at(error, self.group.completed() + 1);
        self.watch();
        error
    }

    /// Notes that peers may write `output` until the call with `ticket` has run.
    pub(super) fn lend(&self, ticket: u64, output: Span) {
        let mut lent = self.lent.lock().unwrap_or_else(PoisonError::into_inner);
        let finished = self.status().finished_ticket.load(Relaxed);
        while lent.pop_front_if(|(ticket, _)| *ticket <= finished).is_some() {}
        lent.push_back((ticket, output));
    }

    /// Tells the kernels what the host knows, and the members what the kernels have found.
    /// Returns whether all calls have run.
    pub(super) fn watch(&self) -> bool {
        let status = self.status();
        for (member, was_killed) in self.group.absentees() {
            status.is_gone[member].store(1, Release);
            if was_killed {
                status.killed.store(member as u64 + 1, Release);
            }
        }
        // A kernel that has crashed tells nobody.
        let has_run = self.gpu().has_happened(&self.last_call);
        let has_run = has_run.map_err(|fault| self.fail(self.blame()(fault)));
        self.verdict();
        if let Some(ticket) = self.group.first_failed_call() {
            status.stop_from.store(ticket, Release);
        }
        has_run.unwrap_or(true)
    }

    /// If a kernel has given up: the error with which the team now has failed, or a guess while the
    /// member that knows the cause has yet to tell it.
    #[inline]
    fn verdict(&self) -> Option<Result<Error, Error>> {
        let cause = Cause::from_word(self.status().cause.load(Acquire))?;
        let report: Report =
            bytemuck::cast(self.status().report.each_ref().map(|it| it.load(Relaxed)));
        let ticket = report.ticket.min(self.group.completed() + 1);
        Some(self.explain(cause, &report).map(|error| self.fail_at(error, ticket)))
    }

    #[cold]
    fn fail_at(&self, error: Error, ticket: u64) -> Error {
        let finished = self.status().finished_ticket.load(Relaxed);
        let mut lent = self.lent.lock().unwrap_or_else(PoisonError::into_inner);
        for (_, output) in lent.drain(..).filter(|(ticket, _)| *ticket > finished) {
            self.lanes().heap().quarantine(output);
        }
        self.lanes().heap().quarantine(Span { address: self.state(), bytes: self.areas.total });
        self.group.fail_at(error, ticket)
    }

    #[cold]
    fn explain(&self, cause: Cause, report: &Report) -> Result<Error, Error> {
        let (group, member) = (&self.group, report.member as usize);
        let (rank, peer) = (group.lanes().rank(), group.rank_of(member));
        if let Some(error) = group.failure() {
            return Ok(error.clone());
        }
        match cause {
            Cause::Stopped | Cause::PeerFailed | Cause::PeerGone => {
                // Looked for first and reported last: a rank that leaves has told why before.
                let departure = group.departure(Awaited::Member(member), 0);
                let cause = "a kernel there gave up; ask again for the cause, or see its output";
                let guess = || Fault::new("finish its call", cause).on(peer);
                group.known_failure(u64::MAX).or(departure).ok_or_else(guess)
            }
            Cause::TimedOut => Ok(self.timeout(report)),
            Cause::HeadersDiffer => {
                Ok(Header::mismatch([(rank, Header(report.ours)), (peer, Header(report.theirs))]))
            }
            Cause::CountsDiffer => {
                let ([sent, expected, ..], [theirs, awaited, _, signature]) =
                    (report.ours, report.theirs);
                let size = DType::ALL[usize::from((signature >> 8) as u8)].size() as u64;
                let (from, sends, to, expects) = match sent != awaited {
                    true => (rank, sent, peer, awaited),
                    false => (peer, theirs, rank, expected),
                };
                let sides = [
                    (from, format!("{} sent", sends / size)),
                    (to, format!("{} expected", expects / size)),
                ];
                Ok(Error::mismatch(Kind::UnevenAllToAll, "count", sides))
            }
            Cause::MessagesDiffer => Ok(Error::argument(rank, "a message", "it differs")),
            Cause::CallsOverlap => {
                let cause = "two of the team's calls ran at once; launch a graph that holds its \
                             calls on the stream of its other calls";
                Ok(Fault::new("run a collective", cause).on(rank))
            }
        }
    }

    fn timeout(&self, report: &Report) -> Error {
        let (group, ticks_per_second) = (&self.group, self.gpu().device().ticks_per_second);
        let is_late = |member: &usize| report.late[member / 64] >> (member % 64) & 1 != 0;
        let mut missing: Vec<_> =
            group.peers().filter(is_late).map(|it| group.rank_of(it)).collect();
        if missing.is_empty() && report.member as usize != group.me() {
            missing.push(group.rank_of(report.member as usize));
        }
        missing.sort();
        let kind = Header(report.ours).kind().filter(|_| report.waiter == 0);
        let millis = (report.timeout as f64 * 1e3 / ticks_per_second as f64).round();
        Error::Timeout {
            rank: group.lanes().rank(),
            operation: kind.map_or(WAITERS[report.waiter as usize], Kind::name).to_owned(),
            missing,
            timeout: Duration::from_millis(millis as u64),
        }
    }
}
