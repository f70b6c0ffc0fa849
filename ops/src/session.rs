//! A team's collective calls on one rank, which run one at a time.

use std::sync::Arc;

use symheap_core::{DType, Error, Op, Result};
use symheap_simd::Isa;

use crate::device::Watched;
use crate::executor::prepared::{Likeness, MOST_STRAIGHT_RANKS, Operands, Prepared, Recent, Way};
use crate::executor::race::Races;
use crate::executor::{Buffers, Call, Counts, Progress, Run, eager, pair, post};
use crate::fused::Workspace;
use crate::group::Group;
use crate::header::{Kind, Signature};
use crate::mailbox::Mailbox;
use crate::norm::Norm;
use crate::partition::Partition;
use crate::plan::{Algorithm, Pattern, Plan, PlanCache, Task};
use crate::select;
use crate::trace::Tracer;
use crate::tuning::Choices;

/// How a rank runs its calls.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The instructions for reductions and matmuls.
    pub isa: Isa,
    /// The threads for matmuls.
    pub threads: usize,
    /// Where counters start: zero, except in tests of their limits. The same on all ranks.
    pub first_count: u64,
    /// Spoils plans, so that tests can see a check fail.
    pub rewrite_plan: Option<fn(&mut Plan)>,
}

/// Runs a team's collectives and fused ops. Any error fails the team.
pub struct Session {
    pub(crate) mailbox: Mailbox,
    pub(crate) workspace: Workspace,
    pub(crate) isa: Isa,
    pub(crate) buffers: Buffers,
    plans: PlanCache,
    pub(crate) recent: Recent,
    races: Races,
    /// Whether straight code may stand in for plans. It is the same on all members.
    runs_straight: bool,
    pub(crate) device: Option<Watched>,
    /// An uneven all-to-all's `Offer`s to each member, then those from each.
    offers: Vec<Offer>,
    remote_starts: Vec<usize>,
    pub(crate) last_algorithm: Option<Algorithm>,
    pub(crate) choices: Choices,
    /// Those of the last unfused pair that had any, so that a repeated call allocates nothing.
    pub(crate) uneven_blocks: Option<Partition>,
}

/// What one rank of an uneven all-to-all tells another before any data moves.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Offer {
    start: usize,
    sends: usize,
    expects: usize,
    longest: usize,
}

impl Session {
    /// The calls of `group`, which must have no other session.
    pub fn new(group: Arc<Group>, options: Options) -> Self {
        Self {
            recent: Recent::default(),
            races: Races::default(),
            runs_straight: group.layout().all_mapped
                && group.size() <= MOST_STRAIGHT_RANKS
                && options.rewrite_plan.is_none(),
            plans: PlanCache::new(
                group.me() as u32,
                group.layout().spread.clone(),
                options.rewrite_plan,
            ),
            mailbox: Mailbox::new(group, options.first_count),
            workspace: Workspace::new(options.isa, options.threads),
            isa: options.isa,
            buffers: Buffers::default(),
            device: None,
            offers: Vec::new(),
            remote_starts: Vec::new(),
            last_algorithm: None,
            choices: Choices::default(),
            uneven_blocks: None,
        }
    }

    /// Has `tracer` record the team's operations from now on.
    pub fn trace(&mut self, tracer: Tracer) {
        self.recent = Recent::default();
        self.workspace.trace(tracer.clone());
        self.mailbox.group.tracer.get_or_init(|| tracer);
    }

    /// The number of the last call, which is the same on all members.
    pub fn sequence(&self) -> u64 {
        self.mailbox.group.completed()
    }

    /// The algorithm of the last call.
    pub fn last_algorithm(&self) -> Option<Algorithm> {
        self.last_algorithm
    }

    /// The named algorithm, or else the selector's choice.
    #[inline]
    pub(crate) fn choose(
        &mut self,
        kind: Kind,
        named: Option<Algorithm>,
        bytes: usize,
        in_place: bool,
    ) -> Algorithm {
        let layout = self.mailbox.group.layout();
        *self.last_algorithm.insert(named.unwrap_or_else(|| select(kind, layout, bytes, in_place)))
    }

    /// Makes `call`, unless the team has failed, and fails the team if the call does.
    #[inline]
    pub(crate) fn guarded(&mut self, call: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.mailbox.group.check()?;
        call(self).and_then(|()| self.mailbox.check_posts()).map_err(|error| self.give_up(error))
    }

    #[cold]
    fn give_up(&mut self, error: Error) -> Error {
        let error = self.mailbox.group.fail(error);
        self.mailbox.abandon();
        self.workspace.quarantine();
        error
    }

    /// Runs a collective to its end.
    ///
    /// # Safety
    /// The call's buffers are valid and aligned for its counts, which suit its kind and the team.
    /// They are apart, or lie as in the collective's in-place form. If the output is lent and the
    /// call fails, peers may write to it at any later time.
    pub unsafe fn run(&mut self, call: &Call<'_>) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.run_and_keep(call, None) }
    }

    /// As `run`, so that calls of the same likeness can [repeat](Self::repeat) it.
    ///
    /// # Safety
    /// As for `run`.
    pub unsafe fn run_and_keep(
        &mut self,
        call: &Call<'_>,
        likeness: Option<Likeness>,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.guarded(|session| unsafe {
            if let Counts::Pairwise { send, receive } = call.counts {
                let longest = session.trade_offers(call, send, receive)?;
                return session.execute(call, longest, longest, 0, None);
            }
            let (longest, count, digest) = call.counts.as_announced();
            if digest != 0 {
                return session.execute(call, longest, count, digest, None);
            }
            let signed = session.sign(call, count, count, 0);
            let prepared = session.prepare(call, signed);
            likeness.into_iter().for_each(|likeness| session.recent.keep(likeness, prepared));
            session.run_prepared(&prepared, &call.operands())
        })
    }

    /// Runs a call like one that was kept, if there is one and the team is well.
    ///
    /// # Safety
    /// As for `run`.
    #[inline(always)]
    pub unsafe fn repeat(
        &mut self,
        likeness: &Likeness,
        operands: &Operands,
    ) -> Option<Result<()>> {
        let prepared = self.recent.find(likeness).filter(|_| self.mailbox.group.is_well())?;
        self.last_algorithm = Some(prepared.signature.algorithm);
        // SAFETY: passed on to the caller.
        let outcome = unsafe {
            match prepared.way {
                Way::Eager => eager::run(prepared, operands, &mut self.mailbox),
                Way::Post => post::run(prepared, operands, &mut self.mailbox),
                _ => self.run_prepared(&{ *prepared }, operands),
            }
        };
        Some(outcome.and_then(|()| self.mailbox.check_posts()).map_err(|error| self.give_up(error)))
    }

    pub(crate) fn prepare(&self, call: &Call<'_>, signed: (Task, Signature)) -> Prepared {
        let group = &self.mailbox.group;
        let straight = self.runs_straight.then_some(group.areas.inbox_bytes);
        let prepared = Prepared::new(call, signed, (group.me() as u32, self.isa), straight);
        let needs_spans = prepared.way == Way::Eager && group.is_traced();
        Prepared { way: if needs_spans { Way::Plan } else { prepared.way }, ..prepared }
    }

    #[inline(never)]
    pub(crate) unsafe fn run_prepared(
        &mut self,
        prepared: &Prepared,
        operands: &Operands,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            match prepared.way {
                Way::Eager => eager::run(prepared, operands, &mut self.mailbox),
                Way::Pair => pair::run(prepared, operands, &mut self.mailbox, &mut self.races),
                Way::Post => post::run(prepared, operands, &mut self.mailbox),
                Way::Plan => {
                    let Prepared { task, ref signature, has_input, has_output, count, .. } =
                        *prepared;
                    let call = Call {
                        kind: signature.kind,
                        dtype: signature.dtype,
                        op: Op::ALL[usize::from(signature.mode)],
                        root: task.root as usize,
                        counts: Counts::Even(count),
                        input: if has_input { operands.input } else { 0 },
                        output: if has_output { operands.output } else { 0 },
                        lends_output: operands.lends_output && has_output,
                        algorithm: Some(signature.algorithm),
                        timeout: operands.timeout,
                    };
                    self.interpret((&call, None), (task, signature), count)
                }
            }
        }
    }

    /// Runs a call by its plan. `count` and `digest` are what the header says of the lengths.
    pub(crate) unsafe fn execute(
        &mut self,
        call: &Call<'_>,
        longest: usize,
        count: usize,
        digest: u64,
        norm: Option<&Norm>,
    ) -> Result<()> {
        let (task, signature) = self.sign(call, longest, count, digest);
        // SAFETY: passed on to the caller.
        unsafe { self.interpret((call, norm), (task, &signature), longest) }
    }

    /// Chooses the call's algorithm.
    pub(crate) fn sign(
        &mut self,
        call: &Call<'_>,
        longest: usize,
        count: usize,
        digest: u64,
    ) -> (Task, Signature) {
        let Call { kind, dtype, .. } = *call;
        // Only for an all-reduce does it change which algorithm is best.
        let in_place = kind.pattern() == Pattern::AllReduce && call.is_in_place();
        let (bytes, size) = (longest * dtype.size(), self.mailbox.group.size());
        let tuned = || self.choices.collective(kind, dtype, (bytes, size), in_place);
        let named = call.algorithm.or_else(tuned);
        let algorithm = self.choose(kind, named, bytes, in_place);
        let (mode, root, count) = (call.op as u8, call.root as u32, count as u64);
        let task = Task { pattern: kind.pattern(), size: self.mailbox.group.size() as u32, root };
        (task, Signature { kind, dtype, mode, algorithm, in_place, root, count, digest })
    }

    pub(crate) unsafe fn interpret(
        &mut self,
        (call, norm): (&Call<'_>, Option<&Norm>),
        (task, signature): (Task, &Signature),
        longest: usize,
    ) -> Result<()> {
        let Self { mailbox, plans, buffers, .. } = self;
        let Signature { kind, algorithm, .. } = *signature;
        let Some(plan) = plans.get(algorithm, task) else {
            let reason = format!("it has no {algorithm} algorithm");
            return Err(Error::argument(mailbox.group.lanes().rank(), kind, reason));
        };
        let is_pairwise = matches!(call.counts, Counts::Pairwise { .. });
        let remote_starts = if is_pairwise { &self.remote_starts[..] } else { &[] };
        // SAFETY: the caller keeps the buffers valid, and `guarded` abandons on failure.
        let mut run = unsafe {
            Run::new((call, norm), (task, plan), (longest, remote_starts), mailbox, self.isa)
        };
        mailbox.begin(signature, run.announcement(), call.timeout);
        let mut drive = || loop {
            // SAFETY: as above.
            match unsafe { run.poll(mailbox, buffers) }? {
                Progress::Done => return Ok(()),
                Progress::AwaitsLink => mailbox.drain()?,
                Progress::AwaitsSignal(member) => {
                    mailbox.wait(member)?;
                    run.signal_received();
                }
            }
        };
        let result = drive();
        match (&result, run.lent_output()) {
            (Ok(()), _) => mailbox.end(),
            (Err(_), Some(output)) if task.has_output(mailbox.group.me() as u32) => {
                mailbox.group.lanes().heap().quarantine(output);
            }
            (Err(_), _) => {}
        }
        result
    }

    /// Checks each pair's counts, notes where our blocks start, and returns the longest of all.
    fn trade_offers(
        &mut self,
        call: &Call<'_>,
        send: &Partition,
        receive: &Partition,
    ) -> Result<usize> {
        let size = self.mailbox.group.size();
        let mut offers = std::mem::take(&mut self.offers);
        offers.clear();
        offers.extend((0..2 * size).map(|index| Offer {
            start: send.range(index % size).start,
            sends: send.range(index % size).len(),
            expects: receive.range(index % size).len(),
            longest: send.longest(),
        }));
        let (ours, theirs) = offers.split_at_mut(size);
        let trade = Call {
            dtype: DType::U8,
            counts: Counts::Even(size_of::<Offer>()),
            input: ours.as_ptr() as usize,
            output: theirs.as_mut_ptr() as usize,
            lends_output: false,
            algorithm: Some(select(
                call.kind,
                self.mailbox.group.layout(),
                size_of::<Offer>(),
                false,
            )),
            ..*call
        };
        // SAFETY: each half holds an offer for every member.
        let traded = unsafe { self.execute(&trade, size_of::<Offer>(), 0, 0, None) };
        self.offers = offers;
        traded?;

        let (group, (ours, theirs)) = (&self.mailbox.group, self.offers.split_at(size));
        for (member, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
            let (rank, peer) = (group.lanes().rank(), group.rank_of(member));
            let directions = [
                (rank, ours.sends, peer, theirs.expects),
                (peer, theirs.sends, rank, ours.expects),
            ];
            if let Some((from, sends, to, expects)) = directions.into_iter().find(|d| d.1 != d.3) {
                let sides = [(from, format!("{sends} sent")), (to, format!("{expects} expected"))];
                return Err(Error::mismatch(call.kind, "count", sides));
            }
        }
        self.remote_starts.clear();
        self.remote_starts.extend(theirs.iter().map(|offer| offer.start));
        Ok(theirs.iter().map(|offer| offer.longest).max().unwrap_or(0))
    }
}
