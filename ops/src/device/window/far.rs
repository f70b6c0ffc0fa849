//! The host's operations towards far members. Those that wait go to the porter, and raw ones are
//! kernels that use the ring, so that graphs replay them.

use symheap_core::{AtomicOp, MemoryKind, Remote, Result, Ticket, Word};
use symheap_device::TeamView;
use symheap_device::far::{IN_PAYLOAD, MOST_PAYLOAD};
use symheap_gpu::{Grid, Stream};
use symheap_lanes::{DeviceRequest, Load};

use super::{Cell, DeviceWindow, Errand, Signal, Transfer};
use crate::device::{Area, argument};

const THREADS: usize = 256;

/// Half of the ring's payload, so that some pieces are filled while others travel.
const MOST_BLOCKS: usize = 8;

/// `FarTransfer` of `kernels/one_sided.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Job {
    team: TeamView,
    member: u32,
    is_get: u32,
    local: usize,
    local_key: u64,
    local_pitch: usize,
    remote: u64,
    pitch: usize,
    row_bytes: usize,
    rows: usize,
    signal: usize,
    value: u64,
    adds: u32,
    is_last: u32,
}

impl DeviceWindow {
    /// Starts a transfer with the porter, after what a raw form's stream has queued.
    ///
    /// # Safety
    /// As for [`Self::transfer`]. The local rows are in memory of `local_kind`.
    pub(super) unsafe fn post_transfer(
        &self,
        errand: Errand,
        transfer: &Transfer,
        (key, local_kind): (Remote, MemoryKind),
    ) -> Result<Ticket> {
        let Transfer { is_get, member, offset, pitch: remote_pitch, local, signal, .. } = *transfer;
        if let Some(stream) = errand.stream {
            self.team.synchronize(stream, errand.timeout)?;
            self.team.fence_kernels(errand.timeout)?;
        }
        let Area { address: local, row_bytes, rows, pitch: local_pitch } = local;
        let remote = key.plus(offset);
        let load =
            Load { is_get, local, local_kind, local_pitch, remote, remote_pitch, row_bytes, rows };
        let follow = |Signal { place, value, adds, .. }| {
            let (to, word, op) = (Remote::unpack(place as u64)?, Word::Eight, AtomicOp::Add(value));
            Some(match adds {
                true => DeviceRequest::Atomic { to, word, op, previous: None },
                false => DeviceRequest::Signal { to, value },
            })
        };
        // SAFETY: passed on to the caller.
        let post = |request| unsafe { self.post(member, request) };
        let moved = post(DeviceRequest::Move(load));
        Ok(signal.and_then(follow).map_or(moved, post))
    }

    /// Starts an atomic with the porter, if `member` is far and kernels do not drive the NIC.
    ///
    /// # Safety
    /// The element lies within the window, and `previous` stays writable until the ticket
    /// completes or is recalled.
    pub unsafe fn post_update(
        &self,
        (member, element): (usize, Cell),
        op: AtomicOp,
        previous: *mut u64,
    ) -> Option<Ticket> {
        let key = self.key(member).filter(|_| self.team.nic().is_none())?;
        let (to, previous) = (key.plus(element.offset), Some(previous as usize));
        let word = if element.bytes == 4 { Word::Four } else { Word::Eight };
        // SAFETY: passed on to the caller.
        Some(unsafe { self.post(member, DeviceRequest::Atomic { to, word, op, previous }) })
    }

    /// # Safety
    /// As for `DeviceLanes::post`.
    unsafe fn post(&self, member: usize, request: DeviceRequest) -> Ticket {
        // It must not overtake what kernels that have ended left in the ring.
        self.team.forward_accesses();
        // SAFETY: passed on to the caller.
        unsafe { self.team.lanes().post(self.team.group.rank_of(member), request) }
    }

    /// Queues a transfer that has taken effect when the stream has passed it.
    ///
    /// # Safety
    /// As for [`Self::transfer`]. Kernels reach the local rows.
    pub(super) unsafe fn queue_far(
        &self,
        errand: Errand,
        transfer: &Transfer,
        (key, stream): (Remote, Stream),
    ) -> Result<()> {
        let Transfer { is_get, member, offset, pitch, local, signal, .. } = *transfer;
        let (team, remote, bytes) = (&self.team, key.plus(offset), local.rows * local.row_bytes);
        let is_whole = transfer.is_whole();
        let (rows, row_bytes) = if is_whole { (1, bytes) } else { (local.rows, local.row_bytes) };
        // A get is never made in place: after a failure the link could still write there.
        let local_key = (is_whole && !is_get && bytes > 0)
            .then(|| team.lanes().direct_key(local.span(), team.group.rank_of(member), remote))
            .flatten();
        let Signal { place, value, adds, .. } = signal.unwrap_or_default();
        let whole = Job {
            team: team.view(errand.timeout),
            member: member as u32,
            is_get: is_get.into(),
            local: local.address,
            local_key: local_key.map_or(IN_PAYLOAD, Remote::pack),
            local_pitch: if is_whole { 0 } else { local.pitch },
            remote: remote.pack(),
            pitch: if is_whole { 0 } else { pitch },
            row_bytes,
            rows: rows.min(bytes),
            signal: place,
            value,
            adds: adds.into(),
            is_last: (!is_get).into(),
        };
        let launch = |blocks: usize, job: Job| {
            let threads = if job.rows == 0 || local_key.is_some() { 1 } else { THREADS };
            let (kernel, grid) =
                (&self.carrier.far_transfer, Grid { blocks, threads, shared_bytes: 0 });
            // SAFETY: that is the kernel's parameter; the memory is the caller's promise.
            unsafe { team.gpu().launch(kernel, grid, &[argument(&job)], stream) }
        };
        let blocks = local_key.map_or(bytes.div_ceil(MOST_PAYLOAD).clamp(1, MOST_BLOCKS), |_| 1);
        let launched = match blocks == 1 || is_get {
            // If the wait for an in-place put fails, its source may change. No signal must follow that.
            true if local_key.is_some() && signal.is_some() => {
                launch(1, Job { signal: 0, ..whole })
                    .and_then(|()| launch(1, Job { rows: 0, ..whole }))
            }
            true => launch(blocks, whole),
            false => launch(blocks, Job { is_last: 0, ..whole })
                .and_then(|()| launch(1, Job { rows: 0, ..whole })),
        };
        team.expect_accesses();
        launched.map_err(|fault| self.fail(fault))
    }
}
