//! Places in a peer's memory, and the one word in which they travel.

use crate::MemoryKind;

const OFFSET_BITS: u32 = 48;
const SPACE_BITS: u32 = 14;
const PROCESS: u64 = (1 << SPACE_BITS) - 1;

/// What an offset counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// The start of the peer's heap of that kind.
    Heap,
    /// The start of memory that the peer has registered under this number, from 1 to
    /// [`Space::LAST_REGION`].
    Region(u16),
    /// Nothing: it is an address of the peer's process, for which there is no key.
    Process,
}

impl Space {
    /// The highest number of a region.
    pub const LAST_REGION: u16 = PROCESS as u16 - 1;
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// Where that memory lives.
    pub kind: MemoryKind,
    /// What `offset` counts from.
    pub space: Space,
    /// In bytes, below 2^48.
    pub offset: usize,
}

impl Remote {
    /// A word that is the key of no place.
    pub const NOWHERE: u64 = u64::MAX;

    /// A place in the peer's heap of `kind`.
    #[inline]
    pub const fn in_heap(kind: MemoryKind, offset: usize) -> Self {
        Self { kind, space: Space::Heap, offset }
    }

    /// A place in the peer's host heap.
    #[inline]
    pub const fn host(offset: usize) -> Self {
        Self::in_heap(MemoryKind::Host, offset)
    }

    /// The place that is `bytes` further on.
    #[inline]
    #[must_use]
    pub const fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    /// The packed key: from the top, 2 bits of kind, 14 of space and 48 of offset. Adding bytes to
    /// it gives the key of a later place.
    #[inline]
    pub const fn pack(self) -> u64 {
        let space = match self.space {
            Space::Heap => 0,
            Space::Region(number) => number as u64,
            Space::Process => PROCESS,
        };
        ((self.kind as u64) << SPACE_BITS | space) << OFFSET_BITS | self.offset as u64
    }

    /// `None` if the key is of no known kind of memory.
    #[inline]
    pub fn unpack(key: u64) -> Option<Self> {
        let kind = *MemoryKind::ALL.get((key >> (SPACE_BITS + OFFSET_BITS)) as usize)?;
        let space = match key >> OFFSET_BITS & PROCESS {
            0 => Space::Heap,
            PROCESS => Space::Process,
            number => Space::Region(number as u16),
        };
        Some(Self { kind, space, offset: (key & ((1 << OFFSET_BITS) - 1)) as usize })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_keeps_the_kind_of_memory_in_every_space() {
        let spaces =
            [Space::Heap, Space::Region(1), Space::Region(Space::LAST_REGION), Space::Process];
        for (&kind, space) in MemoryKind::ALL.iter().flat_map(|kind| spaces.map(|it| (kind, it))) {
            let place = Remote { kind, space, offset: (1 << 48) - 9 };
            assert_eq!(Remote::unpack(place.pack() + 8), Some(place.plus(8)));
        }
        assert_eq!(Remote::in_heap(MemoryKind::Device, 5).pack(), 0x4000_0000_0000_0005);
        assert_eq!(Remote::unpack(Remote::NOWHERE), None);
    }
}
