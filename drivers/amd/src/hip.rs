//! The [`Api`] of HIP, which has a current device where the others have contexts.

use std::ffi::{CStr, c_int};
use std::mem::transmute;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{SeekFrom, seek};
use symheap_core::{Fault, Span};
use symheap_gpu::sys::{Calls, HANDLE_DESCRIPTOR, INVALID_VALUE, NOT_READY, OUT_OF_MEMORY};
use symheap_gpu::{
    Abilities, Api, BlasApi, Compiler, Failure, Foreign, Library, Memory, Quirks, Rdma, Rows,
    Stream, Vendor, driver_version, output, start, until_nul,
};

use crate::release::Release;
use crate::sys::{self, DeviceProperties, GetErrorString, GetLastError, HipCalls};

/// The rate of the wall clock on every GPU so far, for drivers that do not tell it.
const USUAL_WALL_CLOCK_KHZ: usize = 100_000;

pub(crate) struct Hip {
    calls: Calls,
    own: HipCalls,
    error_text: GetErrorString,
    release: Release,
    quirks: Quirks,
}

impl Hip {
    pub fn load() -> symheap_core::Result<Self> {
        let missing = |cause: String| Vendor::Amd.needs_install(cause);
        let names = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"];
        let library = Library::open(&names, &[Path::new(crate::ROCM)]).map_err(missing)?;
        let mut calls = Calls::load(&library, &sys::RUNTIME).map_err(missing)?;
        let mut own = HipCalls::load(&library, &sys::RUNTIME).map_err(missing)?;
        let find = |name| library.address(name).ok_or_else(|| missing(library.lacks(name)));
        // SAFETY: these are the functions' types.
        let (error_text, last_error) = unsafe {
            (
                transmute::<usize, GetErrorString>(find("hipGetErrorString")?),
                transmute::<usize, GetLastError>(find("hipGetLastError")?),
            )
        };
        // HIP keeps a thread's last error, and a framework would take ours for its own.
        let forget = move |failure: Failure| {
            if !failure.is(NOT_READY) {
                // SAFETY: it has no conditions.
                unsafe { last_error() };
            }
        };
        calls.after_failure = Some(Box::new(forget));
        own.after_failure = Some(Box::new(forget));

        let release = Release::OLDEST;
        let hip = Self { calls, own, error_text, release, quirks: release.quirks() };
        start(&hip)?;
        let release = Release::new(driver_version(&hip)?);
        if release < Release::OLDEST {
            return Err(missing(format!("HIP {release} is too old")));
        }
        Ok(Self { release, quirks: release.quirks(), ..hip })
    }

    fn device(&self) -> Result<c_int, Failure> {
        // SAFETY: the output is valid.
        output(|device| unsafe { self.own.current_device(device) })
    }
}

// SAFETY: `load` has initialised the library, and each method makes the documented calls.
unsafe impl Api for Hip {
    fn vendor(&self) -> Vendor {
        Vendor::Amd
    }

    fn calls(&self) -> &Calls {
        &self.calls
    }

    fn quirks(&self) -> &Quirks {
        &self.quirks
    }

    fn describe(&self, status: c_int) -> Option<String> {
        // SAFETY: the runtime gives a static string, or none.
        unsafe {
            let text = (self.error_text)(status);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }

    fn abilities(&self, device: c_int) -> Result<Abilities, Failure> {
        let get = |attribute| self.calls.attribute(attribute, device);
        let if_known = |attribute| self.calls.attribute_if_known(attribute, device);
        let mut properties =
            DeviceProperties { before: [0; _], architecture: [0; _], after: [0; _] };
        // SAFETY: the output is valid.
        unsafe { self.own.properties(&mut properties, device) }?;
        // Code for a plain `gfx942` loads whatever follows in `gfx942:sramecc+:xnack-`.
        let mut architecture = until_nul(&properties.architecture);
        architecture.truncate(architecture.find(':').unwrap_or(architecture.len()));
        let clock_khz = Some(if_known(sys::WALL_CLOCK_KHZ)?).filter(|&rate| rate > 0);
        Ok(Abilities {
            architecture,
            multiprocessors: get(sys::MULTIPROCESSORS)?,
            warp: get(sys::WARP)?,
            shared_bytes: get(sys::SHARED_BYTES)?,
            ticks_per_second: clock_khz.unwrap_or(USUAL_WALL_CLOCK_KHZ) as u64 * 1000,
            has_fabric_handles: self.release.knows_fabric_handles()
                && if_known(sys::HAS_FABRIC_HANDLES)? != 0,
        })
    }

    /// HIP has no attribute for any of this, and ignores the flag.
    fn rdma(&self, _device: c_int) -> Result<Rdma, Failure> {
        let exports_ranges = self.release.shares_address_ranges();
        Ok(Rdma { exports_ranges, shares_dma_bufs: true, ..Rdma::default() })
    }

    fn current_device(&self) -> Result<Option<c_int>, Failure> {
        // A thread that never chose is told 0 as well, so 0 counts only once it has been used.
        let (device, mut flags) = (self.device()?, 0);
        // SAFETY: the outputs are valid.
        let state = |is_active| unsafe { self.own.context_state(device, &mut flags, is_active) };
        Ok((device != 0 || output(state)? != 0).then_some(device))
    }

    fn retain_context(&self, device: c_int) -> Result<usize, Failure> {
        Ok(device as usize)
    }

    unsafe fn release_context(&self, _device: c_int) -> Result<(), Failure> {
        Ok(())
    }

    #[inline]
    unsafe fn enter(&self, context: usize) -> Result<Option<usize>, Failure> {
        let previous = self.device()? as usize;
        if previous == context {
            return Ok(None);
        }
        // SAFETY: the runtime checks the number.
        unsafe { self.own.set_device(context as c_int) }.map(|()| Some(previous))
    }

    unsafe fn leave(&self, previous: usize) -> Result<(), Failure> {
        // SAFETY: the runtime checks the number.
        unsafe { self.own.set_device(previous as c_int) }
    }

    fn locate(&self, address: usize, device: c_int) -> Result<Memory, Failure> {
        // SAFETY: the output is valid, and the address is only looked up.
        let found = match output(|found| unsafe { self.own.pointer_attributes(found, address) }) {
            Err(failure) if failure.is(INVALID_VALUE) => return Ok(Memory::Pageable),
            found => found?,
        };
        Ok(match found.kind {
            kind if kind == sys::MEMORY_MANAGED || found.is_managed != 0 => Memory::Managed,
            sys::MEMORY_DEVICE => Memory::of_device(found.device, device),
            sys::MEMORY_HOST => Memory::of_host(found.device_address),
            _ => Memory::Pageable,
        })
    }

    fn import_descriptor(&self, descriptor: BorrowedFd<'_>) -> Result<usize, Failure> {
        let imported = self.release.import_argument().pass(descriptor, |argument| {
            // SAFETY: the argument has the form that this release reads.
            output(|handle| unsafe { self.calls.import(handle, argument, HANDLE_DESCRIPTOR) })
        });
        // Only a lack of addresses or descriptors keeps the call from being made.
        imported.unwrap_or_else(|_| self.calls.import.invoke(|_| OUT_OF_MEMORY).map(|()| 0))
    }

    /// `hipMemRetainAllocationHandle` is no use here: it crashes on memory from `hipMalloc`, and
    /// in many releases takes no reference.
    fn foreign(&self, mapping: Span) -> Result<Foreign, Failure> {
        if !self.release.shares_address_ranges() {
            return Ok(Foreign::Unexportable("HIP before 7.1 cannot share a framework's memory"));
        }
        let descriptor = match self.calls.export_dma_buf(mapping) {
            Err(failure) if failure.is(INVALID_VALUE) => {
                return Ok(Foreign::Unexportable("HIP cannot export it as a dma-buf"));
            }
            descriptor => descriptor?,
        };
        // The dma-buf is the whole buffer from which the runtime cut this allocation, and HIP
        // drops the offset. It is known only if the two are the same size.
        Ok(match seek(&descriptor, SeekFrom::End(0)) == Ok(mapping.bytes as u64) {
            true => Foreign::Descriptor(descriptor),
            false => Foreign::Unexportable("HIP packs allocations that are no multiple of 2 MiB"),
        })
    }

    fn dma_buf(&self, span: Span) -> Result<Option<OwnedFd>, Failure> {
        let mut whole = Span { address: 0, bytes: 0 };
        // SAFETY: the outputs are valid, and the address is only looked up.
        unsafe { self.calls.address_range(&mut whole.address, &mut whole.bytes, span.address) }?;
        if whole.address != span.address || whole.bytes < span.bytes {
            return Ok(None);
        }
        Ok(match self.foreign(whole)? {
            Foreign::Descriptor(descriptor) => Some(descriptor),
            _ => None,
        })
    }

    unsafe fn copy(
        &self,
        from: usize,
        to: usize,
        bytes: usize,
        stream: Stream,
    ) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe { self.own.copy(to, from, bytes, sys::COPY_ANY, stream.0) }
    }

    unsafe fn copy_rows(
        &self,
        from: Rows,
        to: Rows,
        row_bytes: usize,
        rows: usize,
        stream: Stream,
    ) -> Result<(), Failure> {
        let (Rows { address, pitch }, kind) = (from, sys::COPY_ANY);
        // SAFETY: the caller's promise.
        unsafe {
            self.own
                .copy_rows(to.address, to.pitch, address, pitch, row_bytes, rows, kind, stream.0)
        }
    }

    fn compiler(&self, architecture: &str) -> Result<Compiler, Fault> {
        crate::hiprtc(architecture)
    }

    fn blas(&self) -> Result<Box<dyn BlasApi>, Fault> {
        crate::blas::load()
    }
}
