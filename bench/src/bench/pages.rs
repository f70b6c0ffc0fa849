//! Ordinary memory, on transparent huge pages where the kernel allows, as the peers have it.

use std::io;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapMut};
use symheap::Element;

const HUGE_PAGE: usize = 2 << 20;

pub struct Pages<T> {
    map: MmapMut,
    /// The bytes before the first huge page.
    skipped: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Pages<T> {
    pub fn zeroed(len: usize) -> io::Result<Self> {
        let pages = len.checked_mul(size_of::<T>()).map(|bytes| bytes.div_ceil(HUGE_PAGE) + 1);
        let bytes = pages.and_then(|pages| pages.checked_mul(HUGE_PAGE));
        let map = MmapMut::map_anon(bytes.ok_or(io::ErrorKind::OutOfMemory)?)?;
        // Small pages will do where huge ones are turned off.
        let _ = map.advise(Advice::HugePage);
        let skipped = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        Ok(Self { map, skipped, len, element: PhantomData })
    }
}

impl<T: Element> Deref for Pages<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the map has `len` aligned elements there, and any bits are a valid `Element`.
        unsafe { std::slice::from_raw_parts(self.map[self.skipped..].as_ptr().cast(), self.len) }
    }
}

impl<T: Element> DerefMut for Pages<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let first = self.map[self.skipped..].as_mut_ptr();
        // SAFETY: as in `deref`, and the map is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(first.cast(), self.len) }
    }
}
