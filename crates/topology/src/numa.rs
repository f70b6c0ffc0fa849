//! NUMA nodes, from sysfs. Containers and virtual machines may show none.

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};

/// The node that has every core on which the calling thread may run, if one does.
pub fn of_this_thread() -> Option<usize> {
    let allowed = sched_getaffinity(None).ok()?;
    let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    fs::read_dir("/sys/devices/system/node").ok()?.flatten().find_map(|entry| {
        let node = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
        let list = fs::read_to_string(entry.path().join("cpulist")).ok()?;
        cores.iter().all(|&core| is_listed(core, &list)).then_some(node)
    })
}

/// The node of a PCI device. The kernel writes -1 if it knows none.
pub fn of_device(pci: &str) -> Option<usize> {
    let path = format!("/sys/bus/pci/devices/{}/numa_node", pci.to_ascii_lowercase());
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// Whether a list such as `0-3,8` has `core`.
fn is_listed(core: usize, list: &str) -> bool {
    list.trim().split(',').any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().is_ok_and(|first: usize| first <= core)
            && last.parse().is_ok_and(|last: usize| core <= last)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_cores_has_ranges_and_single_ones() {
        let listed = |list| (0..16).filter(|&core| is_listed(core, list)).collect::<Vec<_>>();
        assert_eq!(listed("0-2,5,10-11\n"), [0, 1, 2, 5, 10, 11]);
        assert_eq!(listed("\n"), [0; 0], "a node of memory alone");
    }
}
