//! The [`Api`] of CUDA and of MUSA, which differ in little but names.

#[doc(hidden)]
pub mod sys;

use std::ffi::{CStr, c_int, c_void};
use std::path::Path;
use std::sync::Arc;

use symheap_core::{Fault, Span};

use self::sys::{RowCopy, TwinCalls};
use crate::sys::{ALLOCATION_PINNED, Calls, HOST_MAPPED, HOST_PORTABLE, INVALID_VALUE};
use crate::sys::{REGISTER_IO_MEMORY, REGISTER_MAPPED, REGISTER_PORTABLE};
use crate::{
    Abilities, Api, BlasApi, Compiler, Failure, Foreign, Library, Memory, Naming, Quirks, Rdma,
    Rows, Stream, Vendor, output, start,
};

/// What sets one twin apart from the other.
pub struct Dialect {
    /// Whose it is.
    pub vendor: Vendor,
    /// The driver library's names, the best first.
    pub libraries: &'static [&'static str],
    /// Where it is installed, if not on the loader's path.
    pub directories: &'static [&'static str],
    /// How its functions are named.
    pub naming: Naming,
    /// The oldest driver that works, numbered as the driver does.
    pub oldest_version: c_int,
    /// What precedes the capability in an architecture's name.
    pub architecture_prefix: &'static str,
    /// The rate of the kernels' clock, or `None` if that is the multiprocessors' own.
    pub ticks_per_second: Option<u64>,
    /// Whether it is documented what the driver says of the order of a NIC's writes.
    pub tells_write_order: bool,
    /// See [`Quirks::io_hazard`].
    pub io_hazard: Option<&'static str>,
    /// Finds the compiler for an architecture and a driver's version.
    pub compiler: fn(&str, c_int) -> Result<Compiler, Fault>,
    /// Loads the BLAS, with the context current.
    pub blas: fn() -> Result<Box<dyn BlasApi>, Fault>,
}

impl Dialect {
    /// Loads and initialises the driver.
    pub fn load(&'static self) -> symheap_core::Result<Arc<dyn Api>> {
        let missing = |cause: String| self.vendor.needs_install(cause);
        let directories: Vec<&Path> = self.directories.iter().map(Path::new).collect();
        let library = Library::open(self.libraries, &directories).map_err(missing)?;
        let calls = Calls::load(&library, &self.naming).map_err(missing)?;
        let own = TwinCalls::load(&library, &self.naming).map_err(missing)?;
        let quirks = Quirks {
            allocation_kinds: &[ALLOCATION_PINNED],
            sharing_attributes: &[sys::HAS_VIRTUAL_MEMORY, sys::HAS_DESCRIPTORS],
            peer_atomics: sys::PEER_ATOMICS,
            pinned_flags: HOST_PORTABLE | HOST_MAPPED,
            io_flags: REGISTER_PORTABLE | REGISTER_MAPPED | REGISTER_IO_MEMORY,
            io_hazard: self.io_hazard,
            sets_access_from_base: false,
            wait_external: own.record_with_flags.exists().then_some(sys::WAIT_EXTERNAL),
        };
        let mut twin = Twin { dialect: self, calls, own, quirks, version: 0 };
        start(&twin)?;
        twin.version = crate::driver_version(&twin)?;
        if twin.version < self.oldest_version {
            let (version, oldest) = (twin.version, self.oldest_version);
            return Err(missing(format!("it is too old: version {version}, not {oldest}")));
        }
        Ok(Arc::new(twin))
    }
}

struct Twin {
    dialect: &'static Dialect,
    calls: Calls,
    own: TwinCalls,
    quirks: Quirks,
    version: c_int,
}

impl Twin {
    fn current_context(&self) -> Result<usize, Failure> {
        // SAFETY: the output is valid.
        output(|context| unsafe { self.own.current_context(context) })
    }
}

// SAFETY: `Dialect::load` has initialised the library, and each method makes the documented calls.
unsafe impl Api for Twin {
    fn vendor(&self) -> Vendor {
        self.dialect.vendor
    }

    fn calls(&self) -> &Calls {
        &self.calls
    }

    fn quirks(&self) -> &Quirks {
        &self.quirks
    }

    fn describe(&self, status: c_int) -> Option<String> {
        // SAFETY: the driver gives a static string, or none.
        unsafe {
            let text = output(|text| self.own.error_text(status, text)).ok()?;
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }

    fn abilities(&self, device: c_int) -> Result<Abilities, Failure> {
        let get = |attribute| self.calls.attribute(attribute, device);
        let if_known = |attribute| self.calls.attribute_if_known(attribute, device);
        let prefix = self.dialect.architecture_prefix;
        Ok(Abilities {
            architecture: format!("{prefix}{}{}", get(sys::MAJOR)?, get(sys::MINOR)?),
            multiprocessors: get(sys::MULTIPROCESSORS)?,
            warp: get(sys::WARP)?,
            shared_bytes: get(sys::SHARED_BYTES)?.max(if_known(sys::OPT_IN_SHARED_BYTES)?),
            ticks_per_second: match self.dialect.ticks_per_second {
                Some(rate) => rate,
                None => get(sys::CLOCK_KHZ)? as u64 * 1000,
            },
            has_fabric_handles: if_known(sys::HAS_FABRIC_HANDLES)? != 0,
        })
    }

    fn rdma(&self, device: c_int) -> Result<Rdma, Failure> {
        let get = |attribute| self.calls.attribute_if_known(attribute, device);
        Ok(Rdma {
            has_capable_flag: get(sys::HAS_RDMA)? != 0
                && get(sys::HAS_RDMA_TO_VIRTUAL_MEMORY)? != 0,
            exports_ranges: self.calls.export_range.exists() && get(sys::HAS_DMA_BUFS)? != 0,
            shares_dma_bufs: false,
            orders_writes: self.dialect.tells_write_order
                && get(sys::RDMA_WRITES_ORDERING)? >= sys::ORDERED_FOR_OWNER as usize,
        })
    }

    fn current_device(&self) -> Result<Option<c_int>, Failure> {
        if self.current_context()? == 0 {
            return Ok(None);
        }
        // SAFETY: the output is valid.
        output(|device| unsafe { self.own.current_device(device) }).map(Some)
    }

    fn retain_context(&self, device: c_int) -> Result<usize, Failure> {
        // SAFETY: the output is valid.
        output(|context| unsafe { self.own.retain_context(context, device) })
    }

    unsafe fn release_context(&self, device: c_int) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe { self.own.release_context(device) }
    }

    #[inline]
    unsafe fn enter(&self, context: usize) -> Result<Option<usize>, Failure> {
        let previous = self.current_context()?;
        if previous == context {
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        unsafe { self.own.push_context(context) }.map(|()| Some(previous))
    }

    unsafe fn leave(&self, previous: usize) -> Result<(), Failure> {
        // SAFETY: `enter` pushed the context that this pops.
        match output(|popped| unsafe { self.own.pop_context(popped) }) {
            // The status may be that of earlier work, and the next pop would take the caller's.
            Err(failure) if self.current_context()? != previous => Err(failure),
            _ => Ok(()),
        }
    }

    fn locate(&self, address: usize, device: c_int) -> Result<Memory, Failure> {
        let mut attributes = [
            sys::POINTER_MEMORY_TYPE,
            sys::POINTER_DEVICE_ADDRESS,
            sys::POINTER_IS_MANAGED,
            sys::POINTER_DEVICE,
        ];
        let (mut kind, mut device_address, mut is_managed, mut owner) = (0, 0_usize, 0_u32, 0);
        let mut values: [*mut c_void; 4] = [
            (&raw mut kind).cast(),
            (&raw mut device_address).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut owner).cast(),
        ];
        let (count, attributes) = (attributes.len() as u32, attributes.as_mut_ptr());
        // SAFETY: each value has room for its attribute, and the address is only looked up.
        match unsafe {
            self.own.pointer_attributes(count, attributes, values.as_mut_ptr(), address)
        } {
            Err(failure) if failure.is(INVALID_VALUE) => return Ok(Memory::Pageable),
            result => result?,
        }
        Ok(match kind {
            _ if is_managed != 0 => Memory::Managed,
            sys::MEMORY_DEVICE => Memory::of_device(owner, device),
            sys::MEMORY_HOST => Memory::of_host(device_address),
            _ => Memory::Pageable,
        })
    }

    fn foreign(&self, mapping: Span) -> Result<Foreign, Failure> {
        // SAFETY: the outputs are valid, and the handle is ours from its retention on.
        unsafe {
            let handle = match output(|handle| self.own.retain_allocation(handle, mapping.address))
            {
                Err(failure) if failure.is(INVALID_VALUE) => {
                    return Ok(Foreign::Unexportable("it is not from the virtual-memory calls"));
                }
                handle => handle?,
            };
            match output(|properties| self.own.allocation_properties(properties, handle)) {
                Ok(found) => Ok(Foreign::Allocation { handle, handle_types: found.handle_types }),
                Err(failure) => self.calls.release(handle).and(Err(failure)),
            }
        }
    }

    unsafe fn copy(
        &self,
        from: usize,
        to: usize,
        bytes: usize,
        stream: Stream,
    ) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe { self.own.copy(to, from, bytes, stream.0) }
    }

    unsafe fn copy_rows(
        &self,
        from: Rows,
        to: Rows,
        row_bytes: usize,
        rows: usize,
        stream: Stream,
    ) -> Result<(), Failure> {
        let copy = RowCopy {
            from_kind: sys::MEMORY_UNIFIED,
            from_device: from.address,
            from_pitch: from.pitch,
            to_kind: sys::MEMORY_UNIFIED,
            to_device: to.address,
            to_pitch: to.pitch,
            row_bytes,
            rows,
            ..RowCopy::default()
        };
        // SAFETY: the caller's promise.
        unsafe { self.own.copy_rows(&copy, stream.0) }
    }

    unsafe fn record_external(&self, event: usize, stream: Stream) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe { self.own.record_with_flags(event, stream.0, sys::RECORD_EXTERNAL) }
    }

    unsafe fn load_kernels(&self, module: usize) -> Result<(), Failure> {
        let own = &self.own;
        // Without these, a kernel is loaded when it is looked up, which still precedes its launch.
        if ![own.function_count, own.functions, own.load_function].iter().all(|f| f.exists()) {
            return Ok(());
        }
        // SAFETY: the module is loaded, and the list has room for its functions.
        unsafe {
            let count = output(|count| own.function_count(count, module))?;
            let mut functions = vec![0; count as usize];
            if count > 0 {
                own.functions(functions.as_mut_ptr(), count, module)?;
            }
            functions.into_iter().try_for_each(|function| own.load_function(function))
        }
    }

    unsafe fn allow_shared(&self, function: usize, shared_bytes: usize) -> Result<(), Failure> {
        // SAFETY: the function is loaded, and the output is valid.
        unsafe {
            let fixed = output(|bytes| {
                self.own.function_attribute(bytes, sys::STATIC_SHARED_BYTES, function)
            })?;
            let limit = shared_bytes as c_int - fixed;
            self.own.set_function_attribute(function, sys::DYNAMIC_SHARED_LIMIT, limit)
        }
    }

    fn compiler(&self, architecture: &str) -> Result<Compiler, Fault> {
        (self.dialect.compiler)(architecture, self.version)
    }

    fn blas(&self) -> Result<Box<dyn BlasApi>, Fault> {
        (self.dialect.blas)()
    }
}
