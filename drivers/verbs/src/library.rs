//! libibverbs and libmlx5, and the devices that they know. Each is probed once in a process, and a
//! negative answer is kept too.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::OnceLock;

use symheap_gpu::Library;

use crate::sys;

/// Declares a table whose fields have the names and the types of the library's functions, which
/// it finds in the caller's `sys`.
#[macro_export]
macro_rules! functions {
    ($table:ident { $($name:ident),+ } $(optional { $($optional:ident),+ })?) => {
        pub struct $table {
            $(pub $name: sys::$name,)+
            $($(pub $optional: Option<sys::$optional>,)+)?
        }

        impl $table {
            fn load(library: &symheap_gpu::Library) -> Result<Self, String> {
                let find = |name| library.address(name).ok_or_else(|| library.lacks(name));
                // SAFETY: each address is that of the function of that name and type, and the
                // library is never unloaded.
                Ok(unsafe {
                    Self {
                        $($name: std::mem::transmute::<usize, sys::$name>(
                            find(stringify!($name))?,
                        ),)+
                        $($($optional: find(stringify!($optional))
                            .ok()
                            .map(|address| std::mem::transmute::<usize, sys::$optional>(address)),
                        )+)?
                    }
                })
            }
        }
    };
}

functions! {
    Calls {
        ibv_get_device_list, ibv_fork_init, ibv_open_device, ibv_close_device, ibv_query_device,
        ibv_query_port, _ibv_query_gid_ex, ibv_query_pkey, ibv_alloc_pd, ibv_dealloc_pd,
        ibv_reg_mr, ibv_dereg_mr, ibv_create_comp_channel, ibv_destroy_comp_channel,
        ibv_get_cq_event, ibv_ack_cq_events, ibv_create_cq, ibv_destroy_cq, ibv_create_qp,
        ibv_modify_qp, ibv_destroy_qp, ibv_qp_to_qp_ex, ibv_wc_status_str
    }
    optional { ibv_is_fork_initialized, ibv_reg_dmabuf_mr }
}

functions! {
    Mlx5Calls {
        mlx5dv_is_supported, mlx5dv_create_qp, mlx5dv_qp_ex_from_ibv_qp_ex, mlx5dv_create_mkey,
        mlx5dv_destroy_mkey
    }
}

/// An object of the library's.
pub struct Object<T>(NonNull<T>);

// SAFETY: libibverbs lets any thread use any of its objects, at any time.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// Takes what a call has just returned, which is null with `errno` set if it failed.
    pub fn new(returned: *mut T) -> io::Result<Self> {
        NonNull::new(returned).map(Self).ok_or_else(io::Error::last_os_error)
    }

    /// The pointer.
    #[inline]
    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// Judges a call that has just returned 0, an error number, or -1 with `errno` set.
#[inline]
pub fn status(returned: c_int) -> io::Result<()> {
    match returned {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        number => Err(io::Error::from_raw_os_error(number.saturating_abs())),
    }
}

/// For a call in a `Drop`, which has nobody to tell.
pub fn warn_of_leak(what: &str, returned: c_int) {
    if let Err(error) = status(returned) {
        tracing::warn!(%error, "{what} leaked");
    }
}

pub struct Verbs {
    pub calls: Calls,
    /// Sorted by name. There is at least one.
    pub devices: Vec<Device>,
    /// Whether the kernel keeps a fork from moving pinned pages, as it does from Linux 5.12.
    pub is_fork_safe: bool,
}

pub struct Device {
    pub handle: Object<sys::ibv_device>,
    pub name: String,
    /// Its PCI function in sysfs, if it has one.
    pub folder: PathBuf,
    /// InfiniBand and RoCE do; iWARP and EFA connect in other ways.
    pub has_reliable_pairs: bool,
    mlx5: OnceLock<Result<&'static Mlx5Calls, String>>,
}

impl Verbs {
    /// The verbs probe. The error says what is missing.
    pub fn get() -> Result<&'static Self, String> {
        static VERBS: OnceLock<Result<Verbs, String>> = OnceLock::new();
        VERBS.get_or_init(Self::probe).as_ref().map_err(String::clone)
    }

    fn probe() -> Result<Self, String> {
        let calls = Library::open(&["libibverbs.so.1"], &[])
            .and_then(|library| Calls::load(&library))
            .map_err(|why| format!("{why}; install rdma-core 32 or later"))?;
        let mut count = 0;
        // SAFETY: `count` is writable. The list is never freed, which keeps its devices valid.
        let list = Object::new(unsafe { (calls.ibv_get_device_list)(&raw mut count) })
            .map_err(|error| format!("the kernel lists no RDMA devices ({error}); {NO_DEVICE}"))?;
        // SAFETY: the list has `count` devices.
        let device = |index| unsafe { Device::new(list.get().add(index).read()) };
        let mut devices: Vec<_> = (0..count as usize).filter_map(device).collect();
        if devices.is_empty() {
            return Err(format!("there is no RDMA device; {NO_DEVICE}"));
        }
        devices.sort_by(|a, b| a.name.cmp(&b.name));
        // SAFETY: it takes no arguments.
        let fork_status = calls.ibv_is_fork_initialized.map(|call| unsafe { call() });
        let is_fork_safe = fork_status == Some(sys::IBV_FORK_UNNEEDED);
        // SAFETY: as above.
        if !is_fork_safe && let Err(error) = status(unsafe { (calls.ibv_fork_init)() }) {
            tracing::warn!(%error, "a fork may disturb RDMA; set RDMAV_FORK_SAFE=1");
        }
        Ok(Self { calls, devices, is_fork_safe })
    }
}

const NO_DEVICE: &str = "load the NIC's driver and ib_uverbs, and give a container /dev/infiniband";

impl Device {
    /// # Safety
    /// `device` is null, or from a list that is never freed.
    unsafe fn new(device: *mut sys::ibv_device) -> Option<Self> {
        // SAFETY: passed on to the caller.
        let fields = unsafe { device.as_ref() }?;
        // SAFETY: the library ends its names with a zero.
        let text = |chars: &[c_char]| unsafe { CStr::from_ptr(chars.as_ptr()) }.to_string_lossy();
        Some(Self {
            handle: Object::new(device).ok()?,
            name: text(&fields.name).into_owned(),
            folder: PathBuf::from(&*text(&fields.ibdev_path)).join("device"),
            has_reliable_pairs: fields.transport_type == sys::IBV_TRANSPORT_IB,
            mlx5: OnceLock::new(),
        })
    }

    /// The mlx5dv probe. A host may mix NICs, so each device has its own answer.
    pub fn mlx5(&self) -> Result<&'static Mlx5Calls, String> {
        static CALLS: OnceLock<Result<Mlx5Calls, String>> = OnceLock::new();
        let load = || Mlx5Calls::load(&Library::open(&["libmlx5.so.1"], &[])?);
        let probe = || {
            let calls = CALLS.get_or_init(load).as_ref().map_err(String::clone)?;
            // SAFETY: the device is valid.
            let is_supported = unsafe { (calls.mlx5dv_is_supported)(self.handle.get()) };
            is_supported.then_some(calls).ok_or_else(|| format!("{} is no mlx5 NIC", self.name))
        };
        self.mlx5.get_or_init(probe).clone()
    }
}
