use std::os::fd::OwnedFd;
use std::sync::{PoisonError, RwLock};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use symheap_core::{Context, Fault, Rank};

/// How many processes one `poll` asks about. Its list then fits on the stack.
const BATCH: usize = 64;

/// Knows which ranks' processes have ended.
///
/// It asks the kernel through pidfds, so a stopped rank is alive, and a dead one is dead even if
/// a forked child lives on with its descriptors.
#[derive(Debug, Default)]
pub struct Liveness {
    ranks: RwLock<Ranks>,
}

#[derive(Debug, Default)]
struct Ranks {
    alive: Vec<(Rank, OwnedFd)>,
    dead: Vec<Rank>,
}

impl Liveness {
    /// Watches nobody yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// This process's pidfd, for its peers to [`watch`](Self::watch).
    pub fn own_handle() -> Result<OwnedFd, Fault> {
        pidfd_open(getpid(), PidfdFlags::empty()).action("open a pidfd for its own process")
    }

    /// Counts `rank` as dead once the process behind the pidfd `process` has ended.
    pub fn watch(&self, rank: Rank, process: OwnedFd) {
        self.ranks.write().unwrap_or_else(PoisonError::into_inner).alive.push((rank, process));
    }

    /// The dead ranks, in the order in which their deaths were seen.
    ///
    /// Never waits for a process, and allocates nothing while all are alive.
    pub fn dead(&self) -> Vec<Rank> {
        let ranks = self.ranks.read().unwrap_or_else(PoisonError::into_inner);
        let ended: Vec<Rank> = ranks.alive.chunks(BATCH).flat_map(ended).collect();
        if ended.is_empty() {
            return ranks.dead.clone();
        }
        drop(ranks);

        let mut ranks = self.ranks.write().unwrap_or_else(PoisonError::into_inner);
        ranks.alive.retain(|(rank, _)| !ended.contains(rank));
        for rank in ended {
            // Another thread may have seen the same death.
            if !ranks.dead.contains(&rank) {
                ranks.dead.push(rank);
            }
        }
        ranks.dead.clone()
    }
}

fn ended(batch: &[(Rank, OwnedFd)]) -> Vec<Rank> {
    let mut polled: [PollFd; BATCH] =
        std::array::from_fn(|i| PollFd::new(&batch[i.min(batch.len() - 1)].1, PollFlags::IN));
    // A poll that fails shows no death, and the next call asks again.
    let _ = retry_on_intr(|| poll(&mut polled[..batch.len()], Some(&Timespec::default())));
    let ended = batch.iter().zip(&polled).filter(|(_, fd)| fd.revents().contains(PollFlags::IN));
    ended.map(|((rank, _), _)| *rank).collect()
}
