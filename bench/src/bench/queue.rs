//! Where one rank's timed calls run: on a stream of its own, or with no GPU at once.

use symheap::{OwnedStream, Stream, World};

use crate::stop::Stop;

/// A launch blocks once a stream is full, and may then hold up the threads that it waits for.
const MOST_QUEUED: usize = 256;

pub struct Queue<'a> {
    pub world: &'a World,
    owned: Option<OwnedStream>,
}

impl<'a> Queue<'a> {
    pub fn new(world: &'a World) -> Result<Self, Stop> {
        let owned = world.gpu().map(|gpu| gpu.stream()).transpose().map_err(Stop::local)?;
        Ok(Self { world, owned })
    }

    pub fn stream(&self) -> Stream {
        self.owned.as_ref().map_or(Stream::DEFAULT, OwnedStream::handle)
    }

    /// The stream as the vendor's copies and BLAS take it.
    pub fn vendor_stream(&self) -> symheap_gpu::Stream {
        symheap_gpu::Stream(self.stream().as_raw() as usize)
    }

    /// Makes `calls` calls, and waits until they have run.
    pub fn repeat<E>(
        &self,
        calls: usize,
        mut call: impl FnMut() -> Result<(), E>,
    ) -> Result<(), Stop>
    where
        Stop: From<E>,
    {
        for first in (0..calls).step_by(MOST_QUEUED) {
            let queued = (0..MOST_QUEUED.min(calls - first)).try_for_each(|_| call());
            // Also after an error, since the caller will free what the calls before it use.
            let ran = self.wait();
            queued?;
            ran?;
        }
        Ok(())
    }

    fn wait(&self) -> Result<(), Stop> {
        match self.owned {
            Some(_) => Ok(self.world.synchronize(self.stream())?),
            None => Ok(()),
        }
    }
}
