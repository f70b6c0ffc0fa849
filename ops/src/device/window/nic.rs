//! The host's operations that a kernel hands to the NIC: the raw ones towards far members, and all
//! that are atomic, since a NIC's atomics are so only against each other.

use bytemuck::Zeroable;
use symheap_core::{Fault, Result, Ticket};
use symheap_device::far;
use symheap_gpu::{Grid, Stream};

use super::{DeviceWindow, Errand, Signal, Transfer};
use crate::device::argument;
use crate::device::nic::{NicTransfer, TeamNic};
use crate::group::{Awaited, Wait};

const THREADS: usize = 256;

/// From here on, a block more saves the time of the second launch that a signal then takes.
const BYTES_PER_BLOCK: usize = 256 << 10;
const MOST_BLOCKS: usize = 16;

impl DeviceWindow {
    /// Queues a transfer that has taken effect when the stream has passed it.
    ///
    /// # Safety
    /// As for [`Self::transfer`]. Kernels reach the local rows.
    pub(super) unsafe fn queue_by_nic(
        &self,
        (nic, errand): (&TeamNic, Errand),
        transfer: &Transfer,
        stream: Stream,
    ) -> Result<(), Fault> {
        let Transfer { is_get, member, offset, pitch, local, signal, .. } = *transfer;
        let bytes = local.rows * local.row_bytes;
        let is_whole = transfer.is_whole();
        let (rows, row_bytes) = if is_whole { (1, bytes) } else { (local.rows, local.row_bytes) };
        let job = NicTransfer {
            peers: self.table.address(),
            window_bytes: self.bytes,
            local: local.address,
            local_pitch: if is_whole { 0 } else { local.pitch },
            offset,
            pitch: if is_whole { 0 } else { pitch },
            row_bytes,
            rows: rows.min(bytes),
            is_get: is_get.into(),
            ..self.signal_job(errand, member, signal)
        };
        let blocks = bytes.div_ceil(BYTES_PER_BLOCK).max(rows / THREADS).clamp(1, MOST_BLOCKS);
        let Some(signal) = signal.filter(|_| blocks > 1) else {
            // SAFETY: passed on to the caller.
            return unsafe { self.launch_by_nic(nic, blocks, job, stream) };
        };
        // SAFETY: passed on to the caller.
        unsafe {
            self.launch_by_nic(
                nic,
                blocks,
                NicTransfer { update: far::NONE.into(), ..job },
                stream,
            )?;
            self.signal_by_nic((nic, errand), (member, signal), stream)
        }
    }

    /// Queues a signal by itself.
    ///
    /// # Safety
    /// Its window lives until it has run.
    pub(super) unsafe fn signal_by_nic(
        &self,
        (nic, errand): (&TeamNic, Errand),
        (member, signal): (usize, Signal),
        stream: Stream,
    ) -> Result<(), Fault> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch_by_nic(nic, 1, self.signal_job(errand, member, Some(signal)), stream) }
    }

    /// Waits until what the porter has put to a far member, up to `ticket`, is there for a NIC too.
    pub(super) fn await_porter(
        &self,
        errand: Errand,
        member: usize,
        ticket: Option<Ticket>,
    ) -> Result<()> {
        let (group, lanes) = (&self.team.group, self.team.lanes());
        let (peer, Errand { operation, timeout, .. }) = (group.rank_of(member), errand);
        let Some(ticket) = lanes.publish(peer).or(ticket) else { return Ok(()) };
        let wait = Wait { operation, awaited: Awaited::Link(member), timeout };
        group.wait(wait, || lanes.is_complete(peer, ticket)).map_err(|error| {
            let error = group.fail(error);
            lanes.recall(peer, ticket);
            error
        })
    }

    /// Waits for the porter's put with `ticket`, and then for a signal.
    ///
    /// # Safety
    /// The signal lies within a window.
    pub(super) unsafe fn signal_after(
        &self,
        (nic, errand): (&TeamNic, Errand),
        (member, signal): (usize, Signal),
        ticket: Ticket,
    ) -> Result<()> {
        self.await_porter(errand, member, Some(ticket))?;
        // SAFETY: it has run when this returns.
        let queue = |stream| unsafe { self.signal_by_nic((nic, errand), (member, signal), stream) };
        self.carry_out(errand, |stream, _| queue(stream))?;
        self.team.check_for_cause(errand.timeout)
    }

    fn signal_job(&self, errand: Errand, member: usize, signal: Option<Signal>) -> NicTransfer {
        let Signal { keyed, value, .. } = signal.unwrap_or_default();
        let update = signal.map_or(far::NONE, |it| if it.adds { far::ADD } else { far::SET });
        NicTransfer {
            team: self.team.view(errand.timeout),
            member: member as u32,
            word: keyed.address,
            value,
            word_key: keyed.key,
            update: update.into(),
            ..NicTransfer::zeroed()
        }
    }

    /// # Safety
    /// The job's memory is valid until it has run.
    unsafe fn launch_by_nic(
        &self,
        nic: &TeamNic,
        blocks: usize,
        job: NicTransfer,
        stream: Stream,
    ) -> Result<(), Fault> {
        let gpu = self.team.gpu();
        let threads = if job.rows == 0 { gpu.device().warp } else { THREADS };
        let grid = Grid { blocks, threads, shared_bytes: 0 };
        self.team.expect_accesses();
        // SAFETY: that is the kernel's parameter; the memory is the caller's promise.
        unsafe { gpu.launch(&nic.driven.transfer, grid, &[argument(&job)], stream) }
    }
}
