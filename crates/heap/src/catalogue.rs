//! A list of a device heap's chunks in its owner's host heap, for peers on other hosts. They cannot
//! ask at its door, but a link reads the list, and a fabric handle is plain bytes.

use symheap_core::{Fault, Handle, Result};

use crate::Block;
use crate::heap::{GROWTH, Heap};
use crate::wire::Granted;

/// Has a place for each chunk that a heap can grow by.
pub struct Catalogue(Block);

impl Catalogue {
    /// The bytes of one chunk's entry.
    pub const ENTRY: usize = 128;

    /// An empty list in `host`, for a heap of `limit` bytes.
    pub fn new(host: &std::sync::Arc<Heap>, limit: usize) -> Result<Self> {
        host.allocate(Self::place(limit) + Self::ENTRY, 0).map(Self)
    }

    /// Where it starts in the host heap.
    pub fn offset(&self) -> usize {
        self.0.offset()
    }

    /// Where, from the start, the entry of the chunk at `offset` is.
    pub fn place(offset: usize) -> usize {
        offset / GROWTH * Self::ENTRY
    }

    /// The length and the handle of the chunk that `entry` lists.
    pub fn read(entry: &[u8]) -> Result<(usize, Handle), Fault> {
        let Granted { bytes, data } = postcard::from_bytes(entry)
            .map_err(|error| Fault::new("read a peer's list of chunks", error))?;
        Ok((bytes, Handle { descriptor: None, data }))
    }

    /// The entry that lists a chunk. One of all zeros lists no bytes.
    pub fn entry(bytes: usize, handle: Handle) -> Result<[u8; Self::ENTRY], Fault> {
        let mut entry = [0; Self::ENTRY];
        postcard::to_slice(&Granted { bytes, data: handle.data }, &mut entry)
            .map_err(|error| Fault::new("list a chunk for other hosts", error))?;
        Ok(entry)
    }

    pub(crate) fn add(&self, offset: usize, bytes: usize, handle: Handle) -> Result<(), Fault> {
        let entry = Self::entry(bytes, handle)?;
        let (from, to) = (entry.as_ptr() as usize, self.0.address() + Self::place(offset));
        // SAFETY: the block has a place for each chunk, which no peer reads before it has been
        // given an offset in that chunk.
        unsafe { self.0.heap().driver().copy(from, to, Self::ENTRY) }
    }
}
