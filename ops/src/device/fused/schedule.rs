//! What the copy-engine algorithm does, and in which order.
//!
//! A copy cannot be called off when a kernel before it has failed. So each rank copies only from
//! its peers' workspaces into its own, and the last meeting confirms what it read there. What
//! goes to far members is copied by kernels, which do nothing once the team has failed.

use std::ops::Range;

use symheap_core::{DType, Result};
use symheap_gpu::{Gemm, Rows, Strided};

use super::parameters::{LinkJob, Matrix, Product, RowCopy};
use super::problem::Step;
use super::queued::Queued;

/// One thing to queue. All but transfers and errands go on the caller's stream.
pub enum Action {
    Multiply(Gemm),
    /// By a kernel.
    Copy(RowCopy),
    /// Sums the members' partials, which follow each other from here, into the output.
    Sum(Matrix),
    /// The call's first meeting.
    Open,
    Meet,
    /// By a copy engine: from, to, the bytes of a run, and the runs.
    Transfer([Rows; 2], usize, usize),
    /// By a kernel, on a stream for the link.
    Errand(Errand),
    /// Later transfers and errands follow what is on the caller's stream.
    Fork,
    /// The caller's stream waits for the transfers so far.
    Join,
    /// The same for the errands.
    JoinErrands,
}

pub enum Errand {
    /// Sends our shard to the far members, or collects rounds of their strips, or both.
    Carry(LinkJob),
    /// Sends a far member its partials of some batches.
    Send(usize, Range<usize>),
}

pub type Perform<'a> = &'a mut dyn FnMut(Action) -> Result<()>;

impl Queued<'_> {
    pub fn schedule(&self, perform: Perform<'_>) -> Result<()> {
        if self.gathers() { self.schedule_gather(perform) } else { self.schedule_scatter(perform) }
    }

    /// Every workspace holds the whole of A, in which each rank first puts its own part.
    fn schedule_gather(&self, perform: Perform<'_>) -> Result<()> {
        let (Self { problem, input, depth, products, .. }, me) = (*self, self.me());
        let has_peers = problem.size > 1;
        let a = if has_peers { self.buffer(me) } else { input };
        // BLAS then adds to the bias in f32, and rounds once.
        for product in products.iter().filter(|product| product.bias != 0) {
            let bias = Matrix { address: product.bias, pitch: 0 };
            perform(Action::Copy(whole(bias, product.output, problem.rows, product.cols as _)))?;
        }
        if has_peers {
            [Action::Copy(self.own_shard_into(a)), Action::Open, Action::Fork]
                .into_iter()
                .try_for_each(&mut *perform)?;
        }
        let mut link = self.job().link;
        for (index, step) in problem.steps().enumerate() {
            let members = &self.workspace.order.members[step.turns.clone()];
            if self.has_far() {
                self.carry(&mut link, (&step, index == 0), perform)?;
            }
            for &member in members.iter().filter(|&&it| it != me && !self.team.is_far(it)) {
                perform(self.fetch_shard(member, &step))?;
            }
            perform(Action::Join)?;
            if members.iter().any(|&member| self.team.is_far(member)) {
                perform(Action::JoinErrands)?;
            }
            for rows in problem.rows_of(&step, members[0]) {
                for product in products {
                    let c = (product.output.from(rows.start, 0), problem.dtype);
                    let gemm = self.gemm(a, rows.clone(), product, c);
                    perform(Action::Multiply(Gemm { accumulate: product.bias != 0, ..gemm }))?;
                }
            }
        }
        if let Some(gathered) = self.gathered {
            perform(Action::Copy(whole(a, gathered, problem.rows, depth)))?;
        }
        if has_peers { perform(Action::Meet) } else { Ok(()) }
    }

    /// Has the far members' strips brought that are left of those up to the step's last batch or
    /// row. `link` says which have been.
    fn carry(
        &self,
        link: &mut LinkJob,
        (step, is_first): (&Step, bool),
        perform: Perform<'_>,
    ) -> Result<()> {
        let problem = self.problem;
        let longest = (0..problem.size).map(|member| problem.shard(member).len()).max();
        let unit = longest.filter(|_| problem.is_by_rows()).unwrap_or(1);
        link.sends = if is_first { link.strips(problem.owned(self.me()).0) } else { 0 };
        (link.first_round, link.end_round) = (link.end_round, link.strips(step.span.end * unit));
        match link.first_round < link.end_round {
            true => perform(Action::Errand(Errand::Carry(*link))),
            false => Ok(()),
        }
    }

    /// A workspace holds all of its rank's partials, and then each member's for its rank.
    fn schedule_scatter(&self, perform: Perform<'_>) -> Result<()> {
        let (Self { problem, input, products, .. }, me) = (*self, self.me());
        let (partials, own, total) = (self.buffer(me), problem.shard(me), problem.sharding.total);
        let slot = |member: usize| partials.from(problem.rows + member * problem.owned(me).0, 0);
        let multiply =
            |rows, c| Action::Multiply(self.gemm(input, rows, &products[0], (c, DType::F32)));
        let after_me = |turn| (me + turn) % problem.size;
        for (index, step) in problem.steps().filter(|step| !step.is_own()).enumerate() {
            for rows in problem.rows_of(&step, after_me(step.turns.start)) {
                perform(multiply(rows.clone(), partials.from(rows.start, 0)))?;
            }
            // Only near members wait for a meeting to read their partials.
            match index {
                0 => perform(Action::Open)?,
                _ if self.team.spread.has_links() && !self.team.spread.has_levels() => {}
                _ => perform(Action::Meet)?,
            }
            perform(Action::Fork)?;
            for owner in step.turns.clone().map(after_me).filter(|&it| self.team.is_far(it)) {
                perform(Action::Errand(Errand::Send(owner, step.span.clone())))?;
            }
            let senders = step.turns.clone().map(|turn| after_me(problem.size - turn));
            for member in senders.filter(|&member| !self.team.is_far(member)) {
                let from = self.buffer(member).from(step.span.start * total + own.start, 0);
                let to = slot(member).from(step.span.start * own.len(), 0);
                let sides = [every(total, from), every(own.len(), to)];
                perform(Action::Transfer(sides, own.len() * partials.pitch, step.span.len()))?;
            }
        }
        // This rank's own rows need not travel, and hide the last transfer.
        for step in problem.steps().filter(Step::is_own) {
            for (batch, rows) in problem.rows_of(&step, me).enumerate() {
                perform(multiply(rows, slot(me).from(batch * own.len(), 0)))?;
            }
        }
        [Action::Join, Action::JoinErrands, Action::Sum(slot(0)), Action::Meet]
            .into_iter()
            .try_for_each(perform)
    }

    fn own_shard_into(&self, a: Matrix) -> RowCopy {
        let (problem, own) = (self.problem, self.problem.shard(self.me()));
        let (rows, cols) = problem.owned(self.me());
        if !problem.is_by_rows() {
            return whole(self.input, a.from(0, own.start * problem.dtype.size()), rows, cols);
        }
        let gap = if problem.sharding.batches > 1 { problem.sharding.total - own.len() } else { 0 };
        let dense = whole(self.input, a.from(own.start, 0), rows, cols);
        RowCopy { run: own.len() as u32, gap: gap as u32, ..dense }
    }

    fn fetch_shard(&self, member: usize, step: &Step) -> Action {
        let (problem, first) = (self.problem, step.span.start);
        let (shard, total) = (problem.shard(member), problem.sharding.total);
        let (pitch, element) = (problem.pitch(problem.cols), problem.dtype.size());
        let sides = [member, self.me()].map(|holder| match self.buffer(holder) {
            a if problem.is_by_rows() => every(total, a.from(first * total + shard.start, 0)),
            a => every(1, a.from(first, shard.start * element)),
        });
        let bytes = shard.len() * if problem.is_by_rows() { pitch } else { element };
        Action::Transfer(sides, bytes, step.span.len())
    }

    /// Some `rows` of `a` by the product's weights, into `c`.
    fn gemm(
        &self,
        a: Matrix,
        rows: Range<usize>,
        product: &Product,
        (c, c_dtype): (Matrix, DType),
    ) -> Gemm {
        let dtype = self.problem.dtype;
        let strided = |Matrix { address, pitch }, dtype: DType| Strided {
            address,
            stride: pitch / dtype.size(),
        };
        Gemm {
            m: rows.len(),
            n: product.cols as usize,
            k: self.depth,
            dtype,
            a: strided(a.from(rows.start, 0), dtype),
            b: strided(product.weights, dtype),
            b_transposed: product.is_transposed != 0,
            c: strided(c, c_dtype),
            c_dtype,
            accumulate: false,
        }
    }
}

/// Runs that start this many `rows` apart.
fn every(rows: usize, Matrix { address, pitch }: Matrix) -> Rows {
    Rows { address, pitch: rows * pitch }
}

fn whole(from: Matrix, to: Matrix, rows: usize, cols: usize) -> RowCopy {
    let (rows, cols) = (rows as u32, cols as u32);
    RowCopy { from, to, first_row: 0, rows, cols, run: 0, gap: 0, both_have_gaps: 0 }
}
