//! Requests for far peers. None of this calls the driver, and only a recall waits.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use symheap_core::{AtomicOp, Deadline, Fault, MemoryKind, Rank, Remote, Result, Span, Ticket};
use symheap_core::{Word, lock};

use super::outbound::Outbound;
use super::{DeviceRequest, Load, Porter, places};
use crate::linked::SETTLING;
use crate::{DeviceLanes, Lane, choose};

/// The link takes a request for each row, so narrower ones are better packed into a mailbox.
const NARROWEST_DIRECT_ROW: usize = 4096;

const POLL_EVERY: Duration = Duration::from_micros(200);

impl Porter {
    fn towards(&self, peer: Rank) -> MutexGuard<'_, Outbound> {
        let new = || Box::new(Mutex::new(Outbound::new(peer)));
        lock(self.outbound[peer.index()].get_or_init(new))
    }

    fn used(&self, peer: Rank) -> Option<MutexGuard<'_, Outbound>> {
        self.outbound[peer.index()].get().map(|outbound| lock(outbound))
    }

    fn wake_for(&self, outbound: &Outbound) {
        self.thread.get().filter(|_| outbound.needs_thread()).inspect(|thread| thread.unpark());
    }

    fn link_reaches(&self, peer: Rank, local: MemoryKind, place: Remote) -> bool {
        [self.host.rank(), peer].iter().all(|rank| self.cards[rank.index()].is_direct)
            && places::is_direct(place)
            && choose(self.host.reach(peer), local, place) == Some(Lane::Link)
    }

    pub(super) fn is_direct(&self, peer: Rank, request: &DeviceRequest) -> bool {
        match *request {
            DeviceRequest::Move(load) => {
                let local = Span { address: load.local, bytes: load.local_reach() };
                self.link_reaches(peer, load.local_kind, load.remote)
                    && (load.rows == 1 || load.row_bytes >= NARROWEST_DIRECT_ROW)
                    && (load.local_kind == MemoryKind::Host
                        || self.places.direct_key(local).is_some())
            }
            DeviceRequest::Signal { to, .. } => {
                self.cards[peer.index()].is_ordered && self.link_reaches(peer, MemoryKind::Host, to)
            }
            DeviceRequest::Atomic { .. } => false,
        }
    }
}

impl DeviceLanes {
    /// Starts a request for a far peer. Those for one peer take effect in order, and the ticket
    /// stands for the earlier ones too. Errors show when it is asked about.
    ///
    /// # Safety
    /// The local memory stays valid until the ticket completes or the peer is
    /// [recalled](Self::recall).
    pub unsafe fn post(&self, peer: Rank, mut request: DeviceRequest) -> Ticket {
        let porter = self.porter();
        if let DeviceRequest::Move(load) = &mut request {
            if load.rows == 0 || load.row_bytes == 0 {
                return Ticket(porter.towards(peer).posted);
            }
            *load = Load::joined(*load);
        }
        let (is_direct, mut outbound) = (porter.is_direct(peer, &request), porter.towards(peer));
        let ticket = outbound.post(porter, request, is_direct);
        porter.wake_for(&outbound);
        ticket
    }

    /// Starts whatever it takes for `peer`'s running kernels to see our puts so far. On a GPU that
    /// does not order a NIC's writes, that is any work of its own.
    pub fn publish(&self, peer: Rank) -> Option<Ticket> {
        let (porter, op) = (self.porter(), AtomicOp::Add(0));
        let card = &porter.cards[peer.index()];
        let outbound = porter.used(peer).filter(|_| card.is_direct && !card.is_ordered)?;
        if !outbound.has_loose_puts {
            // The order that follows them may be another thread's, and still on its way.
            return Some(Ticket(outbound.posted));
        }
        drop(outbound);
        let to = Remote::in_heap(MemoryKind::Device, card.spare);
        let request = DeviceRequest::Atomic { to, word: Word::Eight, op, previous: None };
        // SAFETY: it uses no local memory.
        Some(unsafe { self.post(peer, request) })
    }

    /// The key of `local`, on this rank's GPU, if the link moves it to and from `remote` by itself.
    pub fn direct_key(&self, local: Span, peer: Rank, remote: Remote) -> Option<Remote> {
        let porter = self.porter();
        porter
            .places
            .direct_key(local)
            .filter(|_| porter.link_reaches(peer, MemoryKind::Device, remote))
    }

    /// Moves the requests for `peer` on, and says whether that of `ticket` has taken effect.
    pub fn is_complete(&self, peer: Rank, Ticket(ticket): Ticket) -> Result<bool> {
        let (porter, mut outbound) = (self.porter(), self.porter().towards(peer));
        if ticket > outbound.completed {
            outbound.advance(porter);
            porter.wake_for(&outbound);
        }
        let is_complete = ticket <= outbound.completed;
        outbound.failure.clone().filter(|_| !is_complete).map_or(Ok(is_complete), Err)
    }

    /// The last request that was posted for `peer`.
    pub fn last_ticket(&self, peer: Rank) -> Option<Ticket> {
        self.porter().used(peer).map(|outbound| Ticket(outbound.posted))
    }

    /// Whether requests for `peer` were given up, which may yet take effect there.
    pub fn is_cut(&self, peer: Rank) -> bool {
        self.porter().used(peer).is_some_and(|outbound| outbound.failure.is_some())
    }

    /// Makes sure that the requests for `peer` up to `ticket` touch local memory no more. If they do
    /// not end within a moment, all are given up, and so are later ones.
    pub fn recall(&self, peer: Rank, ticket: Ticket) {
        let (porter, deadline) = (self.porter(), Deadline::after(SETTLING));
        let outcome = loop {
            match self.is_complete(peer, ticket) {
                Ok(false) if !deadline.has_passed() => self.host.progress(POLL_EVERY),
                outcome => break outcome,
            }
            // A link that was never started does not sleep.
            std::thread::sleep(POLL_EVERY);
        };
        if outcome == Ok(true) {
            return;
        }
        let cause = "earlier requests were given up when it did not answer; join a new world";
        let mut outbound = porter.towards(peer);
        outbound
            .fail(Fault::new(format!("reach the GPU of rank {peer}"), cause).on(self.host.rank()));
        let last_direct = outbound.last_direct;
        drop(outbound);
        last_direct.inspect(|&on_link| self.host.recall(peer, on_link));
        // These copies wait for no peer.
        while porter.towards(peer).is_copying {
            std::thread::sleep(POLL_EVERY);
        }
    }
}
