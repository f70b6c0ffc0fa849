//! Physical memory, and the handles by which other processes get at it.

use std::ffi::c_int;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use rustix::io::{FdFlags, fcntl_setfd};
use symheap_core::{Chunk, Fault, Handle};

use crate::context::{Context, Owned};
use crate::sys::{self, AllocationProperties, Calls, FabricHandle, Location};
use crate::sys::{HANDLE_DESCRIPTOR, HANDLE_FABRIC};
use crate::{Failure, Rdma, output};

/// How a device's memory is created.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    properties: AllocationProperties,
    pub granularity: usize,
}

impl Format {
    /// Finds the best format that works, by creating and exporting a granule: a device claims
    /// fabric handles even where the user has no IMEX channel. Needs the context bound.
    pub fn probe(context: &Arc<Context>, claims_fabric: bool, rdma: Rdma) -> Result<Self, Failure> {
        let location = Location { kind: sys::LOCATION_DEVICE, id: context.device };
        // The second byte is `gpuDirectRDMACapable`.
        let flags = [0, u8::from(rdma.has_capable_flag), 0, 0, 0, 0, 0, 0];
        let common = AllocationProperties { location, flags, ..Default::default() };
        let best_of = |kind| {
            let attempt = |handle_types| {
                Self::attempt(context, AllocationProperties { kind, handle_types, ..common })
            };
            // HIP takes one type of handle at a time.
            let fabric = [HANDLE_DESCRIPTOR | HANDLE_FABRIC, HANDLE_FABRIC];
            for handle_types in fabric.into_iter().filter(|_| claims_fabric) {
                match attempt(handle_types) {
                    Err(failure) if !failure.is(sys::OUT_OF_MEMORY) => {
                        tracing::debug!(?failure, handle_types, "no such fabric handles");
                    }
                    format => return format,
                }
            }
            attempt(HANDLE_DESCRIPTOR)
        };
        let kinds = context.api.quirks().allocation_kinds;
        kinds[1..].iter().fold(best_of(kinds[0]), |format, &kind| match format {
            Err(failure) if failure.is(sys::INVALID_VALUE) || failure.is(sys::NOT_SUPPORTED) => {
                tracing::debug!(?failure, kind, "falling back to this type of allocation");
                best_of(kind)
            }
            format => format,
        })
    }

    fn attempt(context: &Arc<Context>, properties: AllocationProperties) -> Result<Self, Failure> {
        // SAFETY: both pointers are valid.
        let granularity = output(|bytes| unsafe {
            context.api.calls().granularity(bytes, &properties, sys::GRANULARITY_RECOMMENDED)
        })?;
        let format = Self { properties, granularity: granularity.next_power_of_two() };
        Allocation::create(context, &format, format.granularity)?.handles()?;
        Ok(format)
    }

    pub fn has_fabric_handles(&self) -> bool {
        self.properties.handle_types & HANDLE_FABRIC != 0
    }
}

/// A reference to physical memory.
#[derive(Clone)]
pub(crate) struct Allocation {
    owned: Arc<Owned>,
    handle_types: c_int,
}

impl Allocation {
    /// Needs the context bound.
    pub fn create(context: &Arc<Context>, format: &Format, bytes: usize) -> Result<Self, Failure> {
        // SAFETY: both pointers are valid, and the new reference is ours.
        unsafe {
            let handle =
                output(|new| context.api.calls().create(new, bytes, &format.properties, 0))?;
            Ok(Self::adopt(context, handle, format.properties.handle_types))
        }
    }

    /// Takes the descriptor if there is one and it works, else the fabric handle. `None` if there
    /// is neither. Needs the context bound.
    pub fn import(context: &Arc<Context>, handle: &Handle) -> Result<Option<Self>, Failure> {
        let by_descriptor = |fd: &OwnedFd| context.api.import_descriptor(fd.as_fd());
        let imported =
            match (handle.descriptor.as_ref().map(by_descriptor), handle.data[..].try_into()) {
                (None | Some(Err(_)), Ok(data)) => {
                    let mut fabric = FabricHandle { data };
                    // SAFETY: both pointers are valid, and the driver checks the handle's bytes.
                    output(|new| unsafe {
                        context.api.calls().import(new, (&raw mut fabric).cast(), HANDLE_FABRIC)
                    })?
                }
                (Some(imported), _) => imported?,
                (None, Err(_)) => return Ok(None),
            };
        // SAFETY: the new reference is ours. Only its creator can export it.
        Ok(Some(unsafe { Self::adopt(context, imported, 0) }))
    }

    /// # Safety
    /// `handle` is a reference that nobody else releases.
    pub unsafe fn adopt(context: &Arc<Context>, handle: usize, handle_types: c_int) -> Self {
        // SAFETY: the caller's promise.
        let owned = Arc::new(unsafe { Owned::adopt(context, handle, Calls::release) });
        Self { owned, handle_types }
    }

    pub fn raw(&self) -> usize {
        self.owned.handle
    }

    pub fn is_exportable(&self) -> bool {
        self.handle_types & (HANDLE_DESCRIPTOR | HANDLE_FABRIC) != 0
    }

    fn handles(&self) -> Result<Handle, Failure> {
        let calls = self.owned.context.api.calls();
        let mut handle = Handle { descriptor: None, data: Vec::new() };
        if self.handle_types & HANDLE_DESCRIPTOR != 0 {
            // SAFETY: this type of handle is an `int`: a new descriptor, which is ours to close.
            handle.descriptor = Some(unsafe {
                let export =
                    |fd: *mut c_int| calls.export(fd.cast(), self.raw(), HANDLE_DESCRIPTOR, 0);
                adopt_descriptor(output(export)?)
            });
        }
        if self.handle_types & HANDLE_FABRIC != 0 {
            let mut fabric = FabricHandle { data: [0; _] };
            // SAFETY: the output has this type of handle's size.
            unsafe { calls.export((&raw mut fabric).cast(), self.raw(), HANDLE_FABRIC, 0) }?;
            handle.data = fabric.data.to_vec();
        }
        Ok(handle)
    }
}

impl Chunk for Allocation {
    fn export(&self) -> Result<Handle, Fault> {
        let action = "export memory";
        self.owned.context.call(action, |_| self.handles()).map_err(|fault| {
            // Drivers report a lack of descriptors as an unknown error, or as a full GPU.
            match std::fs::File::open("/") {
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                    Fault::io(action, error)
                }
                _ => fault,
            }
        })
    }
}

/// Owns a descriptor that a driver made, and keeps it from the programs that this process starts.
///
/// # Safety
/// `descriptor` is open, and nothing else closes it.
pub unsafe fn adopt_descriptor(descriptor: c_int) -> OwnedFd {
    // SAFETY: the caller's promise.
    let descriptor = unsafe { OwnedFd::from_raw_fd(descriptor) };
    // This fails only for a descriptor that is not open.
    let _ = fcntl_setfd(&descriptor, FdFlags::CLOEXEC);
    descriptor
}
