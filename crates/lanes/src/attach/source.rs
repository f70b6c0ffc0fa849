//! The reader's side: a peer's process.

use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::process::Pid;
use symheap_core::{Deadline, Fault, Rank, Result, Span};
use symheap_heap::Chunks;

use super::Permit;

/// Below the kernel's limit for one call.
const LONGEST_READ: usize = 1 << 30;

pub struct Source {
    rank: Rank,
    process: Pid,
    permit: Permit,
    exporter: Box<dyn Chunks>,
}

impl Source {
    /// `None` unless `rank` can read the peer's nonce in `process`. `exporter` reaches its offer.
    pub fn try_out(
        rank: Rank,
        (process, permit): (Pid, Permit),
        exporter: impl FnOnce(u64) -> Box<dyn Chunks>,
    ) -> Option<Self> {
        let source = Self { rank, process, permit, exporter: exporter(permit.offer) };
        // SAFETY: it writes nothing there.
        unsafe { source.attach(0, Span { address: 0, bytes: 0 }) }.map(|_| source)
    }

    /// Copies from `address` of the peer, which has lent it.
    ///
    /// # Safety
    /// `to` is writable.
    pub unsafe fn read(&self, address: usize, to: Span, timeout: Duration) -> Result<()> {
        let mut done = 0;
        while done < to.bytes {
            let bytes = (to.bytes - done).min(LONGEST_READ);
            let (from, rest) = (address + done, Span { address: to.address + done, bytes });
            // SAFETY: that is the rest of `to`.
            done += unsafe {
                let attached = self.attach(from, rest).filter(|&bytes| bytes > 0);
                attached.map_or_else(|| self.ask(from, rest, timeout), Ok)
            }?;
        }
        Ok(())
    }

    /// The bytes that the kernel has copied, if it did so from the peer. The nonce comes in the same
    /// call, which looks the process up once, so no other process that gets its id can pass for it.
    unsafe fn attach(&self, from: usize, to: Span) -> Option<usize> {
        const NONCE: usize = size_of::<u64>();
        let vector = |address, bytes| libc::iovec { iov_base: address as *mut _, iov_len: bytes };
        let mut nonce = 0_u64;
        let local = [vector(&raw mut nonce as usize, NONCE), vector(to.address, to.bytes)];
        let remote = [vector(self.permit.badge_at, NONCE), vector(from, to.bytes)];
        let process = self.process.as_raw_nonzero().get();
        // SAFETY: it writes the nonce and `to`, which is the caller's promise.
        let read =
            unsafe { libc::process_vm_readv(process, local.as_ptr(), 2, remote.as_ptr(), 2, 0) };
        usize::try_from(read).ok()?.checked_sub(NONCE).filter(|_| nonce == self.permit.nonce)
    }

    /// Has the peer copy some of the bytes. If it has gone or given up, that is the error.
    #[cold]
    unsafe fn ask(&self, from: usize, to: Span, timeout: Duration) -> Result<usize> {
        let (bytes, handle) = self.exporter.fetch(from, Deadline::after(timeout))?;
        let file = handle.descriptor.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        // SAFETY: it writes no more than `to`, which is the caller's promise.
        let read = unsafe { libc::pread(file, to.address as *mut _, bytes.min(to.bytes), 0) };
        usize::try_from(read).ok().filter(|&bytes| bytes > 0).ok_or_else(|| {
            let cause = format!("{}; set SYMHEAP_ATTACH=off", std::io::Error::last_os_error());
            Fault::new("read a peer's buffer", cause).on(self.rank)
        })
    }
}
