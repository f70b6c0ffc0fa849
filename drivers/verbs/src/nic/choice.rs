//! Which port each rank takes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::path::Path;

use super::Port;

/// Where a GPU, a NIC or a rank's cores are in their host.
#[derive(Clone, Debug, Default)]
pub struct Position {
    /// From the root complex down to the device itself. Empty if it is on no PCI bus.
    path: Vec<String>,
    node: Option<usize>,
}

/// The nearest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    OneSwitch,
    Bridges,
    RootComplex,
    Node,
    Unknown,
    OtherNode,
}

impl Position {
    /// That of the GPU at a PCI address such as `0000:3b:00.0`, in the sysfs that has `port`.
    pub fn of_gpu(pci: &str, port: &Port) -> Self {
        let depth = Path::new("class/infiniband/NAME/device").iter().count();
        let sysfs = port.device.folder.ancestors().nth(depth).unwrap_or(Path::new("/sys"));
        Self::read(&sysfs.join("bus/pci/devices").join(pci))
    }

    /// That of the cores of a NUMA node.
    pub fn of_node(node: Option<usize>) -> Self {
        Self { path: Vec::new(), node }
    }

    /// That of the device that has `folder` in sysfs. Containers may show none.
    pub(super) fn read(folder: &Path) -> Self {
        let node = std::fs::read_to_string(folder.join("numa_node")).unwrap_or_default();
        Self::new(&folder.canonicalize().unwrap_or_default(), node.trim().parse().ok())
    }

    fn new(folder: &Path, node: Option<usize>) -> Self {
        let parts = folder.iter().map(|part| part.to_string_lossy().into_owned());
        let is_root_complex = |part: &String| part.starts_with("pci") && part.contains(':');
        Self { path: parts.skip_while(|part| !is_root_complex(part)).collect(), node }
    }

    fn distance(&self, other: &Self) -> Distance {
        // A switch is two hops: its upstream port, and a downstream one.
        const SWITCH: usize = 2;
        let common = self.path.iter().zip(&other.path).take_while(|(a, b)| a == b).count();
        match (common, self.node.zip(other.node)) {
            (0, None) => Distance::Unknown,
            (0, Some((ours, theirs))) if ours == theirs => Distance::Node,
            (0, _) => Distance::OtherNode,
            (1, _) => Distance::RootComplex,
            _ if self.path.len().max(other.path.len()) - common <= SWITCH => Distance::OneSwitch,
            _ => Distance::Bridges,
        }
    }
}

/// What the choice knows of a port.
struct Candidate<'a> {
    position: &'a Position,
    is_ethernet: bool,
    megabits: u32,
}

/// The ports that suit a rank at `position` equally well, and better than all others.
pub fn nearest(ports: &[Port], position: &Position) -> Vec<Port> {
    let candidates = ports.iter().map(|Port { position, endpoint, megabits, .. }| Candidate {
        position,
        is_ethernet: endpoint.is_ethernet,
        megabits: *megabits,
    });
    best(&candidates.collect::<Vec<_>>(), position).map(|index| ports[index].clone()).collect()
}

/// Only the kind of fabric of the fastest port counts, since a host's other one leads to storage or
/// management, and ranks on different kinds could not talk.
fn best(ports: &[Candidate], position: &Position) -> impl Iterator<Item = usize> + use<> {
    let fastest = ports.iter().max_by_key(|port| (port.megabits, !port.is_ethernet));
    let cost = |port: &Candidate| {
        let is_aside = fastest.is_some_and(|fastest| fastest.is_ethernet != port.is_ethernet);
        (is_aside, position.distance(port.position), Reverse(port.megabits))
    };
    let costs: Vec<_> = ports.iter().map(cost).collect();
    let least = costs.iter().copied().min();
    (0..costs.len()).filter(move |&index| Some(costs[index]) == least)
}

/// For each rank, which of its `ties` it takes: the first of those that the fewest have taken.
/// Ranks with fewer ties choose earlier.
pub fn spread<Id: Eq + Hash>(ties: &[Vec<Id>]) -> Vec<usize> {
    let (mut users, mut chosen) = (HashMap::<&Id, usize>::new(), vec![0; ties.len()]);
    let mut ranks: Vec<usize> = (0..ties.len()).collect();
    ranks.sort_by_key(|&rank| ties[rank].len());
    for rank in ranks {
        let least_used = ties[rank].iter().enumerate().min_by_key(|(_, id)| users.get(id).copied());
        if let Some((index, id)) = least_used {
            *users.entry(id).or_default() += 1;
            chosen[rank] = index;
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(path: &str, node: usize) -> Position {
        Position::new(&Path::new("/sys/devices").join(path), Some(node))
    }

    fn best_of(ports: &[(&Position, bool, u32)], position: &Position) -> Vec<usize> {
        let candidates = ports.iter().map(|&(position, is_ethernet, megabits)| Candidate {
            position,
            is_ethernet,
            megabits,
        });
        best(&candidates.collect::<Vec<_>>(), position).collect()
    }

    #[test]
    fn each_step_away_from_a_gpu_is_further() {
        let gpu = at("pci0000:10/root0/up/down0/up1/down0/gpu", 0);
        let ports = [
            at("pci0000:10/root0/up/down0/up1/down1/nic", 0),
            at("pci0000:10/root0/up/down1/nic", 0),
            at("pci0000:10/root1/nic", 0),
            at("pci0000:20/root0/nic", 0),
            Position::new(Path::new("/sys/devices/virtual/rxe0"), None),
            at("pci0000:80/root0/nic", 1),
        ];
        let distances = ports.map(|port| gpu.distance(&port));
        assert!(distances.is_sorted_by(|a, b| a < b), "{distances:?}");
    }

    #[test]
    fn four_gpus_equally_near_two_nics_take_them_two_and_two() {
        let nics = [0, 1].map(|nic| at(&format!("pci0000:10/root/up/down{nic}/nic"), 0));
        let far = at("pci0000:80/root/nic", 1);
        let ports = [&far, &nics[0], &nics[1]].map(|position| (position, false, 400));
        let gpus = (2..6).map(|gpu| at(&format!("pci0000:10/root/up/down{gpu}/gpu"), 0));
        let ties: Vec<_> = gpus.map(|gpu| best_of(&ports, &gpu)).collect();
        assert_eq!(ties, [[1, 2]; 4]);
        assert_eq!(spread(&ties), [0, 1, 0, 1]);
    }

    #[test]
    fn ties_are_spread_however_the_ranks_are_dealt() {
        let ties = [vec!['a', 'b'], vec!['c', 'd'], vec!['a', 'b'], vec!['c', 'd']];
        assert_eq!(spread(&ties), [0, 0, 1, 1]);
        assert_eq!(spread(&[vec!['a', 'b'], vec!['a']]), [1, 0]);
    }

    #[test]
    fn cores_take_the_fastest_nic_of_their_node_on_the_fastest_fabric() {
        let (near, far) = (at("pci0000:10/root/nic", 0), at("pci0000:80/root/nic", 1));
        let cores = Position::of_node(Some(0));
        let ports = [(&near, false, 100), (&near, false, 200), (&far, false, 400)];
        assert_eq!(best_of(&ports, &cores), [1]);
        assert_eq!(best_of(&[(&near, true, 25), (&far, false, 400)], &cores), [1]);
        let twins = [(&near, true, 100), (&far, true, 100)];
        assert_eq!(best_of(&twins, &Position::of_node(None)), [0, 1]);
    }
}
