use std::collections::HashSet;

use symheap_core::{Doorbell, MemoryKind, Rank, Remote, Space};
use symheap_lanes::{Lane, Reach, choose};

use crate::domain::domains;
use crate::{DeviceInfo, Domain, Peers, Place};

/// Where the ranks of a world run, and how each reaches the others. All ranks have the same one.
#[derive(Clone, Debug)]
pub struct Topology {
    locations: Vec<Location>,
    host_mapped: Vec<Peers>,
    attached: Vec<Peers>,
    device_mapped: Vec<Peers>,
    link: Option<String>,
    ibgda: Ibgda,
}

/// What start-up has made of IBGDA.
#[derive(Clone, Debug)]
pub enum Ibgda {
    /// No GPUs are far from each other.
    Unneeded,
    /// For this reason.
    PassedOver(String),
    /// With each rank's doorbell, and the reason for it.
    Taken(Vec<(Doorbell, String)>),
}

impl Ibgda {
    /// Adds this to what [`assemble`] has put together.
    pub fn note_in(self, topology: Topology) -> Topology {
        Topology { ibgda: self, ..topology }
    }
}

/// Where one rank runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    host: String,
    numa_node: Option<usize>,
    device: Option<DeviceInfo>,
    domain: Option<Domain>,
}

/// Puts together what the ranks found. Row `r` of a table says whose heaps rank `r` has mapped,
/// or whose process it can read; what a table lacks is neither. With no rows in `device_mapped` the
/// world has no device heaps, and any GPUs that its ranks found are not in use.
pub fn assemble(
    mut places: Vec<Place>,
    [host_mapped, attached]: [&[Peers]; 2],
    device_mapped: &[Peers],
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
        attached: attached.to_vec(),
        device_mapped: device_mapped.to_vec(),
        link: link.map(str::to_owned),
        ibgda: Ibgda::Unneeded,
    }
}

fn is_set(table: &[Peers], row: usize, column: usize) -> bool {
    table.get(row).is_some_and(|row| row.has(column))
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
        self.choose(from.into(), to.into(), Remote::in_heap(memory, 0))
    }

    /// How rank `from` reads the large ordinary buffers of rank `to`: host memory outside the heap.
    pub fn ordinary_lane(&self, from: impl Into<Rank>, to: impl Into<Rank>) -> Option<Lane> {
        self.choose(from.into(), to.into(), Remote { space: Space::Process, ..Remote::host(0) })
    }

    /// The lane to `remote` from memory of the same kind.
    fn choose(&self, from: Rank, to: Rank, remote: Remote) -> Option<Lane> {
        let (from, to) = (from.index(), to.index());
        let ends = [self.locations.get(from)?, self.locations.get(to)?];
        let exists = remote.kind == MemoryKind::Host || ends.iter().all(|end| end.device.is_some());
        let is_driven = remote.kind != MemoryKind::Host && matches!(self.ibgda, Ibgda::Taken(_));
        let reach = Reach {
            is_own: from == to,
            host_heap: is_set(&self.host_mapped, from, to) && !is_driven,
            device_heap: is_set(&self.device_mapped, from, to),
            process: is_set(&self.attached, from, to),
            link: self.link.is_some(),
        };
        choose(reach, remote.kind, remote).filter(|_| exists)
    }

    /// The name of the link that reaches heaps which are not mapped, if the world needs one.
    pub fn link(&self) -> Option<&str> {
        self.link.as_deref()
    }

    /// The name of the link by which kernels reach device heaps that are not mapped: `ibgda`, or
    /// else [`Self::link`].
    pub fn device_link(&self) -> Option<&str> {
        if matches!(self.ibgda, Ibgda::Taken(_)) { Some("ibgda") } else { self.link() }
    }

    /// The doorbell of `rank`, which is not `Auto`, and the reason in words. `None` if the world does
    /// not use IBGDA, or has no such rank.
    pub fn doorbell(&self, rank: impl Into<Rank>) -> Option<(Doorbell, &str)> {
        let Ibgda::Taken(doorbells) = &self.ibgda else { return None };
        doorbells.get(rank.into().index()).map(|(mode, reason)| (*mode, reason.as_str()))
    }

    /// Why the world does not use IBGDA, though some of its GPUs cannot map each other.
    pub fn ibgda_obstacle(&self) -> Option<&str> {
        let Ibgda::PassedOver(reason) = &self.ibgda else { return None };
        Some(reason)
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
    use Lane::{Attach, Link, Mapped, Own, Staged};
    use MemoryKind::{Device, Host};

    use super::*;

    #[test]
    fn each_pair_and_kind_of_memory_has_its_own_lane() {
        let mut places = [1, 2, 3, 4].map(|gpu| Place::example(gpu, None)).to_vec();
        places.push(Place::here(None));
        let row = |set: [u8; 5]| [Peers::among(5, |rank| set[rank] == 1)];
        let (host, attached) = (row([1, 0, 1, 0, 1]), row([0, 0, 0, 0, 1]));
        let device = row([1, 1, 0, 0, 0]);
        let linked = assemble(places.clone(), [&host, &attached], &device, Some("tcp"));
        let from_0 = |memory| (0..6).map_while(|to| linked.lane(0, to, memory)).collect::<Vec<_>>();
        assert_eq!(from_0(Host), [Own, Link, Mapped, Link, Mapped]);
        assert_eq!(from_0(Device), [Own, Mapped, Staged, Link]);
        let ordinary: Vec<_> = (0..6).map_while(|to| linked.ordinary_lane(0, to)).collect();
        assert_eq!(ordinary, [Own, Link, Staged, Link, Attach]);
        assert_eq!(linked.lane(1, 0, Device), Some(Link));
        assert_eq!(linked.locations()[4].domain(), None);
        assert_eq!(assemble(places, [&host, &attached], &device, None).lane(0, 1, Host), None);
    }

    #[test]
    fn a_gpu_that_ranks_share_is_listed_once() {
        let places = [2, 1, 2].map(|gpu| Place::example(gpu, None));
        let topology = assemble(places.into(), [&[], &[]], &[Peers::among(3, |_| true)], None);
        assert_eq!(Vec::from_iter(topology.devices().map(DeviceInfo::uuid)), [[2; 16], [1; 16]]);
    }
}
