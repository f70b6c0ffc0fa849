//! AMD's management library.

use std::sync::{LazyLock, Mutex, PoisonError};

use libloading::Library;
use symheap_gpu::Device;

use super::Fabric;
use crate::sys::{self, amdsmi_fabric_info_t};

/// Python's ROCm packages have only the numbered name, and ROCm's own is often off the search path.
const NAMES: [&str; 4] =
    ["libamd_smi.so", "libamd_smi.so.27", "libamd_smi.so.26", "/opt/rocm/lib/libamd_smi.so"];

const NO_FABRIC: &str = "AMD SMI says that the GPU is in no pod";

/// Never shut down, since a framework in this process may use the library too.
static SMI: LazyLock<Result<Mutex<Smi>, String>> = LazyLock::new(|| Smi::start().map(Mutex::new));

struct Smi {
    find: sys::amdsmi_get_processor_handle_from_bdf,
    query: sys::amdsmi_get_gpu_fabric_info,
    _library: Library,
}

pub fn fabric(device: &Device) -> Result<Fabric, String> {
    let smi = SMI.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
    let info = smi.fabric_info(&device.pci)?;
    match info.fabric_version {
        // Some libraries leave it alone, or mark it as unknown.
        0 | 1 | u32::MAX => judge(info.fabric_info.ppod_id, info.fabric_info.vpod_id),
        version => Err(format!("AMD SMI answers in its layout {version}; use a newer symheap")),
    }
}

impl Smi {
    fn start() -> Result<Self, String> {
        // SAFETY: AMD SMI's initialisers ask nothing of the process.
        let library = NAMES.iter().find_map(|&name| unsafe { Library::new(name) }.ok()).ok_or(
            "libamd_smi.so cannot be loaded; install ROCm's amd-smi-lib package, or add its \
             directory to LD_LIBRARY_PATH",
        )?;
        // SAFETY: the types are the header's, and the library is kept with the pointers.
        let (init, find, query) = unsafe {
            (
                symbol::<sys::amdsmi_init>(&library, "amdsmi_init")?,
                symbol(&library, "amdsmi_get_processor_handle_from_bdf")?,
                symbol(&library, "amdsmi_get_gpu_fabric_info")?,
            )
        };
        // SAFETY: it takes no pointer, and may be called more than once.
        let status = unsafe { init(sys::AMDSMI_INIT_AMD_GPUS) };
        check(status, "AMD SMI does not start").map(|()| Self { find, query, _library: library })
    }

    fn fabric_info(&self, pci: &str) -> Result<amdsmi_fabric_info_t, String> {
        let bdf = bdf(pci).ok_or_else(|| format!("{pci:?} is not a PCI address"))?;
        let mut processor = std::ptr::null_mut();
        // SAFETY: the library has started, and writes one handle.
        let status = unsafe { (self.find)(bdf, &mut processor) };
        check(status, &format!("AMD SMI does not find the GPU at {pci}"))?;
        // The library is not told the struct's size, and may know a larger one.
        let mut room = [amdsmi_fabric_info_t::default(); 16];
        // SAFETY: the handle is the library's, and `room` is larger than any version's struct.
        match unsafe { (self.query)(processor, room.as_mut_ptr()) } {
            sys::AMDSMI_STATUS_NOT_SUPPORTED | sys::AMDSMI_STATUS_NO_DATA => {
                Err(NO_FABRIC.to_owned())
            }
            status => check(status, "AMD SMI's fabric query fails").map(|()| room[0]),
        }
    }
}

/// # Safety
/// `T` is the type of the function `name`, and is not called after `library` is dropped.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T, String> {
    // SAFETY: passed on to the caller.
    let found = unsafe { library.get::<T>(name) };
    found.map(|symbol| *symbol).map_err(|_| format!("AMD SMI has no {name}; install a newer ROCm"))
}

fn check(status: sys::amdsmi_status_t, failure: &str) -> Result<(), String> {
    match status {
        sys::AMDSMI_STATUS_SUCCESS => Ok(()),
        _ => Err(format!("{failure} (status {status}); see whether `amd-smi list` works")),
    }
}

fn bdf(pci: &str) -> Option<sys::amdsmi_bdf_t> {
    let fields = pci.split([':', '.']).map(|field| u64::from_str_radix(field, 16).ok());
    match fields.collect::<Option<Vec<_>>>()?[..] {
        [domain, bus @ ..=0xff, device @ ..=0x1f, function @ ..=7] => {
            Some(domain << 16 | bus << 8 | device << 3 | function)
        }
        _ => None,
    }
}

fn judge(ppod: [u8; 16], vpod: u32) -> Result<Fabric, String> {
    // What the library and the firmware leave in fields that nobody has set.
    let is_unset = [[0x00; 16], [0xff; 16], [0x99; 16]].contains(&ppod) || vpod == u32::MAX;
    if is_unset { Err(NO_FABRIC.to_owned()) } else { Ok(Fabric { cluster: ppod, partition: vpod }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_name_no_fabric() {
        let cluster = 1_u128.to_be_bytes();
        assert_eq!(judge(cluster, 0), Ok(Fabric { cluster, partition: 0 }));
        for (ppod, vpod) in [([0; 16], 1), ([0xff; 16], 1), ([0x99; 16], 1), (cluster, u32::MAX)] {
            assert!(judge(ppod, vpod).is_err(), "{ppod:?} {vpod}");
        }
    }

    #[test]
    fn a_pci_address_is_packed_field_by_field() {
        assert_eq!(bdf("10002:C5:1f.3"), Some(0x1_0002_c5fb));
        for text in ["", "c5:00.0", "0000:100:00.0", "0000:c5:20.0", "0000:c5:00.x"] {
            assert_eq!(bdf(text), None, "{text:?}");
        }
    }
}
