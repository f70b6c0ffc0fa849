//! Device memory outside the heap.

use std::ffi::c_void;
use std::fmt;

use symheap_core::{Driver, Error, Result};
use symheap_gpu::Exportable;

use super::Gpu;
use crate::Element;

/// Uninitialised bytes on a rank's GPU, which a team can [register](crate::Team::register). It
/// suits a framework's memory pool: allocating and dropping it involve no other rank.
pub struct DeviceMemory {
    gpu: Gpu,
    memory: Exportable,
    bytes: usize,
}

impl Gpu {
    /// Allocates `bytes`, which the driver rounds up to its granularity, often 2 MiB.
    pub fn allocate(&self, bytes: usize) -> Result<DeviceMemory> {
        let memory = self.call(|driver| driver.allocate_exportable(bytes.max(1)))?;
        Ok(DeviceMemory { gpu: self.clone(), memory, bytes })
    }
}

impl DeviceMemory {
    /// Its device address. No work that uses it may be left when the memory is dropped.
    pub fn as_ptr(&self) -> *mut c_void {
        self.memory.span().address as *mut c_void
    }

    /// The bytes asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Copies elements in, from byte `offset` on, which is a multiple of their size. It waits for the
    /// copy, and for no stream.
    pub fn write<T: Element>(&mut self, offset: usize, data: &[T]) -> Result<()> {
        let to = self.address("a write", offset, data)?;
        // SAFETY: the range is ours, and on the device, where no slice can be.
        self.gpu.call(|gpu| unsafe { gpu.copy(data.as_ptr() as usize, to, size_of_val(data)) })
    }

    /// Copies elements out, from byte `offset` on, which is a multiple of their size. It waits for the
    /// copy, and for no stream.
    pub fn read<T: Element>(&self, offset: usize, data: &mut [T]) -> Result<()> {
        let from = self.address("a read", offset, data)?;
        // SAFETY: as in `write`; any bytes are an element.
        self.gpu
            .call(|gpu| unsafe { gpu.copy(from, data.as_mut_ptr() as usize, size_of_val(data)) })
    }

    fn address<T>(&self, operation: &str, offset: usize, data: &[T]) -> Result<usize> {
        let (end, size) = (offset.saturating_add(size_of_val(data)), size_of::<T>());
        let reason = if end > self.bytes {
            format!("bytes {offset}..{end} are not within an allocation of {}", self.bytes)
        } else if !offset.is_multiple_of(size) {
            format!("offset {offset} splits an element of {size} bytes; count it in bytes")
        } else {
            return Ok(self.as_ptr() as usize + offset);
        };
        Err(Error::argument(self.gpu.rank, operation, reason))
    }
}

impl fmt::Debug for DeviceMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceMemory({} bytes at {:?})", self.bytes, self.as_ptr())
    }
}
