//! Buffers that notice an access outside them.

use std::ptr;

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use symheap_core::DType;

const GUARD: u8 = 0xa5;
const GUARD_BYTES: usize = 128;

/// Values at a chosen distance from a cache line, between guard bytes.
pub struct Buffer {
    bytes: Vec<u8>,
    values: std::ops::Range<usize>,
    size: usize,
}

impl Buffer {
    /// Holds `values`, starting `skew` values past a cache line.
    pub fn new(dtype: DType, values: &[u64], skew: usize) -> Self {
        let size = dtype.size();
        let mut bytes = vec![GUARD; (skew + values.len()) * size + 3 * GUARD_BYTES];
        let start = GUARD_BYTES + bytes.as_ptr().addr().wrapping_neg() % 64 + skew * size;
        for (slot, value) in bytes[start..].chunks_mut(size).zip(values) {
            slot.copy_from_slice(&value.to_le_bytes()[..size]);
        }
        Self { bytes, values: start..start + values.len() * size, size }
    }

    /// Room for `count` values, filled with something that is rarely a result.
    pub fn blank(dtype: DType, count: usize, skew: usize) -> Self {
        Self::new(dtype, &vec![0x5a5a_5a5a_5a5a_5a5a; count], skew)
    }

    pub fn start(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_add(self.values.start)
    }

    /// The values, if the guard bytes are intact.
    pub fn values(&self) -> Vec<u64> {
        let mut guards =
            self.bytes[..self.values.start].iter().chain(&self.bytes[self.values.end..]);
        assert!(guards.all(|&byte| byte == GUARD), "a guard byte was overwritten");
        let value = |bytes: &[u8]| bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
        self.bytes[self.values.clone()].chunks(self.size).map(value).collect()
    }
}

/// A page of zeros between two that fault when touched.
pub struct FencedPage {
    pub start: *mut u8,
    pub bytes: usize,
}

impl FencedPage {
    pub fn new() -> Self {
        let bytes = rustix::param::page_size();
        // SAFETY: a new mapping, and the middle third of it.
        unsafe {
            let all = mm::mmap_anonymous(
                ptr::null_mut(),
                3 * bytes,
                ProtFlags::empty(),
                MapFlags::PRIVATE,
            );
            let start = all.unwrap().byte_add(bytes);
            mm::mprotect(start, bytes, MprotectFlags::READ | MprotectFlags::WRITE).unwrap();
            Self { start: start.cast(), bytes }
        }
    }
}

impl Drop for FencedPage {
    fn drop(&mut self) {
        // SAFETY: the mapping that `new` made.
        unsafe { mm::munmap(self.start.sub(self.bytes).cast(), 3 * self.bytes) }.unwrap();
    }
}

/// Like `assert_eq`, but prints only the first difference.
#[track_caller]
pub fn assert_same(got: &[u64], expected: &[u64], context: impl std::fmt::Debug) {
    assert_eq!(got.len(), expected.len(), "{context:?}");
    if let Some(at) = (0..got.len()).find(|&at| got[at] != expected[at]) {
        panic!(
            "element {at} of {} is {:#x}, not {:#x}: {context:?}",
            got.len(),
            got[at],
            expected[at]
        );
    }
}
