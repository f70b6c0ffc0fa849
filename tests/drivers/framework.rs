//! The calls that a framework in the same process makes behind symheap's back.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use symheap_core::Span;
use symheap_gpu::sys::{self, Access, AllocationProperties, Location};
use symheap_gpu::{Api, Library, Naming, Vendor, function_table, output};

use crate::rig::load;

function_table! {
    /// What the drivers themselves never call.
    pub struct OtherCalls {
        required allocate = "MemAlloc_v2"(address: *mut usize, bytes: usize);
        required free = "MemFree_v2"(address: usize);
        required context_state = "DevicePrimaryCtxGetState"(
            device: c_int, flags: *mut c_uint, is_active: *mut c_int,
        );
    }
}

/// A framework that has made a GPU the thread's current one.
pub struct Framework {
    pub api: Arc<dyn Api>,
    device: c_int,
    previous: Option<usize>,
}

fn other_calls(vendor: Vendor) -> OtherCalls {
    let renamed: &[(_, &[_])] = &[("MemAlloc_v2", &["hipMalloc"]), ("MemFree_v2", &["hipFree"])];
    let (name, naming) = match vendor {
        Vendor::Nvidia => ("libcuda.so.1", symheap_nvidia::sys::DRIVER),
        Vendor::Amd => ("libamdhip64.so.7", Naming { renamed, ..symheap_amd::sys::RUNTIME }),
        Vendor::Musa => ("libmusa.so.1", symheap_musa::sys::DRIVER),
    };
    OtherCalls::load(&Library::open(&[name], &[]).unwrap(), &naming).unwrap()
}

/// The GPUs on which this process has a context.
pub fn gpus_in_use(api: &Arc<dyn Api>) -> Vec<usize> {
    let (calls, count) = (other_calls(api.vendor()), symheap_gpu::devices(api).unwrap().len());
    // SAFETY: the outputs are valid.
    let state = |gpu| output(|active| unsafe { calls.context_state(gpu as c_int, &mut 0, active) });
    (0..count).filter(|&gpu| state(gpu).unwrap() != 0).collect()
}

impl Framework {
    pub fn on(vendor: Vendor, device: c_int) -> Self {
        let api = load(vendor).unwrap();
        // SAFETY: the context is retained until `drop`.
        let previous = unsafe { api.enter(api.retain_context(device).unwrap()) }.unwrap();
        Self { api, device, previous }
    }

    /// Lends memory from the vendor's ordinary allocator.
    pub fn with_plain_memory(&self, bytes: usize, user: impl FnOnce(Span)) {
        let calls = other_calls(self.api.vendor());
        // SAFETY: the output is valid, and the memory is freed once.
        unsafe {
            let address = output(|address| calls.allocate(address, bytes)).unwrap();
            user(Span { address, bytes });
            calls.free(address).unwrap();
        }
    }

    /// Lends one range of addresses with several allocations behind it, as PyTorch's expandable
    /// segments are.
    pub fn with_segments(
        &self,
        count: usize,
        each: usize,
        handle_types: c_int,
        user: impl FnOnce(Span),
    ) {
        let (calls, bytes) = (self.api.calls(), count * each);
        let location = Location { kind: sys::LOCATION_DEVICE, id: self.device };
        let kind = sys::ALLOCATION_PINNED;
        let properties =
            AllocationProperties { kind, handle_types, location, ..Default::default() };
        let access = Access { location, flags: sys::ACCESS_READ_WRITE };
        // SAFETY: these are the documented steps, in order.
        unsafe {
            let address = output(|address| calls.reserve(address, bytes, 0, 0, 0)).unwrap();
            let segments = (address..address + bytes).step_by(each).map(|at| {
                let handle = output(|handle| calls.create(handle, each, &properties, 0)).unwrap();
                calls.map(at, each, 0, handle, 0).unwrap();
                (at, handle)
            });
            let segments: Vec<_> = segments.collect();
            calls.set_access(address, bytes, &access, 1).unwrap();
            user(Span { address, bytes });
            for (at, handle) in segments {
                calls.unmap(at, each).and(calls.release(handle)).unwrap();
            }
            calls.unreserve(address, bytes).unwrap();
        }
    }

    /// Runs `meanwhile` during a capture in the mode that forbids other threads most calls, and
    /// checks that the capture survived.
    pub fn while_capturing(&self, meanwhile: impl FnOnce()) {
        const GLOBAL_MODE: c_int = 0;
        let calls = self.api.calls();
        // SAFETY: each handle is destroyed once, after its last use.
        unsafe {
            let stream = output(|new| calls.stream_create(new, sys::STREAM_NON_BLOCKING)).unwrap();
            calls.begin_capture(stream, GLOBAL_MODE).unwrap();
            meanwhile();
            let graph = output(|graph| calls.end_capture(stream, graph)).unwrap();
            calls.graph_destroy(graph).and(calls.stream_destroy(stream)).unwrap();
        }
    }

    /// Sets the thread's capture mode, and returns the one before.
    pub fn exchange_capture_mode(&self, mut mode: c_int) -> c_int {
        // SAFETY: `mode` is valid.
        unsafe { self.api.calls().exchange_capture_mode(&mut mode) }.unwrap();
        mode
    }
}

impl Drop for Framework {
    fn drop(&mut self) {
        // SAFETY: this undoes `on`.
        unsafe {
            self.previous.map(|previous| self.api.leave(previous)).transpose().unwrap();
            self.api.release_context(self.device).unwrap();
        }
    }
}
