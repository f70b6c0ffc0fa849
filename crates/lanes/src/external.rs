//! GPU memory outside the heap, which a rank offers and its peers map.

use symheap_core::{Deadline, Fault, Handle, Rank, Result};
use symheap_heap::{Catalogue, Chunks, Export, Offer, PeerHeap};

use crate::DeviceLanes;

/// How a rank on another host learns of a chunk.
pub type Entry = [u8; Catalogue::ENTRY];

/// What a peer has offered.
pub struct Offered {
    /// For asking at its door.
    pub number: u64,
    /// Its chunks in order, if it may be on another host.
    pub entries: Vec<Entry>,
    /// The length of all of them.
    pub bytes: usize,
}

impl DeviceLanes {
    /// Lets the peers on this host fetch the chunks that `export` gives.
    pub fn offer(&self, export: Export) -> Offer {
        self.exporter.offer(export)
    }

    /// A reservation of its own for what `peer` has offered.
    pub fn accept(&self, peer: Rank, offered: Offered) -> Result<PeerHeap> {
        let (rank, Offered { number, entries, bytes }) = (self.host.rank(), offered);
        let chunks = if self.host.is_mapped(peer) {
            self.doors[peer.index()].offered((rank, peer), number, self.host.liveness().clone())
        } else {
            Box::new(Listed { rank, entries })
        };
        PeerHeap::new(self.heap(), chunks, bytes)
    }
}

struct Listed {
    rank: Rank,
    entries: Vec<Entry>,
}

impl Chunks for Listed {
    fn fetch(&self, offset: usize, _: Deadline) -> Result<(usize, Handle)> {
        let mut start = 0;
        for entry in &self.entries {
            let (bytes, handle) = Catalogue::read(entry).map_err(|fault| fault.on(self.rank))?;
            if start == offset && bytes > 0 {
                return Ok((bytes, handle));
            }
            start += bytes;
        }
        Err(Fault::new("map a peer's memory", format!("no chunk starts at {offset}")).on(self.rank))
    }
}
