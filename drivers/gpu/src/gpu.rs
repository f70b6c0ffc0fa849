//! Opening a GPU, and questions about it.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use symheap_core::{Error, Fault};

use crate::allocation::Format;
use crate::blas::LoadedBlas;
use crate::context::{Context, Owned, warn};
use crate::device::{choose, describe};
use crate::explain::explain;
use crate::memory::Reservations;
use crate::module::Modules;
use crate::pinned::Pool;
use crate::stream::{Streams, create_stream};
use crate::{Api, Choice, Device, Failure, Rdma, lock, output};

/// An open GPU. Any thread may call it, and finds its own context and device unchanged.
///
/// No call waits for the whole device, where other ranks' kernels may be waiting for this one,
/// except that the driver may do so to load a module, and when a
/// [`HostMapping`](crate::HostMapping), an [`IoMapping`](crate::IoMapping) or the process's last `Gpu`
/// for a device is dropped.
pub struct Gpu {
    pub(crate) shared: Arc<Shared>,
    pub(crate) cache: Option<PathBuf>,
}

/// What the process keeps for a device, however often it is opened.
pub(crate) struct Shared {
    pub blas: Mutex<Option<Arc<LoadedBlas>>>,
    pub modules: Modules,
    pub pinned: Pool,
    pub reservations: Reservations,
    pub streams: Streams,
    /// For copies that the caller waits for. No kernel ever runs on it.
    pub stream: Owned,
    pub format: Format,
    pub rdma: Rdma,
    pub device: Device,
    pub context: Arc<Context>,
}

/// What kernels can do to another GPU's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerAccess {
    /// They can load and store.
    pub loads_and_stores: bool,
    /// Their atomics are atomic there.
    pub atomics: bool,
}

/// The kind of memory at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Host memory that kernels cannot reach, or none at all.
    Pageable,
    /// Host memory that kernels can reach.
    Pinned {
        /// Where they find it.
        device_address: usize,
    },
    /// Memory that moves between host and device.
    Managed,
    /// This GPU's memory, or a peer's that was imported here.
    Device,
    /// Another GPU's memory.
    OtherDevice {
        /// That GPU.
        ordinal: usize,
    },
}

impl Memory {
    #[doc(hidden)]
    pub fn of_device(owner: c_int, viewer: c_int) -> Self {
        if owner == viewer { Self::Device } else { Self::OtherDevice { ordinal: owner as usize } }
    }

    #[doc(hidden)]
    pub fn of_host(device_address: usize) -> Self {
        if device_address == 0 { Self::Pageable } else { Self::Pinned { device_address } }
    }
}

impl Gpu {
    /// Opens the configured GPU, else the calling thread's current one, else the local rank's,
    /// else the only one. No other GPU gets a context.
    pub fn open(api: Arc<dyn Api>, choice: &Choice) -> symheap_core::Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

        let vendor = api.vendor();
        let failed = |failure| vendor.unavailable(explain(&*api, failure));
        let current = || Ok(api.current_device().map_err(failed)?.map(|device| device as usize));
        let count = api.calls().count().map_err(failed)? as usize;
        let ordinal = choose(vendor, choice, count, current)?;

        let mut open = lock(&OPEN);
        open.retain(|shared| shared.strong_count() > 0);
        let known = open.iter().filter_map(Weak::upgrade).find(|shared| {
            (shared.device.vendor, shared.device.ordinal) == (vendor, ordinal)
                && !shared.context.is_inherited()
        });
        let shared = match known {
            Some(shared) => shared,
            None => {
                let shared = Arc::new(Shared::open(&api, ordinal as c_int)?);
                open.push(Arc::downgrade(&shared));
                shared
            }
        };
        Ok(Arc::new(Self { shared, cache: choice.cache.clone() }))
    }

    /// Which GPU this is.
    pub fn device(&self) -> &Device {
        &self.shared.device
    }

    /// What kernels here can do to the memory of the GPU with this identity. `None` if this
    /// process does not see that GPU.
    pub fn peer_access(&self, uuid: [u8; 16]) -> Result<Option<PeerAccess>, Fault> {
        if uuid == self.device().uuid {
            return Ok(Some(PeerAccess { loads_and_stores: true, atomics: true }));
        }
        let (own, atomics) = (self.context().device, self.api().quirks().peer_atomics);
        self.context().call("ask for peer access", |calls| {
            for peer in 0..calls.count()? {
                if calls.uuid(peer)? != uuid {
                    continue;
                }
                // SAFETY: the output is valid.
                let can = output(|can| unsafe { calls.can_access_peer(can, own, peer) })? != 0;
                // SAFETY: the output is valid.
                let ask = |has| unsafe { calls.peer_attribute(has, atomics, own, peer) };
                let atomics = can && output(ask)? != 0;
                return Ok(Some(PeerAccess { loads_and_stores: can, atomics }));
            }
            Ok(None)
        })
    }

    /// What kind of memory `address` is in.
    pub fn locate(&self, address: usize) -> Result<Memory, Fault> {
        // The driver would name the owner of imported memory, though it is mapped for this GPU.
        if self.shared.reservations.mapping_at(address).is_some() {
            return Ok(Memory::Device);
        }
        let locate = |_: &_| self.api().locate(address, self.context().device);
        self.context().enqueue(format_args!("look up the address {address:#x}"), locate)
    }

    /// Runs `work` with this GPU current, for calls to a vendor's other libraries. They may
    /// allocate even while a graph is being captured.
    pub fn with_context<T>(&self, work: impl FnOnce() -> T) -> Result<T, Fault> {
        self.context().call("bind the context", |_| Ok(work()))
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.shared.context
    }

    pub(crate) fn api(&self) -> &dyn Api {
        &*self.shared.context.api
    }
}

impl Shared {
    fn open(api: &Arc<dyn Api>, ordinal: c_int) -> Result<Self, Error> {
        let vendor = api.vendor();
        let failed = |failure: Failure| {
            vendor.unavailable(format!("cannot open GPU {ordinal}: {}", explain(&**api, failure)))
        };
        let mut device = describe(&**api, ordinal).map_err(failed)?;
        for &attribute in api.quirks().sharing_attributes {
            if api.calls().attribute_if_known(attribute, ordinal).map_err(failed)? == 0 {
                return Err(vendor.unavailable(format_args!(
                    "{device} has no virtual memory that processes can share; update the driver, \
                     or use another GPU"
                )));
            }
        }
        let rdma = api.rdma(ordinal).map_err(failed)?;
        let context = Arc::new(Context::retain(api.clone(), ordinal).map_err(failed)?);
        let set_up = context.call("set up shared memory", |_| {
            let format = Format::probe(&context, device.has_fabric_handles, rdma)?;
            Ok((format, create_stream(&context)?))
        });
        let (format, stream) = set_up.map_err(|fault| vendor.unavailable(fault))?;
        device.has_fabric_handles = format.has_fabric_handles();
        Ok(Self {
            blas: Mutex::default(),
            modules: Modules::default(),
            pinned: Pool::default(),
            reservations: Reservations::default(),
            streams: Streams::default(),
            stream,
            format,
            rdma,
            device,
            context,
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let Some(blas) = lock(&self.blas).take() else { return };
        // Its handles are destroyed with the context bound, and in a fork not at all.
        let mut blas = ManuallyDrop::new(Some(blas));
        let unload = |_: &_| {
            *blas = None;
            Ok(())
        };
        self.context.clean_up("unload the BLAS", unload).map(drop).unwrap_or_else(warn);
    }
}
