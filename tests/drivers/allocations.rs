//! The calls that every collective makes must not allocate.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use symheap_gpu::Vendor;

use crate::rig::*;

for_each_vendor!(enqueueing_allocates_nothing);

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// Sees only Rust's allocations, and so none of the stand-ins'.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it hands every request to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn enqueueing_allocates_nothing(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let (memory, add) = (gpu.allocate_exportable(2).unwrap(), kernel(&gpu, "add"));
        let (stream, event) = (gpu.stream().unwrap(), gpu.event().unwrap());
        let (address, stream) = (memory.span().address, stream.handle());
        let before = ALLOCATIONS.get();
        assert!(before > 0);
        gpu.locate(address).and(gpu.locate(&raw const before as usize)).unwrap();
        gpu.capture_id(stream).unwrap();
        launch(&gpu, &add, ONE_THREAD, (address, 1), stream).unwrap();
        // SAFETY: both bytes are in `memory`, which outlives the wait.
        unsafe { gpu.copy_async(address, address + 1, 1, stream) }.unwrap();
        gpu.record(&event, stream, false).and(gpu.wait(stream, &event, false)).unwrap();
        gpu.has_happened(&event).and(gpu.synchronize(stream)).unwrap();
        assert_eq!(ALLOCATIONS.get(), before);
    });
}
