//! What a vendor's crate provides.

use std::ffi::{c_int, c_uint};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use symheap_core::{Fault, Span, named_enum};

use crate::sys::{self, Calls};
use crate::{BlasApi, Compiler, Failure, Memory, Rdma, Rows, Stream, output};

named_enum! {
    /// A maker of GPUs.
    pub enum Vendor as "GPU vendor" {
        /// NVIDIA, through CUDA.
        Nvidia = "nvidia",
        /// AMD, through HIP.
        Amd = "amd",
        /// Moore Threads, through MUSA.
        Musa = "musa",
    }
}

/// The part of a [`Device`](crate::Device) that each vendor finds in its own way.
#[allow(missing_docs)]
pub struct Abilities {
    pub architecture: String,
    pub multiprocessors: usize,
    pub warp: usize,
    pub shared_bytes: usize,
    pub ticks_per_second: u64,
    pub has_fabric_handles: bool,
}

/// Values in which the vendors' common calls differ.
pub struct Quirks {
    /// The allocation types to try, the best first.
    pub allocation_kinds: &'static [c_int],
    /// The device attributes that must be set for memory to be shared.
    pub sharing_attributes: &'static [c_int],
    /// The peer attribute for native atomics.
    pub peer_atomics: c_int,
    /// The flags for coherent, mapped host memory.
    pub pinned_flags: c_uint,
    /// The flags with which another device's registers are mapped for kernels.
    pub io_flags: c_uint,
    /// See [`Gpu::hazard_of_mapping_io`](crate::Gpu::hazard_of_mapping_io).
    pub io_hazard: Option<&'static str>,
    /// Whether access must be set from the start of a reservation, not for a new mapping alone.
    pub sets_access_from_base: bool,
    /// The flag that makes a captured wait a node of its own, if graphs have such nodes.
    pub wait_external: Option<c_uint>,
}

/// A way to the physical memory under a mapping that someone else made.
pub enum Foreign {
    /// A new reference to a virtual-memory allocation, which the receiver releases.
    Allocation {
        /// The vendor's handle.
        handle: usize,
        /// The handle types that it was created with.
        handle_types: c_int,
    },
    /// A descriptor that can be imported.
    Descriptor(OwnedFd),
    /// There is none, for this reason.
    Unexportable(&'static str),
}

/// One vendor's driver: the common calls, and whatever differs from them.
///
/// Methods that name no device act on the one that [`Api::enter`] made current.
///
/// # Safety
/// `calls` comes from the vendor's initialised library, and each method does what it says.
pub unsafe trait Api: Send + Sync {
    /// Whose driver this is.
    fn vendor(&self) -> Vendor;

    /// The calls that all vendors have.
    fn calls(&self) -> &Calls;

    /// How to make those calls.
    fn quirks(&self) -> &Quirks;

    /// The vendor's words for a status.
    fn describe(&self, status: c_int) -> Option<String>;

    /// What a device can do. Makes no context.
    fn abilities(&self, device: c_int) -> Result<Abilities, Failure>;

    /// What a device offers to NICs. Makes no context.
    fn rdma(&self, device: c_int) -> Result<Rdma, Failure>;

    /// The device that the calling thread has chosen, if it has.
    fn current_device(&self) -> Result<Option<c_int>, Failure>;

    /// Takes a reference to a device's primary context.
    fn retain_context(&self, device: c_int) -> Result<usize, Failure>;

    /// # Safety
    /// It pairs with a `retain_context`, and nothing made under that reference is left.
    unsafe fn release_context(&self, device: c_int) -> Result<(), Failure>;

    /// Makes `context` current. Returns what to give to `leave`, or `None` if it already was.
    ///
    /// # Safety
    /// `context` is retained.
    unsafe fn enter(&self, context: usize) -> Result<Option<usize>, Failure>;

    /// Undoes `enter`. After an error it may be tried again.
    ///
    /// # Safety
    /// `previous` is from this thread's latest `enter`.
    unsafe fn leave(&self, previous: usize) -> Result<(), Failure>;

    /// What kind of memory `address` is in, as seen from `device`.
    fn locate(&self, address: usize, device: c_int) -> Result<Memory, Failure>;

    /// Takes a reference to the allocation behind a descriptor, which stays open.
    fn import_descriptor(&self, descriptor: BorrowedFd<'_>) -> Result<usize, Failure> {
        let by_value = std::ptr::without_provenance_mut(descriptor.as_raw_fd() as usize);
        // SAFETY: this type of handle is a number, which the driver checks.
        output(|handle| unsafe { self.calls().import(handle, by_value, sys::HANDLE_DESCRIPTOR) })
    }

    /// Finds the physical memory under `mapping`, which is one whole mapping of device memory.
    fn foreign(&self, mapping: Span) -> Result<Foreign, Failure>;

    /// A dma-buf that starts with `span`, if there is one. Needs [`Rdma::exports_ranges`].
    fn dma_buf(&self, span: Span) -> Result<Option<OwnedFd>, Failure> {
        self.calls().export_dma_buf(span).map(Some)
    }

    /// # Safety
    /// As for [`Gpu::copy_async`](crate::Gpu::copy_async).
    unsafe fn copy(
        &self,
        from: usize,
        to: usize,
        bytes: usize,
        stream: Stream,
    ) -> Result<(), Failure>;

    /// # Safety
    /// As for [`Gpu::copy_rows_async`](crate::Gpu::copy_rows_async).
    unsafe fn copy_rows(
        &self,
        from: Rows,
        to: Rows,
        row_bytes: usize,
        rows: usize,
        stream: Stream,
    ) -> Result<(), Failure>;

    /// Records an event as a node of the graph being captured. Needs [`Quirks::wait_external`].
    ///
    /// # Safety
    /// Both handles are alive.
    unsafe fn record_external(&self, event: usize, stream: Stream) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe { self.calls().event_record(event, stream.0) }
    }

    /// Loads every kernel of a module now, if the driver would put that off.
    ///
    /// # Safety
    /// `module` is loaded.
    unsafe fn load_kernels(&self, _module: usize) -> Result<(), Failure> {
        Ok(())
    }

    /// Lets a kernel use up to `shared_bytes` of shared memory, static and dynamic together.
    ///
    /// # Safety
    /// `function` is of a loaded module.
    unsafe fn allow_shared(&self, _function: usize, _shared_bytes: usize) -> Result<(), Failure> {
        Ok(())
    }

    /// The compiler whose code this driver can load on `architecture`.
    fn compiler(&self, architecture: &str) -> Result<Compiler, Fault>;

    /// Loads the vendor's BLAS.
    fn blas(&self) -> Result<Box<dyn BlasApi>, Fault>;
}
