use std::fmt;

use uuid::Uuid;

use crate::place::Gpu;

/// A GPU of some rank. It displays as its name, UUID and PCI address.
///
/// Two are equal if they are the same GPU, whatever number each process knows it by.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub(crate) gpu: Gpu,
    pub(crate) host: String,
}

impl DeviceInfo {
    /// The name of its driver, such as `nvidia`.
    pub fn driver(&self) -> &str {
        &self.gpu.vendor
    }

    /// Its product name.
    pub fn name(&self) -> &str {
        &self.gpu.name
    }

    /// The UUID that its driver gives it.
    pub fn uuid(&self) -> [u8; 16] {
        self.gpu.uuid
    }

    /// Its PCI address on its host, such as `0000:3b:00.0`.
    pub fn pci_address(&self) -> &str {
        &self.gpu.pci
    }

    /// The NUMA node that it is attached to, if its host says.
    pub fn numa_node(&self) -> Option<usize> {
        self.gpu.numa_node
    }

    /// The partitions of an AMD GPU may share a UUID, and some GPUs have none.
    pub(crate) fn key(&self) -> ([u8; 16], &str, Option<&str>) {
        let host = (self.gpu.uuid == [0; 16]).then_some(self.host.as_str());
        (self.gpu.uuid, &self.gpu.pci, host)
    }
}

impl PartialEq for DeviceInfo {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for DeviceInfo {}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.gpu.name, Uuid::from_bytes(self.gpu.uuid), self.gpu.pci)
    }
}
