//! Which GPUs share a fabric.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use uuid::Uuid;

use crate::Place;
use crate::management::Fabric;

/// The name of a group of GPUs that can map each other's memory, on one host or several.
///
/// It is the same in every run that uses those GPUs, and displays as text to compare or log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Domain {
    id: [u8; 16],
    /// `None` if inferred.
    partition: Option<u32>,
}

impl Domain {
    /// Whether trial imports found this group, because the vendor's management library names none.
    /// Its name then comes from the UUIDs of the GPUs that the world uses in it.
    pub fn is_inferred(&self) -> bool {
        self.partition.is_none()
    }

    pub(crate) fn named(fabric: Fabric) -> Self {
        Self { id: fabric.cluster, partition: Some(fabric.partition) }
    }

    /// The domain of those members that have no name for it.
    fn of_group(members: &[&Place]) -> Self {
        let names: HashSet<Self> = members.iter().filter_map(|place| place.fabric().ok()).collect();
        if let [name] = Vec::from_iter(names)[..] {
            return name;
        }
        let devices = members.iter().filter_map(|place| place.device());
        let keys: BTreeSet<Vec<u8>> = devices
            .map(|device| match device.key() {
                (uuid, _, None) => uuid.to_vec(),
                (_, pci, Some(host)) => format!("{host} {pci}\n").into_bytes(),
            })
            .collect();
        let id = Uuid::new_v5(&Uuid::nil(), &Vec::from_iter(keys).concat());
        Self { id: id.into_bytes(), partition: None }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = Uuid::from_bytes(self.id);
        f.pad(&self.partition.map_or(id.to_string(), |partition| format!("{id}.{partition}")))
    }
}

/// The domain of each rank that has a GPU. `maps(a, b)` says whether `a` mapped the heap of `b`.
pub fn domains(places: &[Place], maps: impl Fn(usize, usize) -> bool) -> Vec<Option<Domain>> {
    let mut domains = vec![None; places.len()];
    let mut unvisited: Vec<usize> =
        (0..places.len()).filter(|&rank| places[rank].gpu.is_some()).collect();
    while let Some(first) = unvisited.pop() {
        let (mut group, mut expanded) = (vec![first], 0);
        while let Some(&rank) = group.get(expanded) {
            group
                .extend(unvisited.extract_if(.., |&mut peer| maps(rank, peer) && maps(peer, rank)));
            expanded += 1;
        }
        let shared = Domain::of_group(&Vec::from_iter(group.iter().map(|&rank| &places[rank])));
        for rank in group {
            domains[rank] = Some(places[rank].fabric().unwrap_or(shared));
        }
    }
    domains
}

#[cfg(test)]
mod tests {
    use super::*;

    /// GPUs with no fabric name, of which those in one decade map each other.
    fn islands(gpus: &[u8]) -> Vec<Domain> {
        let places: Vec<_> = gpus.iter().map(|&gpu| Place::example(gpu, None)).collect();
        domains(&places, |a, b| gpus[a] / 10 == gpus[b] / 10).into_iter().flatten().collect()
    }

    #[test]
    fn an_inferred_name_depends_on_the_set_of_gpus_alone() {
        let [low, high] = [islands(&[1, 2])[0], islands(&[11, 12])[0]];
        assert!(low != high && low.is_inferred());
        assert_eq!(islands(&[12, 2, 11, 1, 2]), [high, low, high, low, low]);
        assert_ne!(islands(&[1, 3])[0], low);
        assert_eq!(
            low.to_string(),
            "31d61032-e267-5f40-bcbc-80761ccae965",
            "names outlive a release"
        );
    }

    #[test]
    fn a_chain_is_one_group_and_a_one_way_mapping_joins_none() {
        let places = [1, 2, 3, 4].map(|gpu| Place::example(gpu, None));
        let found = domains(&places, |a, b| a.abs_diff(b) == 1 && (a, b) != (3, 2));
        assert!(found[0] == found[1] && found[1] == found[2] && found[2] != found[3], "{found:?}");
    }

    #[test]
    fn a_management_librarys_name_holds_and_covers_its_group() {
        let places = [(1, Some((5, 0))), (2, None), (3, Some((5, 0))), (4, Some((5, 1)))]
            .map(|(gpu, fabric)| Place::example(gpu, fabric));
        let [first, second] = [0, 3].map(|rank| places[rank].fabric().ok());
        assert_eq!(domains(&places, |a, b| a + b == 1), [first, first, first, second]);

        let found = domains(&places, |_, _| true);
        assert_eq!([found[0], found[3]], [first, second]);
        assert!(found[1].is_some_and(|domain| domain.is_inferred()), "two names, so neither");
    }
}
