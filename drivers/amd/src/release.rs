//! What changes from one release of HIP to the next.

use std::ffi::c_int;
use std::fmt;

use symheap_gpu::Quirks;
use symheap_gpu::sys::{
    ALLOCATION_PINNED, HOST_MAPPED, HOST_PORTABLE, REGISTER_MAPPED, REGISTER_PORTABLE,
};

use crate::import::Argument;
use crate::sys;

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release(c_int, c_int);

impl Release {
    pub const OLDEST: Self = Self(6, 0);

    pub fn new(version: c_int) -> Self {
        Self(version / 10_000_000, version / 100_000 % 100)
    }

    pub fn quirks(self) -> Quirks {
        Quirks {
            // HIP promises a running kernel a peer's writes only in uncached memory. The other,
            // coarse-grained kind rests on the kernels' system-scope fences and XGMI's snooping.
            allocation_kinds: match self >= Self(7, 0) {
                true => &[sys::ALLOCATION_UNCACHED, ALLOCATION_PINNED],
                false => &[ALLOCATION_PINNED],
            },
            sharing_attributes: &[sys::HAS_VIRTUAL_MEMORY],
            peer_atomics: sys::PEER_ATOMICS,
            pinned_flags: HOST_PORTABLE | HOST_MAPPED | sys::HOST_COHERENT,
            // HIP refuses its own flag for I/O memory, and locks such pages like any others.
            io_flags: REGISTER_PORTABLE | REGISTER_MAPPED,
            io_hazard: None,
            // These check a range's length against the reservation's first mappings, wherever the
            // range starts.
            sets_access_from_base: (Self(7, 0)..Self(7, 14)).contains(&self),
            wait_external: None,
        }
    }

    pub fn import_argument(self) -> Argument {
        match self.cmp(&Self(7, 0)) {
            std::cmp::Ordering::Less => Argument::Pointer,
            // 7.0.2.2 took the change over from 7.1, and kept its version number.
            std::cmp::Ordering::Equal => Argument::Both,
            std::cmp::Ordering::Greater => Argument::Value,
        }
    }

    /// 7.0 exports address ranges too, but is known to crash when it imports one.
    pub fn shares_address_ranges(self) -> bool {
        self >= Self(7, 1)
    }

    pub fn knows_fabric_handles(self) -> bool {
        self >= Self(7, 14)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_version_numbers_get_their_workarounds() {
        for (version, argument, from_base) in [
            (60_443_484, Argument::Pointer, false),
            (70_051_831, Argument::Both, true),
            (70_152_802, Argument::Value, true),
            (70_253_211, Argument::Value, true),
            (71_460_850, Argument::Value, false),
        ] {
            let release = Release::new(version);
            assert_eq!(release.import_argument(), argument, "{release}");
            assert_eq!(release.quirks().sets_access_from_base, from_base, "{release}");
        }
    }
}
