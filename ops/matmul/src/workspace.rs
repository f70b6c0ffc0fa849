//! The memory that one thread packs into.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use rustix::mm::{Advice, madvise};
use symheap_core::Fault;

use crate::pack::A_STRIDE;
use crate::tile::MAX_TILE_ROWS;

const HUGE_PAGE: usize = 2 << 20;
const PACKED_A_LEN: usize = MAX_TILE_ROWS * A_STRIDE;

/// The most elements of packed B.
pub const PACKED_B_LEN: usize = size_of::<Page>() / size_of::<f32>() - PACKED_A_LEN;

/// On small pages, a block of B would fall unevenly on the L2 cache's sets and overflow the TLB.
#[repr(C, align(2097152))]
struct Page([u8; HUGE_PAGE]);

/// Room for one packed band of A and one packed block of B.
pub struct Workspace(NonNull<Page>);

// SAFETY: it owns its page, as a `Box` would.
unsafe impl Send for Workspace {}

impl Workspace {
    pub fn new() -> Result<Self, Fault> {
        // SAFETY: the layout is not empty.
        let page = NonNull::new(unsafe { alloc::alloc(Layout::new::<Page>()) })
            .ok_or_else(|| Fault::new("allocate 2 MiB to pack matrices in", "out of memory"))?;
        // SAFETY: the page is ours, and this advice changes no contents. Refusal only costs speed.
        let _ = unsafe { madvise(page.as_ptr().cast(), HUGE_PAGE, Advice::LinuxHugepage) };
        Ok(Self(page.cast()))
    }

    pub fn packed_a(&mut self) -> *mut f32 {
        self.0.as_ptr().cast()
    }

    pub fn packed_b(&mut self) -> *mut f32 {
        self.packed_a().wrapping_add(PACKED_A_LEN)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr().cast(), Layout::new::<Page>()) }
    }
}
