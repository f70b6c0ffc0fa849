//! What one rank reads from its machine and tells the others.

use serde::{Deserialize, Serialize};
use symheap_gpu::Device;

use crate::management::{self, Fabric};
use crate::{DeviceInfo, Domain, numa};

/// Where a rank runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub(crate) host: String,
    pub(crate) numa_node: Option<usize>,
    pub(crate) gpu: Option<Gpu>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    pub vendor: String,
    pub name: String,
    pub uuid: [u8; 16],
    pub pci: String,
    pub numa_node: Option<usize>,
    /// Or why it has no name.
    pub fabric: Result<Fabric, String>,
}

impl Place {
    /// The place of the calling thread, which uses `device`.
    pub fn here(device: Option<&Device>) -> Self {
        Self {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            numa_node: numa::of_this_thread(),
            gpu: device.map(|device| Gpu {
                vendor: device.vendor.to_string(),
                name: device.name.clone(),
                uuid: device.uuid,
                pci: device.pci.clone(),
                numa_node: numa::of_device(&device.pci),
                fabric: management::fabric(device),
            }),
        }
    }

    /// Its GPU and host, for an error.
    pub fn describe_gpu(&self) -> String {
        let device = self.device().map_or("no GPU".to_owned(), |device| device.to_string());
        format!("{device} on {}", self.host)
    }

    /// Whether both have a GPU, and it is the same one.
    pub fn same_gpu(&self, other: &Self) -> bool {
        self.gpu.is_some() && self.device() == other.device()
    }

    /// False only if the management library puts their GPUs on different fabrics.
    ///
    /// GPUs of one host may map each other's memory even then.
    pub fn may_share_fabric(&self, other: &Self) -> bool {
        self.fabric().ok().zip(other.fabric().ok()).is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// The domain that the management library names, or why it names none and what to do.
    pub fn fabric(&self) -> Result<Domain, &str> {
        let gpu = self.gpu.as_ref().ok_or("it has no GPU")?;
        gpu.fabric.as_ref().map(|&fabric| Domain::named(fabric)).map_err(String::as_str)
    }

    pub(crate) fn device(&self) -> Option<DeviceInfo> {
        self.gpu.clone().map(|gpu| DeviceInfo { gpu, host: self.host.clone() })
    }
}

#[cfg(test)]
impl Place {
    /// Each GPU has its own UUID and address. A fabric is a cluster and a partition.
    pub(crate) fn example(gpu: u8, fabric: Option<(u8, u32)>) -> Self {
        let fabric = fabric.map(|(id, partition)| Fabric { cluster: [id; 16], partition });
        let gpu = Gpu {
            vendor: "nvidia".to_owned(),
            name: "H100".to_owned(),
            uuid: [gpu; 16],
            pci: format!("0000:{gpu:02x}:00.0"),
            numa_node: None,
            fabric: fabric.ok_or_else(String::new),
        };
        Self { host: "a".to_owned(), numa_node: None, gpu: Some(gpu) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_two_different_names_rule_a_fabric_out() {
        let may_share = |a, b| Place::example(1, a).may_share_fabric(&Place::example(2, b));
        assert!(may_share(None, None) && may_share(Some((1, 0)), None));
        assert!(may_share(Some((1, 7)), Some((1, 7))));
        assert!(!may_share(Some((1, 7)), Some((1, 8))) && !may_share(Some((1, 7)), Some((2, 7))));
    }

    #[test]
    fn host_names_tell_gpus_apart_only_if_these_have_no_uuid() {
        let on = |host: &str, gpu| Place { host: host.to_owned(), ..Place::example(gpu, None) };
        assert!(on("a", 1).same_gpu(&on("container", 1)) && !on("a", 1).same_gpu(&on("a", 2)));
        assert!(on("a", 0).same_gpu(&on("a", 0)) && !on("a", 0).same_gpu(&on("b", 0)));
        assert!(!Place::here(None).same_gpu(&Place::here(None)));
    }
}
