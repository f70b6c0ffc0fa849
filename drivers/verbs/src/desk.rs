//! Handshakes. They are signals over the TCP link, so only holders of the job's tokens make any.
//!
//! That link exposes a few words for each peer, and nothing else. Both ends do the same: each
//! offers its half of the pair, connects once it has the other's, and says so. Either may begin.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use symheap_core::{Fault, Link, Rank, Remote, Request, Span, Ticket};
use symheap_tcp::TcpLink;

use crate::queue_pair::{Far, Half};

/// The words of a slot.
const PAIR: usize = 0;
const DIRECTORY_ADDRESS: usize = 1;
const DIRECTORY_KEY: usize = 2;
const STAGE: usize = 3;

type Slot = [AtomicU64; 4];

/// How far one end has come.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stage {
    Unopened,
    Offered,
    Connected,
}

pub struct Desk {
    rank: Rank,
    pub control: Arc<TcpLink>,
    slots: Box<[Slot]>,
}

impl Desk {
    /// `knock` is called with each peer that reaches a stage, under a lock of the TCP link's.
    pub fn new(
        (rank, size): (Rank, usize),
        control: Arc<TcpLink>,
        knock: impl Fn(Rank) + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let slots: Box<[Slot]> = (0..size).map(|_| Slot::default()).collect();
        let span = Span { address: slots.as_ptr() as usize, bytes: size_of_val(&*slots) };
        // SAFETY: the slots are all atomics, and we close the link before they go.
        unsafe { control.expose(Remote::host(0), span) }?;
        control.on_signal(move |offset| {
            if offset % size_of::<Slot>() == STAGE * size_of::<u64>() {
                knock(Rank::new(offset / size_of::<Slot>()));
            }
        });
        Ok(Self { rank, control, slots })
    }

    pub fn offer(&self, peer: Rank, half: Half, directory: Far) -> Result<(), Fault> {
        self.write(peer, PAIR, u64::from(half.number) << 32 | u64::from(half.first_packet))?;
        self.write(peer, DIRECTORY_ADDRESS, directory.address)?;
        self.write(peer, DIRECTORY_KEY, directory.key.into())?;
        self.announce(peer, Stage::Offered).map(drop)
    }

    /// The ticket is the TCP link's, and completes only if the peer is running.
    pub fn announce(&self, peer: Rank, stage: Stage) -> Result<Ticket, Fault> {
        self.write(peer, STAGE, stage as u64).inspect(|_| self.control.flush())
    }

    fn write(&self, peer: Rank, word: usize, value: u64) -> Result<Ticket, Fault> {
        let to = Remote::host(self.rank.index() * size_of::<Slot>() + word * size_of::<u64>());
        // SAFETY: a signal uses no local memory.
        unsafe { self.control.post(peer, Request::Signal { to, value }) }
    }

    pub fn stage_of(&self, peer: Rank) -> Stage {
        match self.slots[peer.index()][STAGE].load(Acquire) {
            0 => Stage::Unopened,
            1 => Stage::Offered,
            _ => Stage::Connected,
        }
    }

    /// What a peer has offered: its half, and where its directory is.
    pub fn offer_of(&self, peer: Rank) -> (Half, Far) {
        let [pair, address, key] = [PAIR, DIRECTORY_ADDRESS, DIRECTORY_KEY]
            .map(|word| self.slots[peer.index()][word].load(Acquire));
        let half = Half { number: (pair >> 32) as u32, first_packet: pair as u32 };
        (half, Far { address, key: key as u32 })
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        self.control.close();
    }
}
