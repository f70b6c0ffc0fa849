//! The two kinds of buffer behind one trait, so that no timed loop has to choose between them.

use symheap::{Buffer, Element, Input, Output, Result, World};

use super::pages::Pages;
use crate::stop::{Stop, together};

pub trait Memory<T: Element>: Sized {
    /// All ranks call it, with the same `len`.
    fn allocate(world: &World, len: usize) -> Result<Self, Stop>;

    fn elements(&mut self) -> Result<&mut [T]>;

    /// The first `len` elements, for a call to read.
    fn input(&self, len: usize) -> Result<impl Input<T>>;

    /// The first `len` elements, for a call to write.
    fn output(&mut self, len: usize) -> Result<impl Output<T>>;

    fn filled(world: &World, len: usize, value: &dyn Fn(usize) -> T) -> Result<Self, Stop> {
        let mut memory = Self::allocate(world, len)?;
        memory.elements()?.iter_mut().enumerate().for_each(|(at, element)| *element = value(at));
        Ok(memory)
    }
}

impl<T: Element> Memory<T> for Buffer<T> {
    fn allocate(world: &World, len: usize) -> Result<Self, Stop> {
        Ok(world.allocate(len)?)
    }

    fn elements(&mut self) -> Result<&mut [T]> {
        self.as_mut_slice()
    }

    fn input(&self, len: usize) -> Result<impl Input<T>> {
        self.part(..len)
    }

    fn output(&mut self, len: usize) -> Result<impl Output<T>> {
        self.part_mut(..len)
    }
}

impl<T: Element> Memory<T> for Pages<T> {
    fn allocate(world: &World, len: usize) -> Result<Self, Stop> {
        let mut pages = together(world, reserve(world, len).map_err(Stop::Local))?;
        // Touched now, so that the next allocation sees what is left.
        pages.fill(T::default());
        Ok(pages)
    }

    fn elements(&mut self) -> Result<&mut [T]> {
        Ok(self)
    }

    fn input(&self, len: usize) -> Result<impl Input<T>> {
        Ok(&self[..len])
    }

    fn output(&mut self, len: usize) -> Result<impl Output<T>> {
        Ok(&mut self[..len])
    }
}

/// The kernel would grant more than it has, and kill a rank when the pages are touched.
fn reserve<T: Element>(world: &World, len: usize) -> Result<Pages<T>, String> {
    let (rank, bytes) = (world.rank(), len * size_of::<T>());
    let on_this_host = if world.link() == "mapped" { world.size() } else { 1 };
    let share = symheap_host::available_memory().map_or(usize::MAX, |free| free / on_this_host);
    let pages = match bytes <= share {
        true => Pages::zeroed(len).map_err(|error| error.to_string()),
        false => Err(format!("its share of the free memory is {share} bytes")),
    };
    pages.map_err(|cause| {
        format!("rank {rank} cannot allocate {bytes} bytes: {cause}; use a smaller size or shape")
    })
}
