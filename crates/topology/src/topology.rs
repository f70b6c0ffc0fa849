use std::collections::HashSet;

use symheap_core::{MemoryKind, Rank};

use crate::domain::domains;
use crate::{DeviceInfo, Domain, Place};

/// Where the ranks of a world run, and how each reaches the others. All ranks have the same one.
#[derive(Clone, Debug)]
pub struct Topology {
    locations: Vec<Location>,
    host_mapped: Vec<Vec<bool>>,
    device_mapped: Vec<Vec<bool>>,
    link: Option<String>,
}

/// Where one rank runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    host: String,
    numa_node: Option<usize>,
    device: Option<DeviceInfo>,
    domain: Option<Domain>,
}

/// How one rank reaches another's heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lane {
    /// The heap is its own.
    Own,
    /// By loads and stores.
    Mapped,
    /// Through the link that [`Topology::link`] names.
    Link,
}

/// Puts together what the ranks found. Row `r` of a table says whose heaps rank `r` has mapped;
/// what a table lacks is not mapped. With no rows in `device_mapped` the world has no device heaps,
/// and any GPUs that its ranks found are not in use.
pub fn assemble(
    mut places: Vec<Place>,
    host_mapped: &[Vec<bool>],
    device_mapped: &[Vec<bool>],
    link: Option<&str>,
) -> Topology {
    if device_mapped.is_empty() {
        places.iter_mut().for_each(|place| place.gpu = None);
    }
    let domains = domains(&places, |from, to| is_set(device_mapped, from, to));
    let locations = places.into_iter().zip(domains).map(|(place, domain)| Location {
        device: place.device(),
        host: place.host,
        numa_node: place.numa_node,
        domain,
    });
    Topology {
        locations: locations.collect(),
        host_mapped: host_mapped.to_vec(),
        device_mapped: device_mapped.to_vec(),
        link: link.map(str::to_owned),
    }
}

fn is_set(table: &[Vec<bool>], row: usize, column: usize) -> bool {
    table.get(row).and_then(|row| row.get(column)) == Some(&true)
}

impl Topology {
    /// Where each rank runs, in rank order.
    pub fn locations(&self) -> &[Location] {
        &self.locations
    }

    /// The GPUs in use, each once, in the order of their first ranks.
    pub fn devices(&self) -> impl Iterator<Item = &DeviceInfo> {
        let mut seen = HashSet::new();
        self.locations.iter().filter_map(Location::device).filter(move |gpu| seen.insert(gpu.key()))
    }

    /// How rank `from` reaches the heap of kind `memory` of rank `to`. `None` if it cannot, or
    /// there is no such rank or heap.
    pub fn lane(
        &self,
        from: impl Into<Rank>,
        to: impl Into<Rank>,
        memory: MemoryKind,
    ) -> Option<Lane> {
        let (from, to) = (from.into().index(), to.into().index());
        let ends = [self.locations.get(from)?, self.locations.get(to)?];
        let mapped = match memory {
            MemoryKind::Host => &self.host_mapped,
            MemoryKind::Device if ends.iter().all(|end| end.device.is_some()) => {
                &self.device_mapped
            }
            _ => return None,
        };
        if from == to {
            Some(Lane::Own)
        } else if is_set(mapped, from, to) {
            Some(Lane::Mapped)
        } else {
            // No link carries device memory.
            self.link.as_ref().filter(|_| memory == MemoryKind::Host).map(|_| Lane::Link)
        }
    }

    /// The name of the link that reaches host heaps which are not mapped, if there is one.
    pub fn link(&self) -> Option<&str> {
        self.link.as_deref()
    }
}

impl Location {
    /// The name of its host. Names decide nothing: lanes come from trial imports.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The NUMA node that had all its cores when it joined, if one did.
    pub fn numa_node(&self) -> Option<usize> {
        self.numa_node
    }

    /// Its GPU, if it has one.
    pub fn device(&self) -> Option<&DeviceInfo> {
        self.device.as_ref()
    }

    /// The fabric domain of its GPU, if it has one.
    pub fn domain(&self) -> Option<Domain> {
        self.domain
    }
}

#[cfg(test)]
mod tests {
    use MemoryKind::{Device, Host};

    use super::*;

    #[test]
    fn each_pair_and_kind_of_memory_has_its_own_lane() {
        let places = vec![Place::example(1, None), Place::example(2, None), Place::here(None)];
        let (host, device) = (vec![vec![true, false, true]], vec![vec![true, true]]);
        let linked = assemble(places.clone(), &host, &device, Some("tcp"));
        let from_0 = |memory| [0, 1, 2, 3].map(|to| linked.lane(0, to, memory));
        assert_eq!(from_0(Host), [Some(Lane::Own), Some(Lane::Link), Some(Lane::Mapped), None]);
        assert_eq!(from_0(Device), [Some(Lane::Own), Some(Lane::Mapped), None, None]);
        assert_eq!(linked.lane(1, 0, Device), None);
        assert_eq!(linked.locations()[2].domain(), None);
        assert_eq!(assemble(places, &host, &device, None).lane(0, 1, Host), None);
    }

    #[test]
    fn a_gpu_that_ranks_share_is_listed_once() {
        let places = [2, 1, 2].map(|gpu| Place::example(gpu, None));
        let topology = assemble(places.into(), &[], &[vec![true; 3]], None);
        assert_eq!(Vec::from_iter(topology.devices().map(DeviceInfo::uuid)), [[2; 16], [1; 16]]);
    }
}
