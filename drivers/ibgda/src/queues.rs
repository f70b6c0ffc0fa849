//! The queue pairs of one team.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use symheap_core::{Fault, Rank, lock};
use symheap_device::nic::Queues;
use symheap_device::queue::Site;

use crate::pair::{Pair, Route, Yard};

/// A queue pair's number has this many bits.
const NUMBER_BITS: u32 = 24;

pub struct TeamQueues {
    pairs: Vec<Pair>,
    sites: Vec<Site>,
    peers: Vec<Rank>,
    channels: usize,
    /// Each record as it was last rung. The lock keeps a queue's doorbells in order.
    rung: Mutex<Vec<u32>>,
    yard: Arc<Yard>,
}

impl TeamQueues {
    pub fn new(yard: &Arc<Yard>, peers: &[Rank], channels: usize) -> Result<Self, Fault> {
        yard.devx.link.check_not_forked()?;
        let count = peers.len() * channels;
        let pairs = (0..count).map(|made| Pair::new(yard, count - made));
        let pairs: Vec<_> = pairs.collect::<Result<_, _>>()?;
        Ok(Self {
            sites: pairs.iter().map(|pair| pair.berth.site(pair.number)).collect(),
            pairs,
            peers: peers.to_vec(),
            channels,
            rung: Mutex::new(vec![0; count]),
            yard: yard.clone(),
        })
    }

    fn is_inherited(&self) -> bool {
        self.yard.devx.link.check_not_forked().is_err()
    }
}

impl Queues for TeamQueues {
    fn sites(&self) -> &[Site] {
        &self.sites
    }

    fn connect(&self, numbers: &[u32]) -> Result<(), Fault> {
        self.yard.devx.link.check_not_forked()?;
        if numbers.len() != self.pairs.len() || numbers.iter().any(|it| it >> NUMBER_BITS != 0) {
            let cause =
                "the peers' numbers do not fit them; run one version of symheap on all ranks";
            return Err(Fault::new("connect its queue pairs", cause));
        }
        let by_peer = self.pairs.chunks(self.channels).zip(numbers.chunks(self.channels));
        for (&peer, (pairs, numbers)) in self.peers.iter().zip(by_peer) {
            let route = Route::find(&self.yard.devx, peer)?;
            pairs.iter().zip(numbers).try_for_each(|(pair, &other)| pair.connect(&route, other))?;
        }
        Ok(())
    }

    fn ring(&self) -> bool {
        let do_kernels_ring = self.sites.first().is_none_or(|site| site.bell != 0);
        if do_kernels_ring || self.is_inherited() {
            return false;
        }
        let mut has_rung = false;
        for (pair, rung) in self.pairs.iter().zip(lock(&self.rung).iter_mut()) {
            let record = pair.berth.watched().map_or(*rung, |word| word.load(Ordering::Acquire));
            if std::mem::replace(rung, record) != record {
                pair.berth.register.ring(pair.number, u32::from_be(record) as u16);
                has_rung = true;
            }
        }
        has_rung
    }
}

impl Drop for TeamQueues {
    fn drop(&mut self) {
        if self.is_inherited() {
            // To destroy them here would destroy the parent's.
            std::mem::forget((std::mem::take(&mut self.pairs), self.yard.clone()));
        }
    }
}
