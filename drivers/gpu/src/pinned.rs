//! Host memory that kernels can reach.

use std::sync::{Arc, Mutex};

use symheap_core::Fault;

use crate::context::Owned;
use crate::sys::{self, Calls};
use crate::{Gpu, lock, output};

const PAGE: usize = 4096;

/// Blocks that are not in use. Freeing one would wait for every kernel on the device.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<Block>>);

struct Block {
    host: Owned,
    device: usize,
    bytes: usize,
}

/// Host memory that the CPU and running kernels both see. It must outlive the work that uses it.
pub struct Pinned {
    /// Taken only by `drop`.
    block: Option<Block>,
    host: usize,
    device: usize,
    gpu: Arc<Gpu>,
}

impl Pinned {
    /// Its address for the CPU, aligned to a page.
    pub fn host(&self) -> usize {
        self.host
    }

    /// Its address for kernels.
    pub fn device(&self) -> usize {
        self.device
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // In a fork the pool's lock may be held for ever.
        if !self.gpu.context().is_inherited() {
            lock(&self.gpu.shared.pinned.0).extend(self.block.take());
        }
    }
}

impl Gpu {
    /// Allocates zeroed host memory that is coherent with this GPU.
    pub fn pinned(self: &Arc<Self>, bytes: usize) -> Result<Pinned, Fault> {
        let action = format!("pin {bytes} bytes of host memory");
        let class = bytes.max(PAGE).checked_next_power_of_two();
        let class = class.ok_or_else(|| Fault::new(&action, "no host has that many"))?;
        let (context, flags) = (self.context(), self.api().quirks().pinned_flags);
        let block = context.call(&action, |calls| {
            let pooled = lock(&self.shared.pinned.0).extract_if(.., |b| b.bytes == class).next();
            if let Some(block) = pooled {
                return Ok(Some(block));
            }
            // SAFETY: the outputs are valid, and `host_free` is the counterpart of the allocation.
            unsafe {
                let allocate = |host| calls.host_allocate(host, class, flags);
                let host = match Owned::create(context, allocate, Calls::host_free) {
                    Err(failure) if failure.is(sys::OUT_OF_MEMORY) => return Ok(None),
                    host => host?,
                };
                let device = output(|device| calls.host_device_address(device, host.handle, 0))?;
                Ok(Some(Block { host, device, bytes: class }))
            }
        })?;
        let cause = "the host has too little memory; free some, or raise `ulimit -l`";
        let block = block.ok_or_else(|| Fault::new(action, cause))?;
        let (host, device) = (block.host.handle, block.device);
        // SAFETY: the block has at least `bytes`, and is ours alone.
        unsafe { std::ptr::write_bytes(host as *mut u8, 0, bytes) };
        Ok(Pinned { block: Some(block), host, device, gpu: self.clone() })
    }
}
