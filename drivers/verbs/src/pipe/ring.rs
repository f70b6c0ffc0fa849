//! The bounce buffer of one pair, for results and for memory that has no key.

use std::sync::Arc;

use symheap_core::{Fault, Span};

use crate::memory::{Page, Pinned};
use crate::nic::Nic;
use crate::sys::{self, ibv_sge};

/// So many of the longest loans fit, which lets copying overlap with sending.
const PARTS: usize = 8;

/// Most pairs carry little that is not in the heap, and never need more than the first.
const SMALL: usize = PARTS * size_of::<Page>();
const LARGE: usize = 1 << 20;

const ALIGN: usize = 64;

/// A part of the ring. They are given back in the order in which they were taken.
#[derive(Clone, Copy)]
pub struct Slot {
    pub span: Span,
    end: usize,
}

pub struct Ring {
    memory: Pinned,
    /// Both count on past the ring's end.
    taken: usize,
    returned: usize,
    may_grow: bool,
}

impl Ring {
    pub fn new(nic: &Arc<Nic>) -> Result<Self, Fault> {
        let memory = Pinned::new(nic, SMALL, sys::IBV_ACCESS_LOCAL_WRITE)?;
        Ok(Self { memory, taken: 0, returned: 0, may_grow: true })
    }

    /// Room for `wanted` bytes or, if those are more than a page, for some of them. `None` until
    /// earlier slots are back.
    #[inline]
    pub fn take(&mut self, wanted: usize, nic: &Arc<Nic>) -> Option<Slot> {
        if wanted > SMALL / PARTS && self.may_grow {
            self.grow(nic)?;
        }
        let Span { address, bytes: size } = self.memory.region.span;
        let bytes = wanted.min(size / PARTS);
        let wraps = self.taken % size + bytes > size;
        let start = if wraps { self.taken.next_multiple_of(size) } else { self.taken };
        let end = start + bytes.next_multiple_of(ALIGN);
        (end - self.returned <= size).then(|| {
            self.taken = end;
            Slot { span: Span { address: address + start % size, bytes }, end }
        })
    }

    /// If no more can be pinned, the small ring does the job in more steps.
    fn grow(&mut self, nic: &Arc<Nic>) -> Option<()> {
        (self.taken == self.returned).then(|| {
            self.may_grow = false;
            if let Ok(memory) = Pinned::new(nic, LARGE, sys::IBV_ACCESS_LOCAL_WRITE) {
                self.memory = memory;
            }
        })
    }

    #[inline]
    pub fn entry(&self, slot: Slot) -> ibv_sge {
        self.memory.region.entry(slot.span)
    }

    #[inline]
    pub fn give_back(&mut self, slot: Slot) {
        self.returned = slot.end;
    }
}
