//! How the ranks of a host share its cores.

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

/// The cores on which one rank may run.
#[derive(Serialize, Deserialize)]
pub struct Cores {
    /// Containers on one kernel compete for its cores, whatever their host names are.
    kernel: String,
    allowed: Vec<usize>,
}

/// What a rank can count on.
pub struct Share {
    pub threads: usize,
    /// Whether there are more ranks on its cores than cores.
    pub is_crowded: bool,
}

impl Cores {
    pub fn own() -> Self {
        let set = sched_getaffinity(None).unwrap_or_default();
        Self {
            kernel: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
            allowed: (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect(),
        }
    }

    /// `usable` is how many of its cores the rank's CPU quota lets it keep busy.
    pub fn share(&self, all: &[Self], usable: usize) -> Share {
        let competes = |other: &&Self| {
            other.kernel == self.kernel
                && other.allowed.iter().any(|core| self.allowed.binary_search(core).is_ok())
        };
        let ranks = all.iter().filter(competes).count().max(1);
        Share { threads: (usable / ranks).max(1), is_crowded: ranks > usable }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share_of_first(ranks: &[(&str, &[usize])]) -> (usize, bool) {
        let cores = |&(kernel, allowed): &(&str, &[usize])| Cores {
            kernel: kernel.into(),
            allowed: allowed.into(),
        };
        let all: Vec<Cores> = ranks.iter().map(cores).collect();
        let share = all[0].share(&all, all[0].allowed.len());
        (share.threads, share.is_crowded)
    }

    #[test]
    fn ranks_divide_the_cores_that_they_have_in_common() {
        assert_eq!(share_of_first(&[("a", &[0, 1, 2, 3]), ("a", &[0, 1, 2, 3])]), (2, false));
        assert_eq!(share_of_first(&[("a", &[0, 1]), ("a", &[2, 3])]), (2, false));
        assert_eq!(share_of_first(&[("a", &[0]), ("a", &[1]), ("a", &[0])]), (1, true));
        assert_eq!(share_of_first(&[("a", &[0]), ("b", &[0])]), (1, false));
    }
}
