//! The copy-engine algorithm: BLAS multiplies on the caller's stream while other streams copy.

use std::ops::Range;
use std::sync::Arc;

use symheap_core::{Fault, Result};
use symheap_gpu::{Blas, Event, Gpu, OwnedStream};

use super::has_link_per_peer;
use super::kernels::argument;
use super::queued::Queued;
use super::schedule::Action;
use crate::device::session::KernelCall;

/// HIP has four hardware queues, and the caller's stream takes one.
const STREAMS_FOR_LINKS: usize = 3;

/// What the algorithm needs beside the caller's stream.
pub struct Engines {
    blas: Arc<Blas>,
    /// The second are for graphs, as a stream that has joined a capture stays in it to its end.
    streams: [Vec<OwnedStream>; 2],
    forked: Event,
    joined: Event,
}

impl Engines {
    pub fn open(gpu: &Arc<Gpu>) -> Result<Self, Fault> {
        let blas = gpu.blas()?;
        blas.reserve()?;
        let count = if has_link_per_peer(gpu) { STREAMS_FOR_LINKS } else { 1 };
        let streams = || (0..count).map(|_| gpu.stream()).collect::<Result<_, _>>();
        let (forked, joined) = (gpu.event()?, gpu.event()?);
        Ok(Self { blas, streams: [streams()?, streams()?], forked, joined })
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
        let mut unjoined = 0..0;
        // SAFETY: the schedule stays within the call's memory and the workspaces.
        let mut perform = |action| unsafe { self.perform(queued, call, &mut unjoined, action) };
        queued.schedule(&mut perform).inspect_err(|_| {
            // The workspaces live until the caller's stream has passed the call.
            if !queued.is_capturing {
                let _ = perform(Action::Join);
            }
        })
    }

    /// Transfers are numbered, and take turns at the streams.
    unsafe fn perform(
        &self,
        queued: &Queued<'_>,
        call: &KernelCall,
        unjoined: &mut Range<usize>,
        action: Action,
    ) -> Result<()> {
        let Queued { team, problem, kernels, stream, .. } = *queued;
        let (gpu, streams) = (team.gpu(), &self.streams[usize::from(queued.is_capturing)]);
        let stream_of = |transfer: usize| streams[transfer % streams.len()].handle();
        // SAFETY: each kernel below gets its one parameter; the memory is the caller's promise.
        let launch = |kernel, bytes, argument| unsafe {
            gpu.launch(kernel, kernels.streaming_grid(team, bytes), &[argument], stream)
        };
        let performed = match action {
            // SAFETY: passed on to the caller.
            Action::Multiply(gemm) => unsafe { self.blas.multiply(&gemm, stream) },
            Action::Copy(copy) => match copy.rows as usize * copy.cols as usize {
                0 => Ok(()),
                elements => launch(&kernels.copy, elements * problem.dtype.size(), argument(&copy)),
            },
            Action::Sum(partials) => {
                let mut job = queued.job();
                job.buffer = partials;
                job.set_products(queued.products, kernels.tile.cols);
                let rows = problem.size * problem.owned(queued.me()).0;
                launch(&kernels.sum, rows * partials.pitch, argument(&job))
            }
            Action::Meet => launch(&kernels.meet, 0, argument(call)),
            Action::Transfer([from, to], bytes, runs) => {
                let engine = stream_of(unjoined.end);
                unjoined.end += 1;
                // SAFETY: passed on to the caller.
                let copy = |()| unsafe { gpu.copy_rows_async(from, to, bytes, runs, engine) };
                gpu.wait(engine, &self.forked, false).and_then(copy)
            }
            Action::Fork => gpu.record(&self.forked, stream, false),
            Action::Join => {
                let transfers = std::mem::replace(unjoined, unjoined.end..unjoined.end);
                transfers.take(streams.len()).try_for_each(|transfer| {
                    gpu.record(&self.joined, stream_of(transfer), false)?;
                    gpu.wait(stream, &self.joined, false)
                })
            }
        };
        performed.map_err(team.blame())
    }
}
