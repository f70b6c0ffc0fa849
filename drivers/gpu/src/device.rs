//! The GPUs that this process sees, and which of them a rank uses.

use std::ffi::{c_char, c_int};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use symheap_core::{Error, Fault};

use crate::explain::explain;
use crate::sys::{self, Calls};
use crate::{Api, Failure, Vendor, output};

/// A GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// Its maker.
    pub vendor: Vendor,
    /// Its number among the GPUs that this process sees.
    pub ordinal: usize,
    /// The product's name.
    pub name: String,
    /// Its identity in every process.
    pub uuid: [u8; 16],
    /// Its address as sysfs spells it, such as `0000:3b:00.0`.
    pub pci: String,
    /// What kernels are compiled for, such as `sm_90`, `gfx942` or `mp_31`.
    pub architecture: String,
    /// Its multiprocessors, or compute units.
    pub multiprocessors: usize,
    /// The threads of a warp.
    pub warp: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
    /// All its memory, used or not.
    pub memory_bytes: usize,
    /// The rate of the kernels' `ticks()`.
    pub ticks_per_second: u64,
    /// Whether its memory can be offered to other hosts. From [`devices`] this is the driver's
    /// claim; an open [`Gpu`](crate::Gpu) has tried it.
    pub has_fabric_handles: bool,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({}, ", self.ordinal, self.name)?;
        for (index, byte) in self.uuid.iter().enumerate() {
            let dash = if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
            write!(f, "{dash}{byte:02x}")?;
        }
        write!(f, ", {})", self.pci)
    }
}

/// The settings for opening a GPU.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The ordinal that the user asked for.
    pub configured: Option<usize>,
    /// The rank's number on its host.
    pub local_rank: Option<usize>,
    /// The folder for compiled kernels.
    pub cache: Option<PathBuf>,
}

/// Every GPU that this process sees. Makes no context.
pub fn devices(api: &Arc<dyn Api>) -> Result<Vec<Device>, Fault> {
    let all = || (0..api.calls().count()?).map(|ordinal| describe(&**api, ordinal)).collect();
    let all: Result<_, Failure> = all();
    all.map_err(|failure| Fault::new("list the GPUs", explain(&**api, failure)))
}

pub(crate) fn describe(api: &dyn Api, ordinal: c_int) -> Result<Device, Failure> {
    let (calls, abilities) = (api.calls(), api.abilities(ordinal)?);
    // SAFETY: each output is valid, and has the room that the call is told of.
    let (name, pci, memory_bytes) = unsafe {
        (
            text(|name, room| calls.device_name(name, room, ordinal))?,
            text(|pci, room| calls.device_pci(pci, room, ordinal))?,
            output(|bytes| calls.device_memory(bytes, ordinal))?,
        )
    };
    Ok(Device {
        vendor: api.vendor(),
        ordinal: ordinal as usize,
        name,
        uuid: calls.uuid(ordinal)?,
        pci: sysfs_address(&pci),
        architecture: abilities.architecture,
        multiprocessors: abilities.multiprocessors,
        warp: abilities.warp,
        shared_bytes: abilities.shared_bytes,
        memory_bytes,
        ticks_per_second: abilities.ticks_per_second,
        has_fabric_handles: abilities.has_fabric_handles,
    })
}

/// Picks a rank's GPU. `current` is asked only if none is configured.
pub(crate) fn choose(
    vendor: Vendor,
    choice: &Choice,
    count: usize,
    current: impl FnOnce() -> Result<Option<usize>, Error>,
) -> Result<usize, Error> {
    let variable = vendor.visibility_variable();
    let refuse = |why: String| {
        Err(vendor.unavailable(format_args!(
            "{why}, and this process sees {count}; set SYMHEAP_DEVICE to a number below {count}, \
             or change {variable}"
        )))
    };
    match choice.configured {
        Some(ordinal) if ordinal < count => Ok(ordinal),
        Some(ordinal) => refuse(format!("GPU {ordinal} was asked for")),
        None => match (current()?, choice.local_rank) {
            (Some(ordinal), _) => Ok(ordinal),
            (None, Some(rank)) if rank < count => Ok(rank),
            _ if count == 1 => Ok(0),
            (None, Some(rank)) => refuse(format!("local rank {rank} has no GPU of its own")),
            (None, None) => refuse("nothing says which GPU to use".to_owned()),
        },
    }
}

impl Calls {
    /// An attribute of a device.
    pub fn attribute(&self, attribute: c_int, device: c_int) -> Result<usize, Failure> {
        // SAFETY: the output is valid.
        let value = output(|value| unsafe { self.device_attribute(value, attribute, device) })?;
        Ok(usize::try_from(value).unwrap_or(0))
    }

    /// An attribute of a device, or 0 if it is newer than the driver.
    pub fn attribute_if_known(&self, attribute: c_int, device: c_int) -> Result<usize, Failure> {
        match self.attribute(attribute, device) {
            Err(failure) if failure.is(sys::INVALID_VALUE) || failure.is(sys::NOT_SUPPORTED) => {
                Ok(0)
            }
            value => value,
        }
    }

    pub(crate) fn count(&self) -> Result<c_int, Failure> {
        // SAFETY: the output is valid.
        output(|count| unsafe { self.device_count(count) })
    }

    pub(crate) fn uuid(&self, device: c_int) -> Result<[u8; 16], Failure> {
        // SAFETY: the output is valid.
        output(|uuid| unsafe { self.device_uuid(uuid, device) })
    }
}

fn text(call: impl FnOnce(*mut c_char, c_int) -> Result<(), Failure>) -> Result<String, Failure> {
    let mut buffer = [0_u8; 256];
    call(buffer.as_mut_ptr().cast(), buffer.len() as c_int)?;
    Ok(until_nul(&buffer))
}

/// The C string at the start of `bytes`.
pub fn until_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)).into_owned()
}

/// Drivers write capitals, and some a domain of eight digits.
fn sysfs_address(pci: &str) -> String {
    let pci = pci.to_ascii_lowercase();
    match pci.split_once(':') {
        Some((domain, rest)) => format!("{:0>4}:{rest}", domain.trim_start_matches('0')),
        None => pci,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(wishes: [Option<usize>; 3], count: usize) -> Result<usize, String> {
        let [configured, current, local_rank] = wishes;
        let choice = Choice { configured, local_rank, cache: None };
        choose(Vendor::Amd, &choice, count, || Ok(current)).map_err(|error| error.to_string())
    }

    #[test]
    fn the_setting_beats_the_current_device_which_beats_the_local_rank() {
        assert_eq!(chosen([Some(1), Some(2), Some(3)], 4), Ok(1));
        assert_eq!(chosen([None, Some(2), Some(3)], 4), Ok(2));
        assert_eq!(chosen([None, None, Some(3)], 4), Ok(3));
    }

    #[test]
    fn the_only_gpu_serves_any_rank_but_not_a_wrong_setting() {
        assert_eq!(chosen([None, None, Some(3)], 1), Ok(0));
        assert_eq!(chosen([None, None, None], 1), Ok(0));
        assert!(chosen([Some(1), None, None], 1).unwrap_err().contains("GPU 1 was asked for"));
    }

    #[test]
    fn one_of_several_gpus_is_never_guessed() {
        for local_rank in [None, Some(2)] {
            let error = chosen([None, None, local_rank], 2).unwrap_err();
            assert!(error.contains("SYMHEAP_DEVICE") && error.contains("HIP_VISIBLE"), "{error}");
        }
    }

    #[test]
    fn pci_addresses_are_spelt_as_in_sysfs() {
        assert_eq!(sysfs_address("00000000:3B:00.0"), "0000:3b:00.0");
        assert_eq!(sysfs_address("0009:01:00.0"), "0009:01:00.0");
        assert_eq!(sysfs_address("00010000:E1:00.0"), "10000:e1:00.0");
    }
}
