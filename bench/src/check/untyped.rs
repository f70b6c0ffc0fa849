//! An array whose type is known only at run time, for calls that have operands of several types.

use std::any::Any;

use symheap::{DType, RawSlice, Result};

use super::bits::{Bits, typed};
use super::memory::{Array, Image, Memory};

pub trait Untyped: Any {
    fn raw(&mut self) -> RawSlice;
    fn image(&self) -> Result<Image>;
    fn write(&mut self, bits: &[u64]) -> Result<()>;
}

impl<T: Bits> Untyped for Array<T> {
    fn raw(&mut self) -> RawSlice {
        self.raw()
    }

    fn image(&self) -> Result<Image> {
        self.image()
    }

    fn write(&mut self, bits: &[u64]) -> Result<()> {
        self.write(bits)
    }
}

impl dyn Untyped {
    pub fn typed<T: Bits>(&mut self) -> &mut Array<T> {
        let any: &mut dyn Any = self;
        any.downcast_mut().unwrap_or_else(|| unreachable!("the array holds no {}", T::DTYPE))
    }
}

impl Memory {
    /// A [symmetric](Self::symmetric) array if `longest` is given, and else a local one.
    pub fn untyped(
        &mut self,
        dtype: DType,
        bits: &[u64],
        longest: Option<usize>,
    ) -> Result<Box<dyn Untyped>> {
        typed!(dtype, make(self, bits, longest))
    }
}

fn make<T: Bits>(
    memory: &mut Memory,
    bits: &[u64],
    longest: Option<usize>,
) -> Result<Box<dyn Untyped>> {
    Ok(Box::new(match longest {
        Some(longest) => memory.symmetric::<T>(bits, longest)?,
        None => memory.local(bits)?,
    }))
}
