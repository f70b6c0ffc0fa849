//! The buffers of a case: on the heap or not, between guards, and reached only by copies.

use std::ops::Range;

use fastrand::Rng;
use symheap::{Buffer, DType, DeviceMemory, Gpu, Input, Output, RawSlice, Result, Stream, Team};

use super::bits::{Bits, pack_all, poison, unpack_all};

/// The most elements before a buffer. Their number varies, and with it the buffer's alignment.
const GUARD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Heap,
    Ordinary,
    /// Each buffer is on the heap of every other rank.
    Mixed,
}

impl Placement {
    pub const ALL: [Self; 3] = [Self::Heap, Self::Ordinary, Self::Mixed];
}

/// How a call is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Blocking,
    Started,
    Raw,
}

impl Form {
    pub const ALL: [Self; 3] = [Self::Blocking, Self::Started, Self::Raw];
}

/// A `Vec` or a heap buffer.
pub trait Store<T: Bits>: Input<T> + Output<T> + Send {
    fn bits(&self) -> Result<Vec<u64>>;
    fn set(&mut self, start: usize, elements: &[T]) -> Result<()>;
    fn start(&mut self) -> *mut T;
    fn view(&self, range: Range<usize>) -> Result<Box<dyn Input<T> + '_>>;
    fn view_mut(&mut self, range: Range<usize>) -> Result<Box<dyn Output<T> + '_>>;
}

impl<T: Bits> Store<T> for Vec<T> {
    fn bits(&self) -> Result<Vec<u64>> {
        Ok(unpack_all(self))
    }

    fn set(&mut self, start: usize, elements: &[T]) -> Result<()> {
        self[start..][..elements.len()].copy_from_slice(elements);
        Ok(())
    }

    fn start(&mut self) -> *mut T {
        self.as_mut_ptr()
    }

    fn view(&self, range: Range<usize>) -> Result<Box<dyn Input<T> + '_>> {
        Ok(Box::new(&self[range]))
    }

    fn view_mut(&mut self, range: Range<usize>) -> Result<Box<dyn Output<T> + '_>> {
        Ok(Box::new(&mut self[range]))
    }
}

impl<T: Bits> Store<T> for Buffer<T> {
    fn bits(&self) -> Result<Vec<u64>> {
        self.to_vec()?.bits()
    }

    fn set(&mut self, start: usize, elements: &[T]) -> Result<()> {
        self.write(start, elements)
    }

    fn start(&mut self) -> *mut T {
        self.as_mut_ptr()
    }

    fn view(&self, range: Range<usize>) -> Result<Box<dyn Input<T> + '_>> {
        Ok(Box::new(self.part(range)?))
    }

    fn view_mut(&mut self, range: Range<usize>) -> Result<Box<dyn Output<T> + '_>> {
        Ok(Box::new(self.part_mut(range)?))
    }
}

/// Makes the arrays of one case. All members of the team make theirs in the same order.
pub struct Memory {
    pub team: Team,
    /// This rank by itself.
    pub alone: Team,
    pub gpu: Option<Gpu>,
    /// For raw calls.
    pub stream: Stream,
    pub placement: Placement,
    pub form: Form,
    /// Whether a raw call is to be replayed from a graph.
    pub is_captured: bool,
    pub rng: Rng,
}

impl Memory {
    /// An array within a symmetric allocation. No member's is longer than `longest`.
    pub fn symmetric<T: Bits>(&mut self, bits: &[u64], longest: usize) -> Result<Array<T>> {
        // A started call takes a whole buffer, whose length may differ from rank to rank.
        if self.form == Form::Started || self.placement == Placement::Ordinary {
            return self.local(bits);
        }
        let buffer = self.team.allocate(longest + 2 * GUARD)?;
        let (is_on_heap, layout) = self.lay_out(bits);
        layout.fill(is_on_heap.then_some(buffer), self.foreign_gpu())
    }

    /// An array that this rank allocates by itself.
    pub fn local<T: Bits>(&mut self, bits: &[u64]) -> Result<Array<T>> {
        let (is_on_heap, layout) = self.lay_out(bits);
        let buffer = is_on_heap.then(|| self.alone.allocate(layout.len())).transpose()?;
        layout.fill(buffer, self.foreign_gpu())
    }

    /// Most raw calls on a GPU get device memory like a framework's, where others get a `Vec`.
    fn foreign_gpu(&mut self) -> Option<&Gpu> {
        let is_foreign = self.rng.u8(..4) > 0 && self.form == Form::Raw;
        self.gpu.as_ref().filter(|_| is_foreign)
    }

    fn lay_out<'a>(&mut self, bits: &'a [u64]) -> (bool, Layout<'a>) {
        let (rank, random) = (self.team.rank().index(), self.rng.usize(..1 << 20));
        let is_on_heap = match self.placement {
            Placement::Mixed => (rank + random).is_multiple_of(2),
            placement => placement == Placement::Heap,
        };
        let (before, after) = match self.form {
            Form::Started => (0, 0),
            _ => (1 + (rank + random / 2) % GUARD, GUARD),
        };
        (is_on_heap, Layout { before, bits, after })
    }
}

struct Layout<'a> {
    before: usize,
    bits: &'a [u64],
    after: usize,
}

impl Layout<'_> {
    fn len(&self) -> usize {
        self.before + self.bits.len() + self.after
    }

    fn fill<T: Bits>(&self, buffer: Option<Buffer<T>>, gpu: Option<&Gpu>) -> Result<Array<T>> {
        let range = self.before..self.before + self.bits.len();
        let len = buffer.as_ref().map_or(self.len(), Buffer::len);
        let mut elements = vec![T::pack(poison(T::DTYPE)); len];
        elements[range.clone()].copy_from_slice(&pack_all(self.bits));
        let gpu = gpu.filter(|_| buffer.is_none());
        let mut foreign = gpu.map(|gpu| gpu.allocate(len * size_of::<T>())).transpose()?;
        foreign.iter_mut().try_for_each(|memory| memory.write(0, &elements))?;
        let store: Box<dyn Store<T>> = match buffer {
            Some(mut buffer) => buffer.write(0, &elements).map(|()| Box::new(buffer))?,
            None => Box::new(elements),
        };
        Ok(Array { store, foreign, range })
    }
}

/// One buffer of a call, and the guards around it.
pub struct Array<T: Bits> {
    store: Box<dyn Store<T>>,
    /// Takes the place of the store.
    foreign: Option<DeviceMemory>,
    range: Range<usize>,
}

impl<T: Bits> Array<T> {
    pub fn input(&self) -> Result<Box<dyn Input<T> + '_>> {
        self.store.view(self.range.clone())
    }

    pub fn output(&mut self) -> Result<Box<dyn Output<T> + '_>> {
        self.store.view_mut(self.range.clone())
    }

    pub fn raw(&mut self) -> RawSlice {
        self.raw_part(0..self.range.len())
    }

    pub fn raw_part(&mut self, part: Range<usize>) -> RawSlice {
        let start =
            self.foreign.as_ref().map_or(self.store.start(), |memory| memory.as_ptr().cast());
        let start = start.wrapping_add(self.range.start + part.start);
        RawSlice::new(start.cast(), part.len(), T::DTYPE)
    }

    pub fn write(&mut self, bits: &[u64]) -> Result<()> {
        match &mut self.foreign {
            Some(memory) => memory.write(self.range.start * size_of::<T>(), &pack_all::<T>(bits)),
            None => self.store.set(self.range.start, &pack_all(bits)),
        }
    }

    pub fn clear(&mut self) -> Result<()> {
        self.write(&vec![0; self.range.len()])
    }

    /// Hands the memory to a started call, until it is [restored](Self::restore).
    pub fn lend(&mut self) -> Box<dyn Store<T>> {
        std::mem::replace(&mut self.store, Box::new(Vec::new()))
    }

    pub fn restore(&mut self, store: Box<dyn Store<T>>) {
        self.store = store;
    }

    pub fn image(&self) -> Result<Image> {
        let all = match &self.foreign {
            Some(memory) => {
                let mut elements = vec![T::default(); memory.bytes() / size_of::<T>()];
                memory.read(0, &mut elements).map(|()| unpack_all(&elements))
            }
            None => self.store.bits(),
        };
        Ok(Image { dtype: T::DTYPE, all: all?, range: self.range.clone() })
    }
}

/// A copy of an array and its guards.
pub struct Image {
    pub dtype: DType,
    all: Vec<u64>,
    range: Range<usize>,
}

impl Image {
    pub fn of<T: Bits>(elements: &[T]) -> Self {
        Self { dtype: T::DTYPE, all: unpack_all(elements), range: 0..elements.len() }
    }

    pub fn elements(&self) -> &[u64] {
        &self.all[self.range.clone()]
    }

    /// The first guard that was overwritten: its index, counted from the first element, and bits.
    pub fn broken_guard(&self) -> Option<(isize, u64)> {
        let mut guards = (0..self.range.start).chain(self.range.end..self.all.len());
        let index = guards.find(|&index| self.all[index] != poison(self.dtype))?;
        Some((index as isize - self.range.start as isize, self.all[index]))
    }
}
