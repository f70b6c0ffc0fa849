//! Gives a new team its scratch on the GPUs.

use std::sync::Arc;

use symheap_core::{Error, Result};
use symheap_heap::Block;
use symheap_lanes::{Lease, Terms};
use symheap_ops::device::{
    Accelerator, DeviceAreas, DeviceSession, DeviceTeam, Far, FarAreas, Wiring,
};
use symheap_ops::{Kind, Session};

use super::Team;

/// A block that each member has offered the others.
pub(super) struct Shares {
    pub terms: Terms,
    /// Of each member's block.
    pub offsets: Vec<usize>,
    /// Of the words of each member's terms.
    words: Vec<usize>,
}

impl Team {
    /// Does nothing if the team has no GPUs, or too many.
    pub(super) fn equip(&self) -> Result<()> {
        let Some(devices) = &self.context().devices else { return Ok(()) };
        let (members, accelerator) = (self.members(), &devices.accelerator);
        let Ok(blocks) = devices.most_blocks(&members) else { return Ok(()) };
        let spread = devices.spread(&members);
        let blocks = if spread.has_links() { blocks.min(FarAreas::MOST_LANES) } else { blocks };
        let (session, areas) = (&mut self.turn()?.session, DeviceAreas::new(members.len(), blocks));
        let near = self.offer(session, accelerator.lanes.allocate(areas.total, areas.cleared))?;
        let far_areas = FarAreas::new(members.len(), &areas, accelerator.far.driven().is_some());
        let far = spread.has_links().then(|| accelerator.allocate_far(far_areas.total));
        let mut far = far.map(|block| self.offer(session, block)).transpose()?;
        let wired = far.as_mut().map(|far| self.wire(session, accelerator, &mut far.terms));
        let wired = wired.transpose()?.flatten();

        let make = || {
            [&near].into_iter().chain(&far).try_for_each(|shares| self.reach_words(shares))?;
            for (&rank, &offset) in members.iter().zip(far.iter().flat_map(|it| &it.offsets)) {
                accelerator.reach_far(rank, offset, far_areas.total, self.timeout)?;
            }
            let (group, helpers) = (self.group().clone(), (&**accelerator, &devices.watchdog));
            let connect = |(wiring, cards): (Wiring, Vec<_>)| {
                wiring.connect(accelerator, (&cards, group.me()), self.options().first_count)
            };
            let own = (group.me(), wired.map(connect).transpose()?);
            // SAFETY: each member has offered such scratch, and the leases below keep ours.
            let team = unsafe {
                let far = far.as_ref().map(|it| Far::new(helpers, (far_areas, &it.offsets), own));
                let far = far.transpose().map_err(|fault| fault.on(self.lanes().rank()))?;
                let near = (areas, &near.offsets[..]);
                DeviceTeam::new(group, accelerator.clone(), near, (spread, far), self.timeout)
            };
            DeviceSession::new(Arc::new(team?), self.options())
        };
        let made = make();
        let outcome = made.as_ref().map(|it| &**it.team()).map_err(Error::clone);
        let ((lease, far_lease), device) = (self.conclude(session, outcome, near, far)?, made?);
        device.team().seal(lease, far_lease);
        self.shared.device.get_or_init(|| device.team().clone());
        session.equip(devices.watchdog.watch(device));
        Ok(())
    }

    /// Leases a block of the GPU's heap and one of far memory, if each member's `outcome` says that
    /// it has reached them all.
    pub(super) fn conclude(
        &self,
        session: &mut Session,
        outcome: Result<&DeviceTeam>,
        near: Shares,
        far: Option<Shares>,
    ) -> Result<(Lease, Option<Lease>)> {
        let agreed = self.agree(session, Kind::Allocate, outcome.clone().map(|_| [0; 3]));
        // If the team failed, a peer may have heard from all, and may write to our blocks.
        if agreed.is_err() && self.status().is_err() {
            [&near].into_iter().chain(&far).for_each(|shares| shares.terms.quarantine());
        }
        let device = agreed.and(outcome)?;
        device.lanes().note_mapped(device.near_ranks(), near.terms.block());
        let lease = |Shares { terms, words, .. }| {
            let words = self.members().into_iter().zip(words);
            // SAFETY: these are the members' words for this block, and we have reached them.
            unsafe { Lease::new(self.lanes().clone(), terms, self.group().me(), words) }
        };
        Ok((lease(near), far.map(lease)))
    }

    pub(super) fn offer(&self, session: &mut Session, block: Result<Block>) -> Result<Shares> {
        let terms = block.and_then(|block| Terms::new(self.lanes(), block, self.size()));
        let offer = |terms: &Terms| [terms.block().offset() as u64, terms.words_offset() as u64, 0];
        let offers =
            self.agree(session, Kind::Allocate, terms.as_ref().map(offer).map_err(Error::clone))?;
        let (offsets, words) = offers.iter().map(|it| (it[0] as usize, it[1] as usize)).unzip();
        Ok(Shares { terms: terms?, offsets, words })
    }

    /// If kernels drive the NIC: the queue pairs that go with a far `scratch`, and each member's card.
    fn wire(
        &self,
        session: &mut Session,
        accelerator: &Accelerator,
        scratch: &mut Terms,
    ) -> Result<Option<(Wiring, Vec<Vec<u64>>)>> {
        let Some(wiring) = accelerator.wire(&self.members(), scratch.block()) else {
            return Ok(None);
        };
        let card = wiring.as_ref().map(Wiring::card).map_err(Error::clone);
        let (cards, wiring) = (self.gather_cards(session, card)?, wiring?);
        // A member that has left the team still answers for its windows.
        scratch.keep(Box::new(wiring.queues()));
        Ok(Some((wiring, cards)))
    }

    pub(super) fn reach_words(&self, Shares { terms, words, .. }: &Shares) -> Result<()> {
        let mut members = self.members().into_iter().zip(words);
        members.try_for_each(|(rank, &words)| terms.reach(self.lanes(), rank, words, self.timeout))
    }
}
