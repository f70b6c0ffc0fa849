//! One-sided operations between GPUs that do not map each other.

mod failures;
mod kernels;
pub mod registered;
pub mod transfers;

use std::process::Command;
use std::sync::Once;

use symheap::{Config, Hooks, World};

use crate::imports::meet;
use crate::ranks_on;
use crate::support::job::is_rank;
use crate::support::{Ranks, join_with_link, own_rank};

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
    /// Kernels drive the direct one, and ring.
    Ibgda,
    /// They drive the unordered one, and a thread of the host rings.
    IbgdaUnordered,
    /// The last rank is as on another host, the others map each other, and the link is `auto`.
    IbgdaMixed,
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
            Self::Ibgda => Self::Direct.ranks(vendor, size).env("SYMHEAP_LINK", "ibgda"),
            Self::IbgdaUnordered => {
                let ranks = Self::Unordered.ranks(vendor, size);
                ranks
                    .env("SYMHEAP_LINK", "ibgda")
                    .env("SYMHEAP_DOORBELL", "record")
                    .env("DOUBLES_NIC_POSTED", 300)
            }
            Self::IbgdaMixed => {
                with_nic(Self::Mixed.ranks(vendor, size)).env("SYMHEAP_LINK", "auto")
            }
        }
    }

    pub fn join(self) -> World {
        let last = std::env::var("WORLD_SIZE").unwrap().parse::<usize>().unwrap() - 1;
        match self {
            Self::Mixed => join_with_link(&[last]),
            Self::IbgdaMixed => {
                let hooks = Hooks { link_only: own_rank() == last, ..Hooks::default() };
                World::join(Config::new().hooks(hooks)).unwrap()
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
