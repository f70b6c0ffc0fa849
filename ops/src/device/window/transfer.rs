//! Puts and gets.

use symheap_core::{Fault, MemoryKind, Result, Ticket};
use symheap_device::TeamView;
use symheap_gpu::{Grid, Rows, Stream};

use super::{DeviceWindow, Errand};
use crate::device::Area;
use crate::device::nic::Keyed;

const THREADS: usize = 512;

/// One block moves this much in less time than a second launch, for the signal, would take.
const ONE_BLOCK: usize = 64 << 10;

/// Four vectors for each thread, which is what it keeps in flight.
const BYTES_PER_BLOCK: usize = THREADS * 64;
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

/// A copy engine starts some microseconds later than a kernel. From here on that is little, and it
/// fills the link while the multiprocessors do other work.
const COPY_ENGINE_FROM: usize = 1 << 20;

/// Rows that go between local memory and a member's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Whether they come from the member.
    pub is_get: bool,
    /// The other side.
    pub member: usize,
    /// Where the first is in the window.
    pub offset: usize,
    /// The bytes from one's start to the next's, in the window.
    pub pitch: usize,
    /// The rows in local memory.
    pub local: Area,
    /// Whether those are known to be in host memory.
    pub is_on_host: bool,
    /// What follows a put.
    pub signal: Option<Signal>,
}

impl Transfer {
    /// Whether the rows have no gaps on either side, and so are one run.
    pub(super) fn is_whole(&self) -> bool {
        self.local.rows <= 1 || [self.pitch, self.local.pitch] == [self.local.row_bytes; 2]
    }
}

/// A change to a word of the member that a put goes to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signal {
    /// The word's address, or on a far member its packed key.
    pub(super) place: usize,
    /// What a NIC that kernels drive knows it by.
    pub(super) keyed: Keyed,
    pub(super) value: u64,
    pub(super) adds: bool,
}

/// `NearTransfer` of `kernels/one_sided.cu`.
#[repr(C)]
struct Job {
    team: TeamView,
    addresses: [usize; 2],
    pitches: [usize; 2],
    row_bytes: usize,
    rows: usize,
    signal: usize,
    value: u64,
    adds: u64,
}

impl DeviceWindow {
    /// Makes a put or a get. With a stream and memory that the GPU reaches, it is only queued.
    /// Otherwise one with a far member is only started, and has a ticket of the device lanes.
    ///
    /// # Safety
    /// The rows lie within the window, and the signal within another. The local ones are valid for
    /// the access, and the windows live, until it has run or been recalled.
    pub unsafe fn transfer(&self, errand: Errand, transfer: Transfer) -> Result<Option<Ticket>> {
        let Transfer { member, mut local, signal, .. } = transfer;
        if signal.is_some_and(|signal| signal.adds) {
            self.expect_atomics("a signal that adds", member)?;
        }
        let reached = match local.span().bytes {
            0 if signal.is_none() => return Ok(None),
            0 => Some(0),
            _ if transfer.is_on_host => None,
            _ => self.reach(errand, local.address)?,
        };
        local.address = reached.unwrap_or(local.address);
        let transfer = Transfer { local, ..transfer };
        let stream = errand.stream.filter(|_| reached.is_some());
        let nic = self.team.nic().map(|nic| (nic, errand));
        let (transfer, addition) = match nic.zip(signal.filter(|signal| signal.adds)) {
            Some(addition) if stream.is_none() || !self.team.is_far(member) => {
                (Transfer { signal: None, ..transfer }, Some(addition))
            }
            _ => (transfer, None),
        };
        if let Some(key) = self.key(member) {
            let kind = reached.map_or(MemoryKind::Host, |_| MemoryKind::Device);
            // SAFETY: passed on to the caller.
            return unsafe {
                match (stream, nic) {
                    (Some(stream), Some(nic)) => {
                        self.queue_by_nic(nic, &transfer, stream).map_err(|fault| self.fail(fault))
                    }
                    (Some(stream), None) => self.queue_far(errand, &transfer, (key, stream)),
                    (None, _) => {
                        let ticket = self.post_transfer(errand, &transfer, (key, kind))?;
                        let Some((nic, signal)) = addition else { return Ok(Some(ticket)) };
                        self.signal_after(nic, (member, signal), ticket)
                    }
                }
                .map(|()| None)
            };
        }
        // SAFETY: passed on to the caller.
        let queue = |stream| unsafe {
            self.queue(errand, &transfer, reached.is_some(), stream)?;
            addition.map_or(Ok(()), |(nic, it)| self.signal_by_nic(nic, (member, it), stream))
        };
        match stream {
            Some(stream) => queue(stream).map_err(|fault| self.fail(fault)),
            None => {
                self.carry_out(errand, |stream, _| queue(stream))?;
                // After a kernel has given up, the signal is held back.
                signal.map_or(Ok(()), |_| self.team.check())
            }
        }
        .map(|()| None)
    }

    /// # Safety
    /// As for [`Self::transfer`]. If `is_reached`, kernels reach the local rows.
    unsafe fn queue(
        &self,
        errand: Errand,
        transfer: &Transfer,
        is_reached: bool,
        stream: Stream,
    ) -> Result<(), Fault> {
        let Transfer { local, signal, .. } = *transfer;
        let remote = self.address(transfer.member) + transfer.offset;
        let mut sides = [(remote, transfer.pitch), (local.address, local.pitch)];
        sides.rotate_left(transfer.is_get.into());
        let bytes = local.rows * local.row_bytes;
        let is_whole = transfer.is_whole();
        let (rows, row_bytes) = if is_whole { (1, bytes) } else { (local.rows, local.row_bytes) };

        let gpu = self.team.gpu();
        let launch = |blocks: usize, rows: usize, signal: Option<Signal>| {
            let Signal { place, value, adds, .. } = signal.unwrap_or_default();
            let job = Job {
                team: self.team.view(errand.timeout),
                addresses: sides.map(|(address, _)| address),
                pitches: sides.map(|(_, pitch)| if is_whole { 0 } else { pitch }),
                row_bytes,
                rows,
                signal: place,
                value,
                adds: adds.into(),
            };
            let threads = if rows == 0 { 1 } else { THREADS };
            let (grid, job) = (Grid { blocks, threads, shared_bytes: 0 }, &raw const job);
            // SAFETY: that is the kernel's parameter; the memory is the caller's promise.
            unsafe { gpu.launch(&self.carrier.transfer, grid, &[job.cast()], stream) }
        };
        if !is_reached || (is_whole && bytes >= COPY_ENGINE_FROM) {
            let [to, from] = sides.map(|(address, pitch)| Rows { address, pitch });
            // SAFETY: passed on to the caller.
            unsafe { gpu.copy_rows_async(from, to, row_bytes, rows, stream) }?;
        } else if signal.is_some() && bytes <= ONE_BLOCK {
            return launch(1, rows.min(bytes), signal);
        } else if bytes > 0 {
            let most = gpu.device().multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
            // A thread moves one element of narrow rows at a time, so those need more threads.
            let wanted = bytes.div_ceil(BYTES_PER_BLOCK).max(rows / THREADS);
            launch(wanted.min(most), rows, None)?;
        }
        signal.map_or(Ok(()), |_| launch(1, 0, signal))
    }
}
