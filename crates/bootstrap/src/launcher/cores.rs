//! Which cores each rank gets.

use rustix::thread::{CpuSet, sched_getaffinity};
use symheap_core::{Context, Fault};

/// The cores that this thread may use, with those that share hardware next to each other.
///
/// Linux often numbers a core's second thread after all the first ones. Cut in that order, two
/// ranks would share every core.
pub(super) fn allowed() -> Result<Vec<usize>, Fault> {
    let set = sched_getaffinity(None).action("read which cores it may use")?;
    let mut cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect();
    cores.sort_by_cached_key(|&core| ["physical_package_id", "core_id"].map(|id| place(core, id)));
    Ok(cores)
}

fn place(core: usize, id: &str) -> Option<i64> {
    let path = format!("/sys/devices/system/cpu/cpu{core}/topology/{id}");
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The part of `cores` that goes to `rank` of `ranks`.
pub(super) fn share(cores: &[usize], rank: usize, ranks: usize) -> &[usize] {
    if ranks > cores.len() {
        return std::slice::from_ref(&cores[rank % cores.len()]);
    }
    &cores[rank * cores.len() / ranks..(rank + 1) * cores.len() / ranks]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(cores: &[usize], ranks: usize) -> Vec<&[usize]> {
        (0..ranks).map(|rank| share(cores, rank, ranks)).collect()
    }

    #[test]
    fn every_core_goes_to_exactly_one_rank() {
        assert_eq!(shares(&[1, 5, 2, 6, 9], 2), [&[1, 5][..], &[2, 6, 9]]);
        assert_eq!(shares(&[4, 7], 2), [[4], [7]]);
    }

    #[test]
    fn more_ranks_than_cores_take_them_in_turn() {
        assert_eq!(shares(&[4, 7], 5), [[4], [7], [4], [7], [4]]);
    }
}
