//! The copy-engine algorithm: BLAS multiplies on the caller's stream while other streams copy.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use symheap_core::{Fault, Result};
use symheap_gpu::{Blas, Event, Gpu, OwnedStream, Stream};

use super::has_link_per_peer;
use super::kernels::Helper;
use super::parameters::Job;
use super::queued::Queued;
use super::schedule::{Action, Errand};
use crate::device::argument;
use crate::device::session::KernelCall;

/// HIP has four hardware queues, and the caller's stream takes one.
const STREAMS_FOR_LINKS: usize = 3;

/// What the algorithm needs beside the caller's stream.
pub struct Engines {
    blas: Arc<Blas>,
    /// The second are for graphs, as a stream that has joined a capture stays in it to its end.
    streams: [Vec<OwnedStream>; 2],
    /// The same for errands.
    errands: Vec<OwnedStream>,
    forked: Event,
    joined: Event,
}

/// What the caller's stream has not waited for.
#[derive(Default)]
struct Unjoined {
    /// They are numbered, and take turns at the streams.
    transfers: Range<usize>,
    has_errands: bool,
}

impl Engines {
    pub fn open(gpu: &Arc<Gpu>) -> Result<Self, Fault> {
        let blas = gpu.blas()?;
        blas.reserve()?;
        let count = if has_link_per_peer(gpu) { STREAMS_FOR_LINKS } else { 1 };
        let streams = |count| (0..count).map(|_| gpu.stream()).collect::<Result<_, _>>();
        let (forked, joined) = (gpu.event()?, gpu.event()?);
        let errands = streams(2)?;
        Ok(Self { blas, streams: [streams(count)?, streams(count)?], errands, forked, joined })
    }

    /// Has BLAS load its kernels, by queueing the products alone. Their results mean nothing.
    ///
    /// # Safety
    /// The call's memory is valid until it has run.
    pub unsafe fn rehearse(&self, queued: &Queued<'_>) -> Result<()> {
        queued.schedule(&mut |action| match action {
            Action::Multiply(gemm) => {
                // SAFETY: the schedule stays within the call's memory and the workspace.
                unsafe { self.blas.multiply(&gemm, queued.stream) }.map_err(queued.team.blame())
            }
            _ => Ok(()),
        })
    }

    /// # Safety
    /// The call's memory is valid until it has run.
    pub unsafe fn run(&self, queued: &Queued<'_>, call: &KernelCall) -> Result<()> {
        let mut unjoined = Unjoined::default();
        // SAFETY: the schedule stays within the call's memory and the workspaces.
        let mut perform = |action| unsafe { self.perform(queued, call, &mut unjoined, action) };
        queued.schedule(&mut perform).inspect_err(|_| {
            // The workspaces live until the caller's stream has passed the call.
            if !queued.is_capturing {
                let _ = [Action::Join, Action::JoinErrands].map(perform);
            }
        })
    }

    unsafe fn perform(
        &self,
        queued: &Queued<'_>,
        call: &KernelCall,
        unjoined: &mut Unjoined,
        action: Action,
    ) -> Result<()> {
        let Queued { team, problem, kernels, stream, .. } = *queued;
        let (gpu, streams) = (team.gpu(), &self.streams[usize::from(queued.is_capturing)]);
        let stream_of = |transfer: usize| streams[transfer % streams.len()].handle();
        let errands = || self.errands[usize::from(queued.is_capturing)].handle();
        // SAFETY: each kernel below gets its parameters; the memory is the caller's promise.
        let launch = |kernel, grid, arguments: &[*const c_void]| unsafe {
            gpu.launch(kernel, grid, arguments, stream)
        };
        let streaming = |bytes| kernels.streaming_grid(team, bytes);
        let workspace = queued.workspace.announce(queued.partials(queued.me()).address);
        let meet = |board: usize| {
            let arguments = [argument(call), argument(&board), argument(&workspace)];
            launch(&kernels[Helper::Meet], streaming(0), &arguments)
        };
        let join = |other| {
            gpu.record(&self.joined, other, false)?;
            gpu.wait(stream, &self.joined, false)
        };
        let performed = match action {
            // SAFETY: passed on to the caller.
            Action::Multiply(gemm) => unsafe { self.blas.multiply(&gemm, stream) },
            Action::Copy(copy) => match copy.rows as usize * copy.cols as usize {
                0 => Ok(()),
                elements => launch(
                    &kernels[Helper::Copy],
                    streaming(elements * problem.dtype.size()),
                    &[argument(&copy)],
                ),
            },
            Action::Sum(partials) => {
                let job = Job { partials, ..queued.product_job() };
                let rows = problem.size * problem.owned(queued.me()).0;
                let grid = streaming(rows * partials.pitch);
                let grid = if queued.has_far() { kernels.waiting_grid(grid.blocks) } else { grid };
                launch(&kernels[Helper::Sum], grid, &[argument(call), argument(&job)])
            }
            Action::Finish(partials, rows, product) => {
                // The sum over a team of one.
                let mut job = Job { partials, me: 0, size: 1, near: 1, batches: 1, ..queued.job() };
                (job.starts[1], job.products[0]) = (rows as u32, product);
                let grid = streaming(rows * product.cols as usize * size_of::<f32>());
                launch(&kernels[Helper::Sum], grid, &[argument(call), argument(&job)])
            }
            Action::Deliver => {
                let (job, grid) = (queued.product_job(), kernels.waiting_grid(queued.deliveries()));
                launch(&kernels[Helper::Deliver], grid, &[argument(call), argument(&job)])
            }
            Action::Open => meet(queued.workspace.board()),
            Action::Meet => meet(0),
            Action::Errand(errand) => {
                unjoined.has_errands = true;
                // SAFETY: passed on to the caller.
                let start = |()| unsafe { queued.start(errand, call, errands()) };
                gpu.wait(errands(), &self.forked, false).and_then(start)
            }
            Action::Transfer([from, to], bytes, runs) => {
                let engine = stream_of(unjoined.transfers.end);
                unjoined.transfers.end += 1;
                // SAFETY: passed on to the caller.
                let copy = |()| unsafe { gpu.copy_rows_async(from, to, bytes, runs, engine) };
                gpu.wait(engine, &self.forked, false).and_then(copy)
            }
            Action::Fork => gpu.record(&self.forked, stream, false),
            Action::Join => {
                let end = unjoined.transfers.end;
                let transfers = std::mem::replace(&mut unjoined.transfers, end..end);
                transfers.take(streams.len()).map(stream_of).try_for_each(join)
            }
            Action::JoinErrands if std::mem::take(&mut unjoined.has_errands) => join(errands()),
            Action::JoinErrands => Ok(()),
        };
        performed.map_err(team.blame())
    }
}

impl Queued<'_> {
    /// # Safety
    /// The call's memory is valid until it has run.
    unsafe fn start(&self, errand: Errand, call: &KernelCall, stream: Stream) -> Result<(), Fault> {
        let (kernels, job) = (self.kernels, self.job());
        // SAFETY: each kernel below gets its parameters; the memory is the caller's promise.
        let launch = |kernel, strips: u32, arguments: &[*const c_void]| unsafe {
            let grid = kernels.waiting_grid(self.blocks.min(strips as usize));
            self.team.gpu().launch(kernel, grid, arguments, stream)
        };
        match errand {
            Errand::Carry(link) => {
                let strips = link.sends + (link.end_round - link.first_round) * job.size;
                let job = Job { link, is_last: 1, ..job };
                launch(&kernels[Helper::Carry], strips, &[argument(call), argument(&job)])
            }
            Errand::Share(rows) => {
                let (job, first, rows) = (self.product_job(), rows.start as u32, rows.len() as u32);
                let arguments = [argument(call), argument(&job), argument(&first), argument(&rows)];
                launch(&kernels[Helper::Share], rows.saturating_mul(job.tile_cols), &arguments)
            }
            Errand::Send(owner, batches) => {
                let numbers = [owner, batches.start, batches.len()].map(|number| number as u32);
                let strips = numbers[2] * job.partials_link.strips(self.problem.shard(owner).len());
                let [owner, first, count] = numbers.each_ref().map(argument);
                launch(
                    &kernels[Helper::Send],
                    strips,
                    &[argument(call), argument(&job), owner, first, count],
                )
            }
        }
    }
}
