//! Mixture-of-experts layers: tokens go to their experts' ranks, and weighted sums come back.

mod check;
mod layout;
mod operands;
mod raw;
mod run;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use symheap_core::Result;
use symheap_ops::experts::Shape;

use crate::{Element, Input, Output, Pending, Team};

pub use layout::ExpertLayout;
pub use operands::{Batches, DispatchOperands, Tokens};

impl Team {
    /// Shares experts out among the members as [`shard`](Self::shard) does, and allocates all that
    /// their calls need. They run where this handle's do, with its timeout.
    ///
    /// All members call it. If their layouts differ, or one is out of memory, all get the error.
    pub fn experts(&self, layout: &ExpertLayout) -> Result<Experts> {
        let shape = layout.agree(self, &mut self.turn()?.session)?;
        Ok(Experts { state: Arc::new(run::State::new(self, shape)?), shape, team: self.clone() })
    }
}

/// A team's experts, with the workspace of their calls and the routes of their last dispatch.
///
/// Each call, and each half of one, is a collective call of the team. Layers of one shape can share
/// one `Experts`; batches that are in flight at once need one each. A backward pass dispatches the
/// gradients with the forward pass's ids, which puts them in the same rows, and then combines.
///
/// A clone is another handle to the same experts. Dropping the last waits for nobody.
///
/// ```
/// # use symheap::{Batches, Config, DType, ExpertLayout, Tokens, World};
/// # World::threads(2, Config::new(), |world| {
/// // Four experts, two for each token, and at most one token of three elements on each rank.
/// let experts = world.experts(&ExpertLayout::new(4, 2, 3, 1, DType::F32))?;
/// let (mut rows, mut counts) = (vec![0.0_f32; experts.capacity() * 3], [0; 2]);
/// let tokens = Tokens::new([1.0_f32, 2.0, 3.0], [3, 1]);
/// experts.dispatch(&tokens, &mut Batches::new(&mut rows, &mut counts))?;
/// assert_eq!(counts, [0, 2]);
///
/// // Expert `e` multiplies by `e`.
/// for (expert, group) in experts.local().zip(experts.groups(&counts)) {
///     rows[group.start * 3..group.end * 3].iter_mut().for_each(|it| *it *= expert as f32);
/// }
/// let mut output = [0.0; 3];
/// experts.combine(&rows, &[0.5, 0.5], &mut output)?;
/// assert_eq!(output, [2.0, 4.0, 6.0]);
/// # Ok(()) })?; Ok::<(), symheap::Error>(())
/// ```
#[derive(Clone)]
pub struct Experts {
    /// Before the team, so that the workspace is let go of before the team is left.
    state: Arc<Mutex<run::State>>,
    shape: Shape,
    team: Team,
}

impl Experts {
    /// The experts that this rank has, which may be none.
    pub fn local(&self) -> Range<usize> {
        self.shape.experts_of(self.team.rank().index())
    }

    /// The rows that this rank's [`Batches`] need in the worst case.
    pub fn capacity(&self) -> usize {
        self.shape.capacity(self.team.rank().index())
    }

    /// The rows of each of this rank's experts, given a dispatch's `counts`.
    pub fn groups<'a>(&'a self, counts: &'a [i32]) -> impl Iterator<Item = Range<usize>> + 'a {
        counts.iter().scan(0, |next, &count| {
            let (start, count) = (*next, count.max(0) as usize);
            *next += self.shape.room(count);
            Some(start..start + count)
        })
    }

    /// A handle to the same experts with another timeout, to keep or to use for one call.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { team: self.team.with_timeout(timeout), ..self.clone() }
    }

    /// Sends each token to the ranks of its experts, once to each rank, and receives the tokens for
    /// this rank's experts.
    ///
    /// A token becomes one row for each expert that it names, however often. An expert's rows are
    /// ordered by the rank that they came from, and then by token. An id that is neither an expert
    /// nor -1, more tokens than the layout allows and too few rows are errors that fail the team.
    pub fn dispatch<T: Element, Id: Element, U: Element>(
        &self,
        tokens: &Tokens<impl Input<T>, impl Input<Id>, impl Input<f32>>,
        batches: &mut Batches<impl Output<U>, impl Output<i32>, impl Output<f32>>,
    ) -> Result<()> {
        self.team.call(|calls| {
            let halves = (Some(tokens.readable()?), Some(batches.writable()?));
            // SAFETY: all are borrowed for the call, the outputs exclusively.
            unsafe { self.dispatch_checked(calls, halves, None) }
        })
    }

    /// The first half of a dispatch, which waits for no peer to make it. The tokens are free to be
    /// changed when it returns.
    ///
    /// The next call of these experts must be [`dispatch_receive`](Self::dispatch_receive). Other
    /// calls of the team may come in between. All ranks split a call, or none.
    ///
    /// ```
    /// # use symheap::{Batches, Config, DType, ExpertLayout, Op, Tokens, World};
    /// # World::threads(2, Config::new(), |world| {
    /// let experts = world.experts(&ExpertLayout::new(2, 1, 1, 1, DType::F32))?;
    /// let rank = world.rank().index();
    /// experts.dispatch_send(&Tokens::new([rank as f32], [1 - rank as i64]))?;
    /// world.all_reduce_in_place(&mut [1.0_f32], Op::Sum)?;
    /// let mut batches = Batches::new([9.0_f32; 1], [0]);
    /// experts.dispatch_receive(&mut batches)?;
    /// assert_eq!((batches.rows, batches.counts), ([1.0 - rank as f32], [1]));
    /// # Ok(()) })?; Ok::<(), symheap::Error>(())
    /// ```
    pub fn dispatch_send<T: Element, Id: Element>(
        &self,
        tokens: &Tokens<impl Input<T>, impl Input<Id>, impl Input<f32>>,
    ) -> Result<()> {
        self.team.call(|calls| {
            // SAFETY: they are borrowed for the call, which is done with them when it ends.
            unsafe { self.dispatch_checked(calls, (Some(tokens.readable()?), None), None) }
        })
    }

    /// The second half of a dispatch, which waits for the peers' first.
    pub fn dispatch_receive<U: Element>(
        &self,
        batches: &mut Batches<impl Output<U>, impl Output<i32>, impl Output<f32>>,
    ) -> Result<()> {
        self.team.call(|calls| {
            // SAFETY: they are borrowed exclusively for the call.
            unsafe { self.dispatch_checked(calls, (None, Some(batches.writable()?)), None) }
        })
    }

    /// Brings back the experts' results for this rank's tokens of the last dispatch, and sums them.
    ///
    /// `rows` has each result in the row where that dispatch put its token. Peers read it where it
    /// is if it is in the heap. `weights` has one for each id, and `output` a row for each token.
    ///
    /// A sum starts at zero and takes one fused multiply-add in f32 for each id but -1, in the order
    /// of the token's ids, and is rounded once. So its bits do not depend on the team's size, the
    /// driver or the link. One dispatch may be followed by any number of combines.
    pub fn combine<T: Element>(
        &self,
        rows: &(impl Input<T> + ?Sized),
        weights: &(impl Input<f32> + ?Sized),
        output: &mut (impl Output<T> + ?Sized),
    ) -> Result<()> {
        self.team.call(|calls| {
            let halves = (Some(rows.readable()?), Some([weights.readable()?, output.writable()?]));
            // SAFETY: all are borrowed for the call, the output exclusively.
            unsafe { self.combine_checked(calls, halves, None) }
        })
    }

    /// The first half of a combine, under the same rules as [`dispatch_send`](Self::dispatch_send).
    pub fn combine_send<T: Element>(&self, rows: &(impl Input<T> + ?Sized)) -> Result<()> {
        self.team.call(|calls| {
            // SAFETY: they are borrowed for the call, which is done with them when it ends.
            unsafe { self.combine_checked(calls, (Some(rows.readable()?), None), None) }
        })
    }

    /// The second half of a combine, which waits for the peers' first.
    pub fn combine_receive<T: Element>(
        &self,
        weights: &(impl Input<f32> + ?Sized),
        output: &mut (impl Output<T> + ?Sized),
    ) -> Result<()> {
        self.team.call(|calls| {
            let sums = [weights.readable()?, output.writable()?];
            // SAFETY: both are borrowed for the call, the output exclusively.
            unsafe { self.combine_checked(calls, (None, Some(sums)), None) }
        })
    }

    /// Starts a dispatch.
    pub fn start_dispatch<T: Element, Id: Element, U: Element, X, I, S, R, C, Z>(
        &self,
        tokens: Tokens<X, I, S>,
        batches: Batches<R, C, Z>,
    ) -> Pending<DispatchOperands<X, I, S, R, C, Z>>
    where
        X: Input<T> + Send + 'static,
        I: Input<Id> + Send + 'static,
        S: Input<f32> + Send + 'static,
        R: Output<U> + Send + 'static,
        C: Output<i32> + Send + 'static,
        Z: Output<f32> + Send + 'static,
    {
        let experts = self.clone();
        self.team.start_call((tokens, batches), move |_, calls, (tokens, batches)| {
            let halves = (Some(tokens.readable()?), Some(batches.writable()?));
            // SAFETY: the job owns them all.
            unsafe { experts.dispatch_checked(calls, halves, None) }
        })
    }

    /// Starts a combine.
    pub fn start_combine<T: Element, R, W, O>(
        &self,
        rows: R,
        weights: W,
        output: O,
    ) -> Pending<(R, W, O)>
    where
        R: Input<T> + Send + 'static,
        W: Input<f32> + Send + 'static,
        O: Output<T> + Send + 'static,
    {
        let experts = self.clone();
        self.team.start_call((rows, weights, output), move |_, calls, (rows, weights, output)| {
            let halves = (Some(rows.readable()?), Some([weights.readable()?, output.writable()?]));
            // SAFETY: the job owns them all.
            unsafe { experts.combine_checked(calls, halves, None) }
        })
    }
}

impl fmt::Debug for Experts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Experts({:?} of {})", self.local(), self.shape.experts)
    }
}
