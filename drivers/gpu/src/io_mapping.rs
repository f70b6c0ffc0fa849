//! Another device's registers, mapped for kernels.

use std::sync::Arc;

use symheap_core::{Fault, Span};

use crate::context::Owned;
use crate::sys::Calls;
use crate::{Gpu, Vendor, output};

/// Registers that kernels can reach. It must outlive the work that uses it.
///
/// Dropping it may wait for all of the GPU's kernels.
pub struct IoMapping {
    device: usize,
    _registration: Owned,
}

impl IoMapping {
    /// The address at which kernels see the span's first byte.
    pub fn device(&self) -> usize {
        self.device
    }
}

impl Gpu {
    /// Why [`Self::map_io`] is not even to be tried unless the user insists, worded to follow "since".
    pub fn hazard_of_mapping_io(&self) -> Option<&'static str> {
        self.api().quirks().io_hazard
    }

    /// Lets kernels reach `span`, which needs no alignment.
    ///
    /// # Safety
    /// `span` is registers that this process has mapped. They stay so for as long as the result lives.
    pub unsafe fn map_io(self: &Arc<Self>, span: Span) -> Result<IoMapping, Fault> {
        let (context, flags) = (self.context(), self.api().quirks().io_flags);
        // SAFETY: the caller's promise; the output is valid, and unregistering is the counterpart.
        let mapped = context.call("map a NIC's register", |calls| unsafe {
            calls.host_register(span.address, span.bytes, flags)?;
            let registration = Owned::adopt(context, span.address, Calls::host_unregister);
            let device = output(|device| calls.host_device_address(device, span.address, 0))?;
            Ok(IoMapping { device, _registration: registration })
        });
        mapped.map_err(|mut fault| {
            if self.device().vendor == Vendor::Nvidia {
                fault.cause += " (the nvidia module allows that only with \
                                NVreg_RegistryDwords=\"PeerMappingOverride=1;\")";
            }
            fault
        })
    }
}
