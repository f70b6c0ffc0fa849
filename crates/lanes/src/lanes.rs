//! One rank's ways to every other rank of its world.

mod link;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use symheap_bootstrap::Liveness;
use symheap_core::{Deadline, Driver, Ending, Error, Fault, Link, Rank, Request, Result, Ticket};
use symheap_heap::{Block, Door, Exporter, Heap, PeerHeap, fetch_process};

use crate::lease::Retired;
use crate::linked::Linked;
use crate::nameplate::{self, Nameplate};
use crate::{mapped, word_at};

/// A process breaks its connections a moment before it counts as dead, or its last words arrive.
const DEATH_LAG: Duration = Duration::from_millis(50);

/// What a rank tells the others at start-up.
#[derive(Serialize, Deserialize)]
pub struct Card {
    door: Door,
    limit: usize,
    nameplate: usize,
    /// `None` if the rank shares no memory.
    nonce: Option<u64>,
}

/// How a rank's process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It called `exit`, with any status, or there is no telling.
    Exited,
    /// It was killed or crashed, or its host fell silent.
    Killed,
}

enum Lane {
    Own,
    Mapped { heap: PeerHeap, nameplate: usize },
    Link(Arc<Linked>),
}

/// This rank's heap, and the lane to each rank.
pub struct Lanes {
    heap: Arc<Heap>,
    lanes: Vec<Lane>,
    linked: Option<Arc<Linked>>,
    liveness: Arc<Liveness>,
    exporter: Exporter,
    nameplate: Arc<Nameplate>,
    pub(crate) retired: Mutex<Vec<Retired>>,
}

impl Lanes {
    /// Creates this rank's heap and offers it to peers.
    pub fn open(
        rank: Rank,
        driver: Arc<dyn Driver>,
        link: Option<Arc<dyn Link>>,
        limit: usize,
    ) -> Result<Self> {
        let heap = Heap::new(rank, driver, link.clone(), limit)?;
        let linked = link.map(|link| Arc::new(Linked::new(link)));
        Ok(Self {
            nameplate: Nameplate::new(&heap, linked.clone())?,
            exporter: Exporter::start(heap.clone()).map_err(|fault| fault.on(rank))?,
            heap,
            lanes: Vec::new(),
            linked,
            liveness: Arc::default(),
            retired: Mutex::default(),
        })
    }

    /// What peers need. If `link_only`, all of this rank's traffic takes the link.
    pub fn card(&self, link_only: bool) -> Card {
        Card {
            door: self.exporter.door().clone(),
            limit: self.heap.limit(),
            nameplate: self.nameplate.block.offset(),
            nonce: (!link_only).then_some(self.nameplate.nonce),
        }
    }

    /// Chooses a lane to each rank, given every rank's card. Of a heap that may grow larger than
    /// ours, no more than `affordable` bytes are reserved.
    pub fn connect(&mut self, cards: &[Card], affordable: usize, deadline: Deadline) -> Result<()> {
        let rank = self.rank();
        let shares_memory = cards[rank.index()].nonce.is_some();
        // Starting after our own rank keeps all from asking the same peer at once.
        for peer in (rank.index()..cards.len()).chain(0..rank.index()) {
            let limit = cards[peer].limit.min(affordable.max(self.heap.limit()));
            let lane = self.choose(peer.into(), (&cards[peer], limit), shares_memory, deadline)?;
            self.lanes.push(lane);
        }
        self.lanes.rotate_right(rank.index());
        Ok(())
    }

    fn choose(
        &self,
        peer: Rank,
        (card, limit): (&Card, usize),
        shares_memory: bool,
        deadline: Deadline,
    ) -> Result<Lane> {
        let rank = self.rank();
        if peer == rank {
            return Ok(Lane::Own);
        }
        // A link that sees deaths needs no descriptor for each process.
        let is_watched = !(shares_memory && card.nonce.is_some()) && self.endings().is_some();
        let is_near =
            !is_watched && fetch_process(rank, peer, &card.door, &self.liveness, deadline)?;
        if is_near && shares_memory && card.nonce.is_some() {
            let chunks = card.door.chunks(rank, peer, self.liveness.clone());
            let heap = PeerHeap::new(&self.heap, chunks, limit)?;
            let nameplate = heap.address(card.nameplate, nameplate::BYTES, deadline.remaining())?;
            // SAFETY: the nameplate was just mapped, and blocks are aligned.
            let nonce = unsafe { word_at(nameplate + nameplate::NONCE) }.load(Ordering::Acquire);
            if card.nonce == Some(nonce) {
                return Ok(Lane::Mapped { heap, nameplate });
            }
        }
        self.linked.clone().map(Lane::Link).ok_or_else(|| {
            let reason = "it has ended, or shares no memory with this rank and there is no link; \
                          run all ranks on one host, in one network namespace";
            let what = format!("a lane from rank {rank} to rank {peer}");
            Error::Unavailable { what, reason: reason.to_owned() }
        })
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.heap.rank()
    }

    /// This rank's heap.
    pub fn heap(&self) -> &Arc<Heap> {
        &self.heap
    }

    /// Who is alive.
    pub fn liveness(&self) -> &Arc<Liveness> {
        &self.liveness
    }

    /// The name of the link, if there is one.
    pub fn link_name(&self) -> Option<&'static str> {
        self.linked.as_ref().map(|linked| linked.link.name())
    }

    /// Whether loads and stores reach `peer`.
    pub fn is_mapped(&self, peer: Rank) -> bool {
        !matches!(self.lanes[peer.index()], Lane::Link(_))
    }

    /// A block at any offset, of which the first `cleared` bytes are zero.
    pub fn allocate(&self, bytes: usize, cleared: usize) -> Result<Block> {
        self.reclaim();
        self.heap.allocate(bytes, cleared)
    }

    /// Where `bytes` at `offset` of a peer's heap are in this process; `None` if only a link
    /// reaches them. Waits for the peer only if its heap has grown past what is mapped.
    #[inline]
    pub fn address(
        &self,
        peer: Rank,
        offset: usize,
        bytes: usize,
        timeout: Duration,
    ) -> Result<Option<usize>> {
        match &self.lanes[peer.index()] {
            Lane::Own => Ok(Some(self.heap.base() + offset)),
            Lane::Mapped { heap, .. } => heap.address(offset, bytes, timeout).map(Some),
            Lane::Link(_) => Ok(None),
        }
    }

    /// Starts `request`. Returns no ticket if it is complete already.
    ///
    /// # Safety
    /// The peer allows the access to its side, and words are aligned. The local side stays valid
    /// until the ticket completes or is [recalled](Self::recall).
    #[inline]
    pub unsafe fn post(
        &self,
        peer: Rank,
        request: Request,
        timeout: Duration,
    ) -> Result<Option<Ticket>> {
        let (remote, bytes) = request.remote();
        let address = match &self.lanes[peer.index()] {
            Lane::Own => self.heap.base() + remote.offset,
            Lane::Mapped { heap, .. } => heap.address(remote.offset, bytes, timeout)?,
            Lane::Link(linked) => {
                // SAFETY: passed on to the caller.
                let posted = unsafe { linked.post(peer, request) };
                return posted.map(Some).map_err(|fault| self.blame(peer, fault));
            }
        };
        // SAFETY: the remote side is mapped at `address`; the rest is the caller's promise.
        unsafe { mapped::perform(request, address) };
        Ok(None)
    }

    /// Whether the request behind `ticket` has taken effect.
    pub fn is_complete(&self, peer: Rank, ticket: Ticket) -> Result<bool> {
        let Some(linked) = &self.linked else { return Ok(true) };
        linked.link.is_complete(peer, ticket).map_err(|fault| self.blame(peer, fault))
    }

    /// Makes sure that the request behind `ticket` touches local memory no more.
    pub fn recall(&self, peer: Rank, ticket: Ticket) {
        if let Some(linked) = &self.linked {
            linked.recall(peer, ticket);
        }
    }

    /// The last request that a link has taken for `peer`.
    pub fn last_ticket(&self, peer: Rank) -> Option<Ticket> {
        self.linked.as_ref()?.last_ticket(peer)
    }

    /// The ranks whose processes have ended, in the order in which that was seen.
    pub fn ended(&self) -> impl Iterator<Item = (Rank, Fate)> {
        let linked = self.endings().into_iter().flatten().map(|(rank, ending)| {
            (rank, if ending == Ending::Killed { Fate::Killed } else { Fate::Exited })
        });
        let near = self.liveness.dead().into_iter().map(|rank| match self.lanes[rank.index()] {
            Lane::Mapped { nameplate, .. }
                // SAFETY: a mapping outlives the process that it came from.
                if unsafe { word_at(nameplate + nameplate::EXITED) }.load(Ordering::Acquire) != 0 =>
            {
                (rank, Fate::Exited)
            }
            Lane::Link(_) => (rank, Fate::Exited),
            _ => (rank, Fate::Killed),
        });
        near.chain(linked)
    }

    #[cold]
    fn blame(&self, peer: Rank, fault: Fault) -> Error {
        if let Some(ending) = self.ending_of(peer) {
            return ending;
        }
        std::thread::sleep(DEATH_LAG);
        match self.liveness.dead().contains(&peer) {
            true => Error::Died { rank: peer },
            false => fault.on(self.rank()),
        }
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        if let Some(linked) = self.linked.as_ref().filter(|_| self.heap.check_not_forked().is_ok())
        {
            linked.settle();
            linked.link.close();
        }
    }
}
