//! Gets one-sided work onto a stream, and knows when it has run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::ThreadId;
use std::time::Duration;

use symheap_core::{Fault, Result};
use symheap_gpu::{Event, Gpu, Kernel, OwnedStream, Pinned, Stream};

use super::{DeviceWindow, Errand};
use crate::device::{DeviceTeam, Program};
use crate::group::{Awaited, Wait};

/// What the windows of a team share.
pub struct Carrier {
    pub(super) transfer: Kernel,
    pub(super) atomic: Kernel,
    pub(super) wait_until: Kernel,
    /// For each member.
    pub(super) has_atomics: Vec<bool>,
    idle: Mutex<Vec<Courier>>,
    marks: Mutex<Vec<Arc<Mark>>>,
}

/// What one thread needs to wait for an operation. Nothing on its stream ever waits for a peer.
struct Courier {
    stream: OwnedStream,
    /// Takes a word from the device.
    slot: Pinned,
}

/// The end of the last operation on a caller's stream.
struct Mark {
    /// A vendor's handle for "this thread's stream" is the same in all threads.
    stream: (Stream, ThreadId),
    event: Event,
}

impl Courier {
    fn new(gpu: &Arc<Gpu>) -> Result<Self, Fault> {
        Ok(Self { stream: gpu.stream()?, slot: gpu.pinned(size_of::<u64>())? })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Carrier {
    pub(super) fn new(team: &DeviceTeam, gpus: impl Iterator<Item = [u8; 16]>) -> Result<Self> {
        let (gpu, program) = (team.gpu(), Program::one_sided());
        // A GPU that is mapped but not seen is across a fabric, and those all have atomics.
        let has_atomics = |uuid| Ok(gpu.peer_access(uuid)?.is_none_or(|access| access.atomics));
        Ok(Self {
            transfer: team.kernel(&program, "symheap_transfer")?,
            atomic: team.kernel(&program, "symheap_atomic")?,
            wait_until: team.kernel(&program, "symheap_wait_until")?,
            has_atomics: gpus.map(has_atomics).collect::<Result<_, _>>().map_err(team.blame())?,
            idle: Mutex::new(vec![Courier::new(gpu).map_err(team.blame())?]),
            marks: Mutex::default(),
        })
    }

    fn mark(&self, gpu: &Arc<Gpu>, stream: Stream) -> Result<(), Fault> {
        let (mut marks, key) = (lock(&self.marks), (stream, std::thread::current().id()));
        if let Some(mark) = marks.iter().find(|mark| mark.stream == key) {
            return gpu.record(&mark.event, stream, false);
        }
        marks.retain(|mark| gpu.has_happened(&mark.event) != Ok(true));
        let event = gpu.event()?;
        gpu.record(&event, stream, false)?;
        marks.push(Mark { stream: key, event }.into());
        Ok(())
    }

    pub(super) fn quiet(&self, team: &DeviceTeam, timeout: Duration) -> Result<()> {
        let marks = lock(&self.marks).clone();
        marks.iter().try_for_each(|mark| team.wait_for(&mark.event, "quiet", timeout))
    }
}

impl DeviceTeam {
    /// Waits until `event` has happened, or else fails the team.
    pub(crate) fn wait_for(
        &self,
        event: &Event,
        operation: &'static str,
        timeout: Duration,
    ) -> Result<()> {
        let wait = Wait { operation, awaited: Awaited::Member(self.group.me()), timeout };
        let waited = self.group.wait(wait, || self.gpu().has_happened(event).map_err(self.blame()));
        waited.map_err(|error| self.group.fail(error)).and_then(|()| self.check())
    }
}

impl DeviceWindow {
    /// Has `queue` put work on the caller's `stream`, and returns at once.
    pub(super) fn leave_on(
        &self,
        stream: Stream,
        queue: impl FnOnce(Stream) -> Result<(), Fault>,
    ) -> Result<()> {
        let gpu = self.team.gpu();
        let queued = gpu.capture_id(stream).and_then(|capture| {
            queue(stream)?;
            capture.map_or_else(|| self.carrier.mark(gpu, stream), |_| Ok(()))
        });
        queued.map_err(|fault| self.team.group.fail(self.team.blame()(fault)))
    }

    /// Has `queue` put work on the errand's stream, and waits for it. Returns the word that the
    /// work has left in the pinned memory that `queue` is given.
    pub(super) fn carry_out(
        &self,
        errand: Errand,
        queue: impl FnOnce(Stream, &Pinned) -> Result<(), Fault>,
    ) -> Result<u64> {
        let (team, gpu) = (&self.team, self.team.gpu());
        let run = || {
            let idle = lock(&self.carrier.idle).pop();
            let courier = idle.map_or_else(|| Courier::new(gpu), Ok)?;
            let stream = errand.stream.unwrap_or(courier.stream.handle());
            // What was queued before an error still uses the caller's memory.
            queue(stream, &courier.slot).and(gpu.synchronize(stream))?;
            // SAFETY: the slot is aligned, and the work that wrote it has run.
            let word = unsafe { (courier.slot.host() as *const u64).read_volatile() };
            lock(&self.carrier.idle).push(courier);
            Ok(word)
        };
        // Copies of ordinary memory wait, which another stream's capture would otherwise forbid.
        let word = gpu.with_context(run).and_then(|ran| ran);
        let word = word.map_err(|fault| team.group.fail(team.blame()(fault)))?;
        errand.stream.map_or(Ok(()), |stream| team.synchronize(stream, errand.timeout))?;
        Ok(word)
    }
}
