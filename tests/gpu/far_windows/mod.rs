//! One-sided operations between GPUs that do not map each other.

mod failures;
mod kernels;
mod registered;
mod transfers;

use std::process::Command;
use std::sync::Once;

use symheap::World;

use crate::imports::meet;
use crate::ranks_on;
use crate::support::job::is_rank;
use crate::support::{Ranks, join_with_link};

/// What lies between the GPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    Tcp,
    /// No peer access, so only the host heaps are mapped.
    Hosts,
    /// The last rank is behind the test link, and the others map each other.
    Mixed,
    /// A NIC that reaches the GPUs by dma-buf, and whose writes they order.
    Direct,
    /// One that reaches them by peer memory, and whose writes they do not order.
    Unordered,
}

impl Gap {
    pub fn ranks(self, vendor: &str, size: usize) -> Ranks {
        let ranks = ranks_on(vendor, size);
        match self {
            Self::Tcp => ranks.env("SYMHEAP_LINK", "tcp"),
            Self::Hosts => ranks.env("DOUBLES_PEERS", "none"),
            Self::Mixed => ranks.env("DOUBLES_HOST", format!("{}1", "0/".repeat(size - 1))),
            Self::Direct => with_nic(ranks).env("DOUBLES_PEER_MEMORY", "none"),
            Self::Unordered => {
                with_nic(ranks).env("DOUBLES_DMA_BUF", "none").env("DOUBLES_WRITE_ORDER", 0)
            }
        }
    }

    pub fn join(self) -> World {
        match self {
            Self::Mixed => {
                join_with_link(
                    &[std::env::var("WORLD_SIZE").unwrap().parse::<usize>().unwrap() - 1],
                )
            }
            _ => World::from_env().unwrap(),
        }
    }

    pub fn run(self, vendor: &str, size: usize, rank: impl FnOnce(World)) {
        self.ranks(vendor, size).run_unjoined(|| rank(self.join()));
    }
}

/// The other tests must find no NIC, so only these ranks are shown its libraries.
fn with_nic(ranks: Ranks) -> Ranks {
    static BUILD: Once = Once::new();
    BUILD.call_once(|| {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/with-doubles");
        assert!(
            is_rank() || Command::new(script).args(["mlx5", "true"]).status().unwrap().success()
        );
    });
    let [build, path] = ["DOUBLES_BUILD", "LD_LIBRARY_PATH"].map(|it| std::env::var(it).unwrap());
    ranks.env("LD_LIBRARY_PATH", format!("{build}/mlx5:{path}")).env("SYMHEAP_LINK", "verbs")
}
