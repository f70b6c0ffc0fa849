//! The host's end of a team's ring of requests.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use symheap_core::{Error, Fault, MemoryKind, Remote, Request, Result, Span, Ticket};
use symheap_device::ring::{self, PHASES, POSTED, SLOTS, Slot};
use symheap_gpu::{Gpu, Pinned};

use crate::device::DeviceTeam;

pub struct Ring {
    slots: Pinned,
    /// How many requests have been taken.
    taken: u64,
    /// The last get from each member that may be unanswered.
    gets: Vec<(usize, Ticket)>,
    /// Once a request is lost, no signal may vouch for it.
    is_broken: bool,
}

impl Ring {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self, Fault> {
        let slots = gpu.pinned(SLOTS * size_of::<Slot>())?;
        Ok(Self { slots, taken: 0, gets: Vec::new(), is_broken: false })
    }

    /// Where kernels find it.
    pub fn slots(&self) -> usize {
        self.slots.device()
    }

    /// Posts what is in the ring now, and says whether there was anything.
    pub fn forward(&mut self, team: &DeviceTeam) -> bool {
        let mut count = 0;
        while count < SLOTS
            && let Some(request) = self.take()
        {
            count += 1;
            if self.is_broken {
                continue;
            }
            match self.post(team, &request) {
                // Whoever still needs that member will find that it has gone.
                Ok(()) | Err(Error::Died { .. } | Error::Left { .. }) => {}
                Err(error) => {
                    self.is_broken = true;
                    team.fail_last(error);
                }
            }
        }
        if count > 0 {
            team.group.lanes().flush();
        }
        count > 0
    }

    /// Whether a get may yet write to this rank's memory.
    pub fn awaits_answers(&self, team: &DeviceTeam) -> bool {
        team.group.peers().any(|member| self.awaits_answer(team, member))
    }

    /// A get only refreshes a copy of the member's history, so one at a time is enough.
    fn awaits_answer(&self, team: &DeviceTeam, member: usize) -> bool {
        let (lanes, peer) = (team.group.lanes(), team.group.rank_of(member));
        self.gets
            .iter()
            .any(|&(from, it)| from == member && lanes.is_complete(peer, it) == Ok(false))
    }

    fn take(&mut self) -> Option<ring::Request> {
        let (index, lap) = (self.taken as usize % SLOTS, self.taken / SLOTS as u64 * PHASES);
        // SAFETY: the pinned memory is aligned and has that many slots, which are all atomics.
        let slot = unsafe { &*(self.slots.host() as *const Slot).add(index) };
        (slot.turn.load(Acquire) == lap + POSTED).then(|| {
            let request = bytemuck::cast(slot.request.each_ref().map(|word| word.load(Relaxed)));
            slot.turn.store(lap + PHASES, Release);
            self.taken += 1;
            request
        })
    }

    fn post(&mut self, team: &DeviceTeam, request: &ring::Request) -> Result<()> {
        let (group, lanes, member) = (&team.group, team.group.lanes(), request.member as usize);
        let garbled = || super::garbled(team);
        let peer = (member < group.size()).then(|| group.rank_of(member)).ok_or_else(garbled)?;
        let place = |key| Remote::unpack(key).ok_or_else(garbled);
        // SAFETY: the library's kernels name only memory that is leased to the team, which the
        // members keep until our farewell. That follows our puts, and see `awaits_answers`.
        let post = |request| unsafe { lanes.post(peer, request, Duration::ZERO) };

        if let ring::PUT | ring::GET = request.transfer {
            let (local, remote) = (place(request.local)?, place(request.remote)?);
            let heap =
                if local.kind == MemoryKind::Host { lanes.heap() } else { team.lanes().heap() };
            let local = Span { address: heap.base() + local.offset, bytes: request.bytes as usize };
            if request.transfer == ring::PUT {
                post(Request::Put { from: local, to: remote })?;
            } else if !self.awaits_answer(team, member)
                && let Some(ticket) = post(Request::Get { from: remote, to: local })?
            {
                self.gets.retain(|&(from, _)| from != member);
                self.gets.push((member, ticket));
            }
        }
        if request.change == ring::SET {
            post(Request::Signal { to: place(request.word)?, value: request.value })?;
        }
        Ok(())
    }
}
