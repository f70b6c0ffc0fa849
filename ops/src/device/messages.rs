//! Launches the kernel for a group of sends and receives.

use symheap_core::{DType, Error, Rank, Result, Span};
use symheap_device::Report;
use symheap_gpu::Grid;

use super::{Access, DeviceSession, Launching};
use crate::header::Kind;
use crate::session::Session;

/// The sends and receives that fit a kernel's arguments.
pub const MOST_MESSAGES: usize = 240;

const THREADS: usize = 512;

/// One send or receive of a group.
#[derive(Clone, Copy, Debug)]
pub struct Parcel {
    /// The member that it goes to or comes from.
    pub peer: usize,
    /// Which of the two.
    pub is_send: bool,
    /// The elements' type.
    pub dtype: DType,
    /// Their memory.
    pub data: Span,
}

/// `Group` of `kernels/messages.cu`.
#[repr(C)]
struct Arguments {
    team: usize,
    me: u32,
    size: u32,
    timeout: u64,
    kind: u64,
    rings_at: usize,
    slots_at: usize,
    far_rings_at: usize,
    far_slots_at: usize,
    slot_bytes: u32,
    stride: u32,
    count: usize,
    messages: [[usize; 2]; MOST_MESSAGES],
}

impl Session {
    /// Queues up to [`MOST_MESSAGES`] on the GPU.
    ///
    /// # Safety
    /// Their memory is valid, and nothing else writes it or uses that of a receive, until they have
    /// run.
    pub unsafe fn send_receive(&mut self, parcels: &[Parcel], launching: Launching) -> Result<()> {
        self.on_device(launching, Kind::SendReceive, |_, device| {
            let mut messages = [[0; 2]; MOST_MESSAGES];
            for (message, &Parcel { peer, is_send, dtype, data }) in
                messages.iter_mut().zip(parcels)
            {
                let access = if is_send { Access::Read } else { Access::Write };
                let label = peer | (dtype as usize) << 8 | usize::from(is_send) << 15;
                // SAFETY: passed on to the caller.
                *message =
                    [unsafe { device.borrow(data.into(), access) }?, data.bytes | label << 48];
            }
            let stream = device.stream();
            let kernel = device.loaded.message_kernel(&device.team)?;
            let (team, areas) = (&device.team, &device.team.areas);
            let (far_rings_at, far_slots_at) =
                team.far.as_ref().map_or((0, 0), |far| (far.areas.rings, far.areas.slots));
            let arguments = Arguments {
                team: team.state(),
                me: team.group.me() as u32,
                size: team.group.size() as u32,
                timeout: team.ticks(launching.timeout),
                kind: Kind::SendReceive as u64,
                rings_at: areas.rings,
                slots_at: areas.slots,
                far_rings_at,
                far_slots_at,
                slot_bytes: areas.slot_bytes as u32,
                stride: launching.blocks as u32,
                count: parcels.len().min(MOST_MESSAGES),
                messages,
            };
            let longest = parcels.iter().map(|parcel| parcel.data.bytes).max().unwrap_or(0);
            let blocks = longest.div_ceil(areas.slot_bytes).clamp(1, launching.blocks);
            let grid = Grid { blocks, threads: THREADS, shared_bytes: 0 };
            let arguments = [(&raw const arguments).cast()];
            // SAFETY: that is the kernel's parameter; the memory is the caller's promise.
            unsafe { team.gpu().launch(kernel, grid, &arguments, stream) }.map_err(team.blame())
        })
    }

    /// Loads the kernel of [`Self::send_receive`].
    pub fn prepare_send_receive(&mut self) -> Result<()> {
        let Some(DeviceSession { team, loaded, .. }) = self.device.as_deref_mut() else {
            return Ok(());
        };
        loaded.message_kernel(team).map(drop)
    }
}

/// The error for a receive of `receiver` that found another message of `sender` than it expected.
pub(super) fn mismatch(receiver: Rank, sender: Rank, report: &Report) -> Error {
    let [expected, sent] = [report.ours, report.theirs].map(|[bytes, _, dtype, blocks]| {
        let dtype = DType::ALL.get(dtype as usize).copied().unwrap_or(DType::U8);
        let count = bytes / dtype.size() as u64;
        [
            ("dtype", dtype.to_string()),
            ("count", count.to_string()),
            ("limit on blocks", blocks.to_string()),
        ]
    });
    let field = (0..2).find(|&field| sent[field] != expected[field]).unwrap_or(2);
    let sides = [
        (sender, format!("{} sent", sent[field].1)),
        (receiver, format!("{} expected", expected[field].1)),
    ];
    Error::mismatch("a message", sent[field].0, sides)
}
