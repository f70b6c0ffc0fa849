//! Dispatch and combine on GPUs. `kernels/experts/exchange.h` has the protocol.

mod areas;
mod kernels;
mod parameters;
mod workspace;

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use symheap_core::{DType, Error, Rank, Result, Span};
use symheap_device::{Cause, Report};

use super::{Access, DeviceSession, Launching, argument};
use crate::experts::{
    Batches, Combine, Dispatch, Half, Results, Shape, Sums, Tokens, bad_id, too_few_rows,
};
use crate::header::{Header, Kind};
use crate::plan::Algorithm;
use crate::session::Session;
use parameters::Job;

pub use areas::ExpertAreas;
pub(super) use workspace::InUse;
pub use workspace::{DeviceExperts, Mailrooms};

/// A kernel's last argument, and about how many rows it moves.
type Work = (*const c_void, usize);

impl Session {
    /// Queues one half of a dispatch on the GPU, or both.
    ///
    /// # Safety
    /// The experts are this team's, and the call's arrays are valid until it has run.
    pub unsafe fn dispatch_on_device(
        &mut self,
        experts: &DeviceExperts,
        call: &Dispatch,
        launching: Launching,
    ) -> Result<()> {
        let shape = &experts.0.shape;
        self.last_algorithm = Some(Algorithm::Direct);
        // SAFETY: passed on to the caller. Each argument is its kernel's.
        self.on_device(launching, Kind::Dispatch, |_, device| unsafe {
            let tokens = call.send.map(|it| device.borrow_tokens(shape, it)).transpose()?;
            let batches = call.receive.map(|it| device.borrow_batches(shape, it)).transpose()?;
            let send = tokens.as_ref().map(|it| (argument(it), it.count as usize));
            let most_records = shape.size * shape.max_tokens;
            let receive = batches.as_ref().map(|it| (argument(it), it.capacity.min(most_records)));
            device.exchange(experts, (Kind::Dispatch, call.half()), [send, receive], launching)
        })
    }

    /// Queues one half of a combine on the GPU, or both.
    ///
    /// # Safety
    /// As for [`Self::dispatch_on_device`].
    pub unsafe fn combine_on_device(
        &mut self,
        experts: &DeviceExperts,
        call: &Combine,
        launching: Launching,
    ) -> Result<()> {
        let shape = &experts.0.shape;
        self.last_algorithm = Some(Algorithm::Direct);
        // SAFETY: passed on to the caller. Each argument is its kernel's.
        self.on_device(launching, Kind::Combine, |_, device| unsafe {
            let results = call.send.map(|it| device.borrow_results(shape, it)).transpose()?;
            let sums = call.receive.map(|it| device.borrow_sums(shape, it)).transpose()?;
            let send = results.as_ref().map(|it| (argument(it), it.capacity));
            let receive = sums.as_ref().map(|it| (argument(it), it.count));
            device.exchange(experts, (Kind::Combine, call.half()), [send, receive], launching)
        })
    }

    /// Lets go of the experts that have been dropped, if the calls so far have run.
    pub fn release_experts(&mut self) -> Result<()> {
        self.device.as_mut().map_or(Ok(()), |device| device.free_unused())
    }
}

/// # Safety
/// Each method's arrays are valid until the call has run.
impl DeviceSession {
    /// Launches the send half and the receive half, or the one that has work.
    unsafe fn exchange(
        &mut self,
        DeviceExperts(workspace): &DeviceExperts,
        (kind, half): (Kind, Half),
        work: [Option<Work>; 2],
        launching: Launching,
    ) -> Result<()> {
        self.experts.note(workspace, self.is_capturing());
        workspace.is_open.store(half == Half::Send, Relaxed);
        let call = self.begin(&workspace.shape.signature(kind, half), launching.timeout);
        let (job, kernels) = (Job { kind: kind as u32, ..workspace.job }, &workspace.kernels);
        let halves = if kind == Kind::Dispatch { &kernels.dispatch } else { &kernels.combine };
        for (half, work) in halves.iter().zip(work) {
            let Some((last, rows)) = work else { continue };
            let (grid, arguments) =
                (half.grid(rows, launching.limit), [argument(&call), argument(&job), last]);
            // SAFETY: these are the kernel's parameters; the memory is the caller's promise.
            unsafe { self.team.gpu().launch(&half.kernel, grid, &arguments, self.stream()) }
                .map_err(self.team.blame())?;
        }
        Ok(())
    }

    /// Where a kernel finds the `bytes` at `address`, for all of the `accesses`. 0 if there is none.
    unsafe fn borrow_array(
        &mut self,
        address: impl Into<Option<usize>>,
        bytes: usize,
        accesses: &[Access],
    ) -> Result<usize> {
        let Some(address) = address.into() else { return Ok(0) };
        let area = Span { address, bytes }.into();
        // SAFETY: passed on to the caller.
        accesses.iter().try_fold(0, |_, &access| unsafe { self.borrow(area, access) })
    }

    unsafe fn borrow_tokens(&mut self, shape: &Shape, it: Tokens) -> Result<parameters::Tokens> {
        let dtype = if it.scales.is_some() { shape.row_dtype() } else { shape.dtype };
        // SAFETY: passed on to the caller.
        let mut borrow = |address, row_bytes: usize| unsafe {
            self.borrow_array(address, it.count * row_bytes, &[Access::Read])
        };
        Ok(parameters::Tokens {
            values: borrow(Some(it.values), shape.hidden * dtype.size())?,
            scales: borrow(it.scales, shape.scales() * size_of::<f32>())?,
            ids: borrow(Some(it.ids), shape.top_k * it.id_dtype.size())?,
            count: it.count as u32,
            has_long_ids: (it.id_dtype == DType::I64).into(),
        })
    }

    unsafe fn borrow_batches(&mut self, shape: &Shape, it: Batches) -> Result<parameters::Batches> {
        let count_bytes = shape.experts_of(self.team.group.me()).len() * size_of::<i32>();
        // SAFETY: passed on to the caller.
        let counts = unsafe { self.borrow_array(it.counts, count_bytes, &[Access::Write]) }?;
        // SAFETY: as above. A stand-in is filled first, since some rows are not written.
        let mut borrow = |address, row_bytes: usize| unsafe {
            self.borrow_array(address, it.capacity * row_bytes, &[Access::Read, Access::Write])
        };
        Ok(parameters::Batches {
            rows: borrow(Some(it.rows), shape.hidden * shape.row_dtype().size())?,
            scales: borrow(it.scales, shape.scales() * size_of::<f32>())?,
            counts,
            sources: borrow(it.sources, size_of::<i32>())?,
            capacity: it.capacity,
        })
    }

    unsafe fn borrow_results(&mut self, shape: &Shape, it: Results) -> Result<parameters::Results> {
        let bytes = it.capacity * shape.hidden * shape.dtype.size();
        // SAFETY: passed on to the caller.
        let rows = unsafe { self.borrow_array(it.rows, bytes, &[Access::Read]) }?;
        Ok(parameters::Results { rows, capacity: it.capacity })
    }

    unsafe fn borrow_sums(&mut self, shape: &Shape, it: Sums) -> Result<parameters::Sums> {
        // SAFETY: passed on to the caller.
        let mut borrow = |address: usize, row_bytes: usize, access| unsafe {
            self.borrow_array(address, it.count * row_bytes, &[access])
        };
        Ok(parameters::Sums {
            weights: borrow(it.weights, shape.top_k * size_of::<f32>(), Access::Read)?,
            output: borrow(it.output, shape.hidden * shape.dtype.size(), Access::Write)?,
            count: it.count,
        })
    }
}

/// The error of `rank`, whose kernel has refused what it was given.
#[cold]
pub(super) fn refusal(rank: Rank, cause: Cause, report: &Report) -> Error {
    let kind = Header(report.ours).kind().unwrap_or(Kind::Dispatch);
    let [first, second, experts, _] = report.theirs;
    match cause {
        Cause::BadExpert => bad_id(rank, first as usize, second as i64, experts as usize),
        Cause::TooFewRows => too_few_rows(rank, kind, first as usize, second as usize),
        _ => {
            let reason = "a graph has run it out of turn; follow each send half with its receive \
                          half, and a dispatch with a combine of as many tokens";
            Error::argument(rank, kind, reason)
        }
    }
}
