//! The copy-engine algorithm: BLAS multiplies on the caller's stream while a second one copies.

use std::sync::Arc;

use symheap_core::{Fault, Result};
use symheap_gpu::{Blas, Event, Gpu, OwnedStream, Stream};

use super::kernels::argument;
use super::queued::Queued;
use super::schedule::Action;
use crate::device::session::KernelCall;

/// What the algorithm needs beside the caller's stream.
pub struct Engines {
    pub blas: Arc<Blas>,
    /// One for graphs, as a stream that has joined a capture stays in it to its end.
    streams: [OwnedStream; 2],
    event: Event,
}

impl Engines {
    pub fn open(gpu: &Arc<Gpu>) -> Result<Self, Fault> {
        let blas = gpu.blas()?;
        blas.reserve()?;
        Ok(Self { blas, streams: [gpu.stream()?, gpu.stream()?], event: gpu.event()? })
    }

    /// Has BLAS load its kernels, by queueing the products alone. Their results mean nothing.
    ///
    /// # Safety
    /// The call's memory is valid until it has run.
    pub unsafe fn rehearse(&self, queued: &Queued<'_>) -> Result<()> {
        queued.schedule(&mut |action| match action {
            // SAFETY: the schedule stays within the call's memory and the workspace.
            Action::Multiply(gemm) => {
                unsafe { self.blas.multiply(&gemm, queued.stream) }.map_err(queued.team.blame())
            }
            _ => Ok(()),
        })
    }

    /// # Safety
    /// The call's memory is valid until it has run.
    pub unsafe fn run(&self, queued: &Queued<'_>, call: &KernelCall) -> Result<()> {
        let transfers = self.streams[usize::from(queued.is_capturing)].handle();
        // SAFETY: the schedule stays within the call's memory and the workspaces.
        let mut perform = |action| unsafe { self.perform(queued, call, transfers, action) };
        queued.schedule(&mut perform).inspect_err(|_| {
            // The workspaces live until the caller's stream has passed the call.
            if !queued.is_capturing {
                let _ = perform(Action::Join);
            }
        })
    }

    unsafe fn perform(
        &self,
        queued: &Queued<'_>,
        call: &KernelCall,
        transfers: Stream,
        action: Action,
    ) -> Result<()> {
        let Queued { team, problem, kernels, stream, .. } = *queued;
        let gpu = team.gpu();
        let order = |earlier, later| {
            gpu.record(&self.event, earlier, false)?;
            gpu.wait(later, &self.event, false)
        };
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
            // SAFETY: passed on to the caller.
            Action::Transfer([from, to], bytes, runs) => unsafe {
                gpu.copy_rows_async(from, to, bytes, runs, transfers)
            },
            Action::Fork => order(stream, transfers),
            Action::Join => order(transfers, stream),
        };
        performed.map_err(team.blame())
    }
}
