//! A nonce that only this process has at its address, and so tells it from any that gets its id.

use std::hash::{BuildHasher, RandomState};

use rustix::io::Result;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

const BYTES: usize = size_of::<u64>();

pub struct Badge {
    pub address: usize,
    pub nonce: u64,
}

impl Badge {
    pub fn new() -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a free address.
        let page =
            unsafe { mmap_anonymous(std::ptr::null_mut(), BYTES, access, MapFlags::PRIVATE) }?;
        let badge = Self { address: page as usize, nonce: RandomState::new().hash_one(page) | 1 };
        // SAFETY: the page is ours, aligned and writable.
        unsafe {
            madvise(page, BYTES, Advice::LinuxWipeOnFork)?;
            page.cast::<u64>().write(badge.nonce);
        }
        Ok(badge)
    }
}

impl Drop for Badge {
    fn drop(&mut self) {
        // SAFETY: we mapped the page, and nothing in this process refers to it.
        let _ = unsafe { munmap(self.address as *mut _, BYTES) };
    }
}
