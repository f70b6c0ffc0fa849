//! Moves a block of registers to and from memory, whole or cut short by the end of a buffer.

use super::LINE;
use crate::Store;
use crate::vector::Vector;

/// How much of a block is in use. It is a type, so that the main loop has no trace of the tail.
pub(super) trait Extent: Copy {
    /// Loads register `index` of a block whose elements have `size` bytes.
    ///
    /// # Safety
    /// The CPU has `V`'s instruction set, and the elements in use are readable.
    unsafe fn load<V: Vector>(self, block: *const u8, index: usize, size: usize) -> V;

    /// Stores register `index` of a block whose elements have `size` bytes.
    ///
    /// # Safety
    /// The elements in use are writable, and to stream, as [`Vector::stream`] requires.
    unsafe fn store<V: Vector>(self, value: V, block: *mut u8, index: usize, size: usize);
}

/// All of it, stored this way.
#[derive(Clone, Copy)]
pub(super) struct Whole(pub Store);

impl Extent for Whole {
    #[inline(always)]
    unsafe fn load<V: Vector>(self, block: *const u8, index: usize, _: usize) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load(block.add(index * V::BYTES)) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(self, value: V, block: *mut u8, index: usize, _: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.0 {
                Store::Cached => value.store(block.add(index * V::BYTES)),
                Store::Streaming => value.stream(block.add(index * V::BYTES)),
            }
        }
    }
}

/// This many elements, fewer than a block holds.
#[derive(Clone, Copy)]
pub(super) struct First(pub usize);

impl First {
    /// The bytes in use of register `index`.
    #[inline(always)]
    fn bytes<V: Vector>(self, index: usize, size: usize) -> usize {
        (self.0 * size).saturating_sub(index * V::BYTES).min(V::BYTES)
    }
}

impl Extent for First {
    #[inline(always)]
    unsafe fn load<V: Vector>(self, block: *const u8, index: usize, size: usize) -> V {
        // SAFETY: the caller's promise; only bytes in use are read.
        unsafe {
            match self.bytes::<V>(index, size) {
                0 => V::load([0; LINE].as_ptr()),
                bytes => V::load_first(block.add(index * V::BYTES), bytes),
            }
        }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(self, value: V, block: *mut u8, index: usize, size: usize) {
        let bytes = self.bytes::<V>(index, size);
        if bytes > 0 {
            // SAFETY: the caller's promise; only bytes in use are written.
            unsafe { value.store_first(block.add(index * V::BYTES), bytes) }
        }
    }
}
